"""The Dagster instance that the command line and the UI share."""

from functools import cache

import dagster as dg
from filelock import FileLock

from touchup_pipeline.assets.scope import DATASETS
from touchup_pipeline.storage.atomic import write_whole
from touchup_pipeline.storage.home import Home

INSTANCE_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 10
"""


@cache
def _without_log_capture() -> dict[str, object]:
    """Capturing a step's output would take the terminal away from the progress bars."""
    with dg.DagsterInstance.ephemeral() as captures_nothing:
        manager = type(captures_nothing.compute_log_manager)
    return {"compute_logs": {"module": manager.__module__, "class": manager.__name__}}


def open_instance(home: Home) -> dg.DagsterInstance:
    """Open the home's instance, and add a partition for each dataset file."""
    home.dagster.mkdir(parents=True, exist_ok=True)
    with FileLock(home.dagster / ".touchup.lock"):
        if not (home.dagster / "dagster.yaml").exists():
            write_whole(home.dagster / "dagster.yaml", INSTANCE_SETTINGS)
        instance = dg.DagsterInstance.local_temp(
            str(home.dagster), overrides=_without_log_capture()
        )
        instance.add_dynamic_partitions(str(DATASETS.name), home.dataset_names())
    return instance
