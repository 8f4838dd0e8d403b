"""What the resources have in common."""

from pathlib import Path
from typing import Any

import dagster as dg

from touchup_pipeline.resources.locks import PARTITION_TAG
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.names import check_name


class HomeResource(dg.ConfigurableResource[Any]):
    root: str
    dataset_name: str | None = None
    """By default the run's partition."""
    step_prefix: str = ""
    """Tells our steps from those of other assets in the same run."""

    @property
    def home(self) -> Home:
        return Home(Path(self.root))

    def dataset_of(self, run: dg.DagsterRun) -> str:
        if name := self.dataset_name or run.tags.get(PARTITION_TAG):
            return check_name(name)
        raise dg.Failure("Choose a dataset: each one is a partition.")

    def has_failed(self, context: dg.InitResourceContext) -> bool:
        """Whether one of our steps failed, or the run was canceled between two steps."""
        assert context.instance and context.run
        run = context.instance.get_run_by_id(context.run.run_id)
        if run and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED):
            return True
        failures = context.instance.all_logs(context.run.run_id, dg.DagsterEventType.STEP_FAILURE)
        return any(str(entry.step_key).startswith(self.step_prefix) for entry in failures)
