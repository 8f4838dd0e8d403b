"""A dataset's registered encoders, their aliases and their files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from touchup_pipeline.errors import RegistryError
from touchup_pipeline.registry.store import open_store, plain_errors, transferring
from touchup_pipeline.storage.cache import delete_path, ensure_cache_entry, lock_cache
from touchup_pipeline.storage.fingerprint import fingerprint
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.outputs import Record

CHAMPION, CHALLENGER = "champion", "challenger"

# A version's tags.
ENCODER_TAG = "encoder_fingerprint"
BASE_TAG = "pretrained_fingerprint"
INDEX_TAG = "index"
PREVIOUS_INDEX_TAG = "previous_index"
"""The index that the last refresh replaced. The next refresh deletes it."""
INDEXED_GRAPH_TAG = "index_graph"
INDEX_FORMAT_TAG = "index_format"
INDEX_ATTRIBUTES_TAG = "index_attributes"
RANKER_GRAPH_TAG = "ranker_graph"
"""The graph that the index's ranker was fitted on. A refresh leaves it behind the index's."""
REFIT_TAG = "refit"
"""Present if the served encoder went on training on the held-out periods."""
REPLACED_TAG = "replaced_champion"
WEIGHTS_TAG = "weights_digest"
REASON_TAG = "reason"
SECONDS_TAG = "finetuning_seconds"

COMPARED_TAG = "last_judged"
"""The registered model's tag: the fingerprint of the encoder that was last up for promotion."""

TRAINED_EDGES_FILE = "trained_edges.npy"
HOLDOUT_FOLDER = "holdout_encoder"
_ENCODER_PATH = "artifacts/encoder"


@dataclass(frozen=True)
class Versions:
    home: Home
    client: MlflowClient
    name: str

    @classmethod
    def existing(cls, home: Home, name: str) -> Self:
        """For reading: no store is created."""
        if not home.has_registry:
            raise RegistryError(
                f"{home.root} holds no registry. Set TOUCHUP_HOME or MLFLOW_TRACKING_URI."
            )
        return cls(home, open_store(home), name)

    def uri(self, version: ModelVersion) -> str:
        return f"models:/{self.name}/{version.version}"

    @plain_errors()
    def find(self, number_or_alias: str) -> ModelVersion | None:
        try:
            if number_or_alias.isdigit():
                return self.client.get_model_version(self.name, number_or_alias)
            return self.client.get_model_version_by_alias(self.name, number_or_alias)
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                return None
            raise

    def get(self, number_or_alias: str) -> ModelVersion:
        if version := self.find(number_or_alias):
            return version
        numbers = ", ".join(str(version.version) for version in self.all())
        raise RegistryError(
            f"{self.name} {number_or_alias} is not in the registry. "
            + (f"Its versions are {numbers}." if numbers else f"Run `touchup run {self.name}`.")
        )

    @plain_errors()
    def all(self) -> list[ModelVersion]:
        found = self.client.search_model_versions(f"name = {self.name!r}")
        return sorted(found, key=lambda version: int(version.version))

    def with_encoder(self, encoder_fingerprint: str) -> ModelVersion | None:
        return next((v for v in self.all() if v.tags.get(ENCODER_TAG) == encoder_fingerprint), None)

    def create(self, source: str, run_id: str, tags: Mapping[str, object]) -> ModelVersion:
        try:
            self.client.create_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        as_text = {key: str(value) for key, value in tags.items()}
        return self.client.create_model_version(
            self.name, source, run_id, as_text, description=as_text.get(REASON_TAG)
        )

    def give_reason(self, version: ModelVersion, reason: str) -> None:
        """MLflow's lists show the description, and cut tags off."""
        self.tag(version, **{REASON_TAG: reason})
        self.client.update_model_version(self.name, version.version, reason)

    def is_rolled_back(self, version: ModelVersion) -> bool:
        """Told by its weights, which training on a slightly changed graph may give again."""
        return self.model_tag(_ban(version)) == "true"

    def mark_rolled_back(self, version: ModelVersion, banned: bool) -> None:
        self.set_model_tag(_ban(version), str(banned).lower())

    def last_compared(self) -> str | None:
        return self.model_tag(COMPARED_TAG)

    def note_compared(self, encoder_fingerprint: str) -> None:
        self.set_model_tag(COMPARED_TAG, encoder_fingerprint)

    @plain_errors()
    def is_as_recorded(self, registration: Record, encoder_fingerprint: str) -> bool:
        """Whether the registry is as a run left it: versions get deleted, and aliases moved."""
        version, champion = self.find(registration.tags["version"]), self.find(CHAMPION)
        return (
            version is not None
            and champion is not None
            and str(champion.version) == registration.tags[CHAMPION]
            and version.tags.get(ENCODER_TAG) == self.last_compared() == encoder_fingerprint
        )

    def tag(self, version: ModelVersion, **tags: str) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, version.version, key, value)
            version.tags[key] = value

    def give_alias(self, alias: str, version: ModelVersion) -> None:
        self.client.set_registered_model_alias(self.name, alias, version.version)

    @plain_errors()
    def resolve_source(self, version: ModelVersion) -> str:
        """The URI of the model's files. The source of a copy is only `models:/NAME/NUMBER`."""
        if str(version.source).startswith("models:/"):
            return self.client.get_model_version_download_uri(version.name, version.version)
        return str(version.source)

    def encoder_folder(self, version: ModelVersion) -> Path:
        """Only the weights and their settings: the model's stored code is not fetched or run."""
        return self._fetch_model_file(version, _ENCODER_PATH)

    def get_encoder_path(self, version: ModelVersion) -> Path:
        """What `encoder_folder` returns, without downloading or checking it."""
        return self._get_local_path(version, f"{self.resolve_source(version)}/{_ENCODER_PATH}")

    def holdout_encoder_folder(self, version: ModelVersion) -> Path:
        """The weights that were evaluated, which have not seen the held-out periods."""
        if REFIT_TAG not in version.tags:
            return self.encoder_folder(version)
        return self._fetch_model_file(version, HOLDOUT_FOLDER)

    def trained_edges_file(self, version: ModelVersion) -> Path:
        return self._fetch_model_file(version, TRAINED_EDGES_FILE)

    def index_folder(self, version: ModelVersion) -> Path:
        if INDEX_TAG not in version.tags:
            raise RegistryError(f"{self.uri(version)} was not registered by touchup.")
        path = self._get_local_path(version, version.tags[INDEX_TAG])
        if self._fetch(version.tags[INDEX_TAG], path):
            self._evict_old_indexes(version)
        return path

    def champion_index(self) -> Path | None:
        champion = self.find(CHAMPION)
        return self.index_folder(champion) if champion else None

    @plain_errors()
    def model_tag(self, key: str) -> str | None:
        tags: dict[str, str] = self.client.get_registered_model(self.name).tags
        return tags.get(key)

    def set_model_tag(self, key: str, value: str) -> None:
        self.client.set_registered_model_tag(self.name, key, value)

    def get_download_directory(self, version: ModelVersion) -> Path:
        """It has one cache entry for each artifact of `version` that was downloaded."""
        key = fingerprint(version.name, str(version.version), version.source)
        return self.home.fetched_artifacts / key

    def _get_local_path(self, version: ModelVersion, uri: str) -> Path:
        if _is_local(uri):
            return Path(local_file_uri_to_path(uri))
        return self.get_download_directory(version) / fingerprint(uri) / uri.rpartition("/")[2]

    def _fetch_model_file(self, version: ModelVersion, relative_path: str) -> Path:
        uri = f"{self.resolve_source(version)}/{relative_path}"
        path = self._get_local_path(version, uri)
        self._fetch(uri, path)
        return path

    @plain_errors()
    def _fetch(self, uri: str, path: Path) -> bool:
        """Make the artifact available at `path`, and return whether it had to be downloaded."""
        if _is_local(uri):
            if not path.exists():
                raise RegistryError(f"The artifact {path} of {self.name} does not exist.")
            return False

        def download(directory: Path) -> None:
            with transferring():
                download_artifacts(
                    uri, dst_path=str(directory), tracking_uri=self.home.tracking_uri
                )

        return ensure_cache_entry(self.home, path.parent, download)

    def _evict_old_indexes(self, version: ModelVersion) -> None:
        """Keep the latest download, and the one before it, which a reader may still be opening."""
        with lock_cache(self.home):
            entries = [
                path.parent for path in self.get_download_directory(version).glob("*/*_index*")
            ]
            for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime_ns)[:-2]:
                delete_path(entry)


def _is_local(uri: str) -> bool:
    return uri.startswith(("file:", "/"))


def _ban(version: ModelVersion) -> str:
    return f"rolled_back.{version.tags.get(WEIGHTS_TAG, version.version)}"
