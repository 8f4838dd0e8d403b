"""Store a version's index, and tell whether it serves the current graph."""

import logging
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from mlflow.entities.model_registry import ModelVersion

from touchup_pipeline.errors import RegistryError
from touchup_pipeline.recommender.index import FORMAT_VERSION
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.registry.cleaning import find_unused_indexes
from touchup_pipeline.registry.runs import RunLog
from touchup_pipeline.registry.store import open_artifacts, plain_errors, transferring
from touchup_pipeline.registry.versions import (
    INDEX_ATTRIBUTES_TAG,
    INDEX_FORMAT_TAG,
    INDEX_TAG,
    INDEXED_GRAPH_TAG,
    PREVIOUS_INDEX_TAG,
    Versions,
)
from touchup_pipeline.storage.artifacts import ATTRIBUTES
from touchup_pipeline.storage.fingerprint import fingerprint
from touchup_pipeline.storage.outputs import StageOutput

if TYPE_CHECKING:
    from touchup_pipeline.recommender.build import RecommenderBuilder

logger = logging.getLogger(__name__)


def index_tags(graph: StageOutput) -> dict[str, str]:
    return {
        INDEXED_GRAPH_TAG: graph.version,
        INDEX_ATTRIBUTES_TAG: graph.record.tags.get(ATTRIBUTES, "none"),
        INDEX_FORMAT_TAG: str(FORMAT_VERSION),
    }


def serves(version: ModelVersion, graph: StageOutput) -> bool:
    return bool(index_tags(graph).items() <= version.tags.items())


def index_fingerprint(version: ModelVersion) -> str:
    """A stored index never changes, so its place tells it from any other."""
    return fingerprint(version.tags.get(INDEX_TAG))


def log_index(
    log: RunLog,
    name: str,
    graph: StageOutput,
    builder: RecommenderBuilder,
    embeddings: Path,
    ranker: Ranker,
    scratch: Path,
) -> dict[str, str]:
    """Store a new version's index in the current run, and return the tags that point at it."""
    with TemporaryDirectory(dir=scratch) as folder:
        for file in builder.index_files(
            embeddings, ranker, graph.record.tags["kind"], Path(folder)
        ):
            log.upload(file, name)
    return {INDEX_TAG: log.artifact_uri(name), **index_tags(graph)}


@plain_errors()
def replace_index(
    versions: Versions,
    version: ModelVersion,
    graph: StageOutput,
    builder: RecommenderBuilder,
    embeddings: Path,
    ranker: Ranker,
    scratch: Path,
) -> None:
    """Point `version` at a new index, and delete all its others but the one that this replaces.

    The index is stored beside the model, so deleting the run that built it cannot delete it.
    """
    artifact_root = _get_parent_uri(versions.resolve_source(version))
    repository = open_artifacts(versions.home, artifact_root)
    name = f"{versions.name}_index_{uuid.uuid4().hex}"
    with TemporaryDirectory(dir=scratch) as directory:
        files = builder.index_files(embeddings, ranker, graph.record.tags["kind"], Path(directory))
        with transferring():
            for file in files:
                repository.log_artifact(str(file), name)
    previous_uri = version.tags[INDEX_TAG]
    expired_uri = version.tags.get(PREVIOUS_INDEX_TAG, previous_uri)
    tags = {PREVIOUS_INDEX_TAG: previous_uri, INDEX_TAG: f"{artifact_root}/{name}"}
    versions.tag(version, **tags, **index_tags(graph))
    try:
        for root in {artifact_root, _get_parent_uri(expired_uri)}:
            for index in find_unused_indexes(versions, root):
                if f"{root}/{index.path}" != previous_uri:
                    index.delete()
    except RegistryError as error:  # the server may allow uploads and forbid deletions
        logger.warning("The old indexes of %s were not deleted. %s", versions.uri(version), error)


def _get_parent_uri(uri: str) -> str:
    return uri.rpartition("/")[0]
