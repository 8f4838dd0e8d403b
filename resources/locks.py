"""File locks that make runs wait for each other, and reveal the runs that were killed.

The system frees a file lock however its process ends.
"""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from touchup_pipeline.storage.home import Home

PARTITION_TAG = "dagster/partition"


@contextmanager
def hold_any_lock(
    locks: Sequence[Path], log: dg.DagsterLogManager, while_waiting: str
) -> Iterator[None]:
    """Sleep until one of the locks is free, and hold it."""
    for attempt in itertools.count():
        for path in locks:
            try:
                held = FileLock(path, blocking=False).acquire()
            except Timeout:
                continue
            with held:
                yield
            return
        if attempt == 0:
            log.warning(while_waiting)
        time.sleep(0.5)


@contextmanager
def mark_running(home: Home, run_id: str) -> Iterator[None]:
    """A marker file whose lock is free belongs to a run that was killed."""
    marker = home.locks / "runs" / f"{run_id}.dagster"
    with FileLock(marker.with_suffix(".lock")):
        marker.touch()
        try:
            yield
        finally:
            marker.unlink()
    marker.with_suffix(".lock").unlink(missing_ok=True)


def clear_killed_runs(home: Home, instance: dg.DagsterInstance | None) -> None:
    close_killed_mlflow_runs(home)
    if instance is not None:
        fail_killed_dagster_runs(home, instance)


def close_killed_mlflow_runs(home: Home) -> None:
    for marker in _abandoned(home.locks.glob("runs/*.mlflow")):
        from touchup_pipeline.registry.runs import close_abandoned  # MLflow is slow to import

        close_abandoned(home, marker)


def fail_killed_dagster_runs(home: Home, instance: dg.DagsterInstance) -> None:
    """Mark the runs as failed, and free their pool slots."""
    for marker in _abandoned(home.locks.glob("runs/*.dagster")):
        if (run := instance.get_run_by_id(marker.stem)) and not run.is_finished:
            instance.report_run_failed(run, "The run's process was killed.")
        if instance.event_log_storage.supports_global_concurrency_limits:
            instance.event_log_storage.free_concurrency_slots_for_run(marker.stem)
        marker.unlink()


def _abandoned(markers: Iterable[Path]) -> Iterator[Path]:
    """Each is yielded while its lock is held."""
    for marker in list(markers):
        with suppress(Timeout):
            with FileLock(marker.with_suffix(".lock"), blocking=False):
                if marker.exists():
                    yield marker
            marker.with_suffix(".lock").unlink(missing_ok=True)
