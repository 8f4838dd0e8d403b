"""Find the versions and the run artifacts that the registry no longer needs."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from mlflow.entities import Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from touchup_pipeline.registry.aliases import rollback_target
from touchup_pipeline.registry.store import iterate_pages, open_artifacts, open_store, plain_errors
from touchup_pipeline.registry.versions import CHAMPION, ENCODER_TAG, INDEX_TAG, Versions
from touchup_pipeline.storage.home import Home

_MODEL_DIRECTORIES = ("model", "pretrained")
_FIXED_INDEX_NAMES = "(model|pretrained|champion|refreshed)_index"


@dataclass(frozen=True)
class RunArtifact:
    """A directory at the top of a run's artifacts, in the home or on a server."""

    repository: ArtifactRepository
    path: str

    @plain_errors()
    def count_bytes(self) -> int:
        return sum(
            RunArtifact(self.repository, child.path).count_bytes()
            if child.is_dir
            else child.file_size or 0
            for child in self.repository.list_artifacts(self.path)
        )

    @plain_errors()
    def delete(self) -> None:
        self.repository.delete_artifacts(self.path)


@plain_errors()
def delete_unaliased(versions: Versions, dry_run: bool) -> list[str]:
    """Kept too: where a rollback would go, and the latest run's, which a rerun would register."""
    if not (champion := versions.find(CHAMPION)):
        return []
    kept = set(map(str, versions.client.get_registered_model(versions.name).aliases.values()))
    if target := rollback_target(versions, champion):
        kept.add(str(target.version))
    latest = versions.last_compared()
    unneeded = [
        str(version.version)
        for version in versions.all()
        if str(version.version) not in kept and version.tags.get(ENCODER_TAG, latest) != latest
    ]
    for number in () if dry_run else unneeded:
        versions.client.delete_model_version(versions.name, number)
    return unneeded


@plain_errors()
def list_aliased_versions(home: Home) -> list[tuple[Versions, ModelVersion]]:
    """Of every registered model, since a home may serve datasets that it does not train."""
    if not home.has_registry:
        return []
    client = open_store(home)
    return [
        (Versions(home, client, model.name), client.get_model_version(model.name, number))
        for model in iterate_pages(client.search_registered_models)
        for number in set(map(str, model.aliases.values()))
    ]


@plain_errors()
def list_runs(versions: Versions) -> list[Run]:
    """Soft-deleted runs are included, since their artifacts still exist."""
    if (experiment := versions.client.get_experiment_by_name(versions.name)) is None:
        return []
    search = versions.client.search_runs
    return list(
        iterate_pages(search, experiment_ids=[experiment.experiment_id], run_view_type=ViewType.ALL)
    )


@plain_errors()
def find_unused_indexes(
    versions: Versions, artifact_root: str, deleted_numbers: Collection[str] = ()
) -> list[RunArtifact]:
    """The indexes under a run's `artifact_root` that no version of any registered model names."""
    pattern = rf"{_FIXED_INDEX_NAMES}|{re.escape(versions.name)}_index_[0-9a-f]{{32}}"
    indexes = [
        artifact
        for artifact in _list_directories(versions, artifact_root)
        if re.fullmatch(pattern, artifact.path)
    ]
    if not indexes:
        return []
    run_id = artifact_root.split("/")[-2]
    referrers = _search_versions(versions, f"tags.{INDEX_TAG} LIKE '%/{run_id}/%'", deleted_numbers)
    used_paths = {version.tags[INDEX_TAG].rpartition("/")[2] for version in referrers}
    return [index for index in indexes if index.path not in used_paths]


@plain_errors()
def find_unused_models(
    versions: Versions, run: Run, deleted_numbers: Collection[str] = ()
) -> list[RunArtifact]:
    """The models of `run` that no version of any registered model has as its source."""
    directories = _list_directories(versions, run.info.artifact_uri)
    models = [artifact for artifact in directories if artifact.path in _MODEL_DIRECTORIES]
    if not models:
        return []
    referrers = _search_versions(versions, f"run_id = {run.info.run_id!r}", deleted_numbers)
    used_paths = {
        versions.resolve_source(version).rstrip("/").rpartition("/")[2] for version in referrers
    }
    return [model for model in models if model.path not in used_paths]


def _list_directories(versions: Versions, artifact_root: str) -> list[RunArtifact]:
    repository = open_artifacts(versions.home, artifact_root)
    children = repository.list_artifacts(None)
    return [RunArtifact(repository, child.path) for child in children if child.is_dir]


def _search_versions(
    versions: Versions, filter_string: str, deleted_numbers: Collection[str]
) -> Iterator[ModelVersion]:
    """A dry run has not deleted `deleted_numbers` yet, so they are skipped here."""
    search = versions.client.search_model_versions
    for version in iterate_pages(search, filter_string=filter_string):
        if version.name != versions.name or str(version.version) not in deleted_numbers:
            yield version
