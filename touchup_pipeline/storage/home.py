"""Where touchup keeps its state."""

import os
from pathlib import Path
from typing import Self

from touchup_pipeline.errors import without_credentials
from touchup_pipeline.storage.names import NAME_RULE, is_name
from touchup_pipeline.storage.outputs import Outputs


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.datasets = root / "datasets"
        self.downloads = root / "downloads"
        self.images = root / "images"
        self.fetched_artifacts = root / "cache"
        self.locks = root / "locks"
        self.mlflow = root / "mlflow"
        self.database = self.mlflow / "mlflow.db"
        self.mlflow_address_file = self.mlflow / "address"
        self._own_store = f"sqlite:///{self.database}"

    @classmethod
    def from_environment(cls) -> Self:
        return cls(Path(os.environ.get("TOUCHUP_HOME") or ".touchup").expanduser().resolve())

    @property
    def dagster(self) -> Path:
        return Path(os.environ.get("DAGSTER_HOME") or self.root / "dagster").expanduser().resolve()

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or self._own_store

    @property
    def keeps_own_store(self) -> bool:
        return self.tracking_uri == self._own_store

    @property
    def has_registry(self) -> bool:
        return not self.keeps_own_store or self.mlflow.exists()

    @property
    def shown_tracking_uri(self) -> str:
        """The tracking URI without any user name and password."""
        return without_credentials(self.tracking_uri)

    @property
    def tracks_on_server(self) -> bool:
        return self.tracking_uri.startswith("http")

    def outputs(self, name: str) -> Outputs:
        return Outputs(self.root / "outputs" / name)

    def dataset_lock(self, name: str) -> Path:
        return self.locks / "datasets" / f"{name}.lock"

    def alias_lock(self, name: str) -> Path:
        return self.locks / "aliases" / f"{name}.lock"

    def open_run_note(self, dagster_run_id: str, name: str) -> Path:
        """This marker file exists while the Dagster run's MLflow run is open."""
        return self.locks / "runs" / f"{dagster_run_id}_{name}.mlflow"

    def dataset_file(self, name: str) -> Path:
        files = (file for file in self._yaml_files() if file.stem == name)
        return next(files, self.datasets / f"{name}.yaml")

    def dataset_names(self) -> list[str]:
        return sorted({file.stem for file in self._yaml_files() if is_name(file.stem)})

    def unread_dataset_files(self) -> list[str]:
        """A sentence on each YAML file that is not read as a dataset."""
        return [
            f"{file} is not read, because {read.name} has the same name."
            if is_name(file.stem)
            else f"{file} is not read. Rename it: {NAME_RULE}."
            for file in self._yaml_files()
            if (read := self.dataset_file(file.stem)) != file or not is_name(file.stem)
        ]

    def _yaml_files(self) -> list[Path]:
        files = self.datasets.glob("[!.]*")
        return sorted(file for file in files if file.suffix.lower() in (".yaml", ".yml"))
