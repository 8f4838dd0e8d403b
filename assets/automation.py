"""The sensor that runs a dataset when it changes, and the nightly schedule."""

import json
import os
import time
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from touchup_pipeline.assets.pipeline import pipeline_jobs
from touchup_pipeline.assets.polling import BackgroundPoller
from touchup_pipeline.assets.scope import DATASETS, Scope
from touchup_pipeline.assets.stage import DOWNLOAD_TAG, REFRESH_JOB, REFRESH_STAGES
from touchup_pipeline.config import load_dataset
from touchup_pipeline.errors import TouchupError
from touchup_pipeline.resources.locks import (
    PARTITION_TAG,
    close_killed_mlflow_runs,
    fail_killed_dagster_runs,
)
from touchup_pipeline.resources.storage import HOW_TO_ADD, StorageResource
from touchup_pipeline.stages.catalog import STAGES, current_outputs
from touchup_pipeline.storage.fingerprint import stats_fingerprint
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.names import is_name

QUIET_SECONDS = float(os.environ.get("TOUCHUP_QUIET_SECONDS") or 20)
NIGHTLY_CRON = os.environ.get("TOUCHUP_NIGHTLY_CRON") or "0 3 * * *"
POLL_TIMEOUT_SECONDS = 10.0
"""How long a tick waits for sources, and for MLflow. Dagster aborts a tick after 60 s."""
RUNS_PER_QUERY = 20

_state_poller = BackgroundPoller[tuple[str, str], str | None]()
_cleanup_poller = BackgroundPoller[Path, None]()

_UNFINISHED = [
    dg.DagsterRunStatus[status]
    for status in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]

refresh = dg.define_asset_job(
    REFRESH_JOB,
    selection=list(REFRESH_STAGES),
    description="Serve new items, links and column values with the champion, without training.",
)
pipeline, accept_smaller_graph = pipeline_jobs(Scope())


@dg.sensor(
    jobs=[refresh, pipeline],
    minimum_interval_seconds=5,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def changed_datasets(
    context: dg.SensorEvaluationContext, storage: StorageResource
) -> dg.SensorResult:
    """Refreshes and then retrains a dataset whose settings, files or champion have changed."""
    home = storage.home
    fail_killed_dagster_runs(home, context.instance)
    _cleanup_poller.poll({home.root: partial(close_killed_mlflow_runs, home)}, POLL_TIMEOUT_SECONDS)
    names = home.dataset_names()
    earlier: dict[str, Any] = json.loads(context.cursor or "{}")
    changes: dict[str, dict[str, Any]] = {
        name: earlier[name] if "asked" in earlier.get(name, {}) else {} for name in names
    }
    states, pending_names = _poll_states(home, _idle(names, context.instance), changes)
    requests = [
        dg.RunRequest(job_name=job, partition_key=name)
        for name, state in sorted(states.items())
        if (job := _next_job(home, name, state, changes[name]))
    ]
    waiting = [name for name, change in changes.items() if change.get("next_job")]
    why_none = f"Waiting for: {', '.join(waiting)}." if waiting else "No change."
    notes = [why_none if names else f"There is no dataset yet. {HOW_TO_ADD}"]
    if pending_names:
        notes.append(f"Still checking for changes: {', '.join(pending_names)}.")
    return dg.SensorResult(
        # No run key: Dagster would remember it, and miss a change back to an earlier state.
        run_requests=requests,
        dynamic_partitions_requests=_partition_requests(home, context.instance, earlier),
        skip_reason=None if requests else " ".join(notes + home.unread_dataset_files()),
        cursor=json.dumps(changes),
    )


def _poll_states(
    home: Home, names: list[str], changes: Mapping[str, Mapping[str, Any]]
) -> tuple[dict[str, str | None], list[str]]:
    """Return each dataset's `changed_state`, and the names whose state is still being read."""
    from touchup_pipeline.stages.watch import changed_state, is_remote

    # The key includes the file's stats, so that a corrected URL does not wait for a hung request.
    functions = {
        (name, stats_fingerprint([home.dataset_file(name)])): partial(changed_state, home, name)
        for name in names
        if time.time() - changes[name].get("asked", 0) >= QUIET_SECONDS or not is_remote(home, name)
    }
    results = _state_poller.poll(functions, POLL_TIMEOUT_SECONDS)
    states = {name: state for (name, _), state in results.items()}
    return states, [name for name, _ in functions if name not in states]


def _next_job(home: Home, name: str, state: str | None, change: dict[str, Any]) -> str | None:
    """Update what the sensor remembers of a dataset, and return the job that is due, if any."""
    now = change["asked"] = time.time()
    # A refresh takes in changed images, which then no longer show as a change.
    if state is None and not (change.get("refreshed") and change["next_job"]):
        change.update(state=None, next_job=None, refreshed=False)
    elif state not in (None, change.get("state")):
        job = refresh if home.outputs(name).latest("registered_encoder") else pipeline
        change.update(state=state, since=now, next_job=job.name, refreshed=False)
    elif (due := change["next_job"]) and now - change["since"] >= QUIET_SECONDS:
        refreshed = due == refresh.name
        change.update(refreshed=refreshed, next_job=pipeline.name if refreshed else None)
        return str(due)
    return None


def _partition_requests(
    home: Home, instance: dg.DagsterInstance, seen: Collection[str]
) -> list[dg.AddDynamicPartitionsRequest | dg.DeleteDynamicPartitionsRequest]:
    """A partition that never had a file stays: someone may be about to launch it with a source."""
    names, partitions = home.dataset_names(), instance.get_dynamic_partitions(str(DATASETS.name))
    new = sorted(set(names) - set(partitions))
    without_file = [name for name in partitions if name not in names and is_name(name)]
    gone = [n for n in without_file if n in seen or home.outputs(n).attempt_file.exists()]
    for name in gone:
        home.outputs(name).attempt_file.unlink(missing_ok=True)
    return [
        *([DATASETS.build_add_request(new)] if new else []),
        *([DATASETS.build_delete_request(gone)] if gone else []),
    ]


@dg.schedule(
    job=pipeline, cron_schedule=NIGHTLY_CRON, default_status=dg.DefaultScheduleStatus.RUNNING
)
def nightly(context: dg.ScheduleEvaluationContext, storage: StorageResource) -> list[dg.RunRequest]:
    """Picks up changed downloads and failed runs. Skips datasets that were run only in part."""
    known = set(context.instance.get_dynamic_partitions(str(DATASETS.name)))
    return [
        dg.RunRequest(run_key=name, partition_key=name, tags={DOWNLOAD_TAG: "true"})
        for name in _idle(storage.home.dataset_names(), context.instance)
        if name in known and not _is_stopped_early(storage.home, name, context.instance)
    ]


def _is_stopped_early(home: Home, name: str, instance: dg.DagsterInstance) -> bool:
    """Whether the latest run excluded the last stage, as `--until` does, and left work undone."""
    run = _find_latest_pipeline_run(name, instance)
    last_stage = list(STAGES)[-1]
    if not (run and run.asset_selection) or dg.AssetKey(last_stage) in run.asset_selection:
        return False
    try:
        outputs = current_outputs(home.outputs(name), load_dataset(home.dataset_file(name)))
    except TouchupError:
        return True
    return last_stage not in outputs


def _find_latest_pipeline_run(name: str, instance: dg.DagsterInstance) -> dg.DagsterRun | None:
    """Return the dataset's latest run of any job but `refresh`."""
    cursor = None
    filters = dg.RunsFilter(tags={PARTITION_TAG: name})
    while runs := instance.get_runs(filters, cursor, RUNS_PER_QUERY):
        for run in runs:
            if run.job_name != REFRESH_JOB:
                return run
        cursor = runs[-1].run_id
    return None


def _idle(names: list[str], instance: dg.DagsterInstance) -> list[str]:
    runs = instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED))
    return sorted(set(names) - {run.tags.get(PARTITION_TAG) for run in runs})
