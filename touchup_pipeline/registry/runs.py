"""The MLflow run that a Dagster run is logged to."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from touchup_pipeline.errors import RegistryError
from touchup_pipeline.registry.store import experiment_id, open_store, plain_errors, transferring
from touchup_pipeline.registry.versions import Versions
from touchup_pipeline.storage.atomic import write_whole
from touchup_pipeline.storage.home import Home

DAGSTER_RUN_TAG = "dagster.run_id"
PARENT_TAG = "mlflow.parentRunId"
MODELS_TAG = "mlflow.log-model.history"
NAME_TAG = "mlflow.runName"
DESCRIPTION_TAG = "mlflow.note.content"


class RunLog:
    """The run is created on first use, so reusing every stage adds none.

    If Dagster runs each step in a process of its own, each opens and closes the same run.
    """

    def __init__(
        self, home: Home, dataset: str, dagster_run_id: str, parent_run_id: str | None = None
    ) -> None:
        self.home = home
        self.dataset = dataset
        self.dagster_run_id = dagster_run_id
        self.parent_run_id = parent_run_id
        self._status: str | None = None
        self._held: ExitStack | None = None

    @cached_property
    def client(self) -> MlflowClient:
        return open_store(self.home)

    @cached_property
    def versions(self) -> Versions:
        return Versions(self.home, self.client, self.dataset)

    @cached_property
    def run_id(self) -> str | None:
        run = self.latest_run_with(DAGSTER_RUN_TAG, self.dagster_run_id)
        return run.info.run_id if run else None

    @plain_errors()
    def latest_run_with(self, tag: str, value: str) -> Run | None:
        if (experiment := self.client.get_experiment_by_name(self.dataset)) is None:
            return None
        condition = f"tags.`{tag}` = '{value}'"
        runs = self.client.search_runs([experiment.experiment_id], condition, max_results=1)
        return runs[0] if runs else None

    @cached_property
    def opened(self) -> Run:
        """The run as it was when this process first needed it. Fetching one is slow."""
        return self.client.get_run(self.open())

    @cached_property
    def tags(self) -> dict[str, str]:
        return dict(self.opened.data.tags)

    @plain_errors()
    def log_batch(
        self,
        tags: dict[str, str],
        metrics: Sequence[Metric] = (),
        params: Sequence[Param] = (),
    ) -> None:
        """Tags that the run already has are not sent again."""
        new = [RunTag(key, value) for key, value in tags.items() if self.tags.get(key) != value]
        if new or metrics or params:
            self.client.log_batch(self.open(), metrics, params, new)
            self.tags.update(tags)

    def artifact_uri(self, path: str) -> str:
        return f"{self.opened.info.artifact_uri}/{path}"

    @plain_errors()
    def open(self) -> str:
        if self._held is None:
            experiment = experiment_id(self.client, self.dataset, self.home)
            self._held = ExitStack()
            self._held.enter_context(FileLock(self._note.with_suffix(".lock")))
            write_whole(self._note, experiment)
            if self.run_id:
                self.client.update_run(self.run_id, "RUNNING")
            else:
                tags = {DAGSTER_RUN_TAG: self.dagster_run_id, "dataset": self.dataset}
                tags |= {PARENT_TAG: self.parent_run_id} if self.parent_run_id else {}
                run = self.client.create_run(experiment, tags=tags, run_name=self.dataset)
                self.run_id = run.info.run_id
        return str(self.run_id)

    @contextmanager
    def computing(self) -> Iterator[None]:
        self.open()
        try:
            yield
        except BaseException as error:  # Ctrl-C and Dagster's cancellation are no Exception
            self._status = "FAILED" if isinstance(error, Exception) else "KILLED"
            raise

    @plain_errors()
    def upload(self, path: Path, folder: str | None = None) -> None:
        """A file, or a folder with all that it holds."""
        run_id = self.open()
        if self.home.tracks_on_server:
            self.client.get_run(run_id)  # a server that hangs is noticed within the short time-out
        with transferring():
            self.client.log_artifact(run_id, str(path), folder)

    def upload_model(self, folder: Path) -> None:
        """MLflow's list of runs links a run's registered versions only if it has this tag."""
        self.upload(folder)
        model = {
            "run_id": self.open(),
            "artifact_path": folder.name,
            "utc_time_created": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}",
            "flavors": {"python_function": {}},
        }
        models = [*json.loads(self.tags.get(MODELS_TAG, "[]")), model]
        self.log_batch({MODELS_TAG: json.dumps(models)})

    @plain_errors()
    def log_metric(self, name: str, value: float, step: int = 0) -> None:
        self.client.log_metric(self.open(), name, value, step=step)

    def close(self, failed: bool) -> None:
        """Where MLflow is out of reach the note stays, and a later run closes this one."""
        if self._held is None:
            return
        with self._held, suppress(RegistryError), plain_errors():
            status = self._status or ("FAILED" if failed else "FINISHED")
            if self.run_id:
                self.client.set_terminated(self.run_id, status)
            self._note.unlink()
        self._note.with_suffix(".lock").unlink(missing_ok=True)
        self._held = None

    @property
    def _note(self) -> Path:
        return self.home.open_run_note(self.dagster_run_id, self.dataset)


def close_abandoned(home: Home, note: Path) -> None:
    dagster_run_id = note.stem.partition("_")[0]
    with suppress(RegistryError), plain_errors():
        client = open_store(home)
        still_running = f"tags.`{DAGSTER_RUN_TAG}` = '{dagster_run_id}' and status = 'RUNNING'"
        for run in client.search_runs([note.read_text()], still_running):
            client.set_terminated(run.info.run_id, "KILLED")
        note.unlink(missing_ok=True)
