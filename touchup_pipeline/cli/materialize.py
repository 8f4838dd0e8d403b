"""Run assets through Dagster in this process, and show their events in the terminal."""

import signal
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory

import dagster as dg

from touchup_pipeline.assets.pipeline import ASSETS, pipeline_resources
from touchup_pipeline.assets.scope import Scope
from touchup_pipeline.assets.stage import ACCEPT_TAG
from touchup_pipeline.cli.display import show_event
from touchup_pipeline.cli.instance import open_instance
from touchup_pipeline.config import Sections
from touchup_pipeline.definitions import build_definitions
from touchup_pipeline.errors import OutageError, TouchupError
from touchup_pipeline.registry.locate import locate
from touchup_pipeline.stages.catalog import stages_until
from touchup_pipeline.stages.failures import StageFailure
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.outputs import StageOutput


def materialize(
    home: Home, name: str, job_name: str, stages: Sequence[str], accept_smaller: bool
) -> dict[str, StageOutput]:
    job = build_definitions(home).resolve_job_def(job_name)
    tags = {ACCEPT_TAG: "true"} if accept_smaller else {}
    outputs = _execute(home, name, job, Scope(), stages, tags)
    if "champion_index" in stages and home.keeps_own_store:
        _prepare_lookups(home, name)
    return outputs


def run_experiment(
    home: Home,
    command: str,
    name: str,
    settings: Sections,
    until: str,
    parent_run_id: str | None = None,
) -> dict[str, StageOutput]:
    """Share the dataset's stored stages, but change neither its file, its assets nor an alias."""
    scope = Scope((command,), name, settings)
    with TemporaryDirectory() as pointers:
        definitions = dg.Definitions(
            assets=[asset.define(scope) for asset in ASSETS],
            jobs=[dg.define_asset_job(command)],
            resources=pipeline_resources(home, scope, pointers, parent_run_id),
        )
        job = definitions.resolve_job_def(command)
        return _execute(home, name, job, scope, stages_until(until), {})


def _prepare_lookups(home: Home, name: str) -> None:
    """The first look-up then imports neither MLflow nor torch."""
    from touchup_pipeline.serving.query_encoder import cached_export

    if encoder_folder := locate(home, name, "champion").encoder:
        cached_export(home, encoder_folder)


def _execute(
    home: Home,
    name: str,
    job: dg.JobDefinition,
    scope: Scope,
    stages: Sequence[str],
    tags: dict[str, str],
) -> dict[str, StageOutput]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_id = str(uuid.uuid4())
    with open_instance(home) as instance, redirect_stdout(sys.stderr):
        instance.add_event_listener(run_id, show_event)
        try:
            result = job.execute_in_process(
                run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
                instance=instance,
                partition_key=name if scope.partitions else None,
                asset_selection=list(map(scope.key, stages)),
                run_id=run_id,
                tags=tags,
            )
        except dg.Failure as failure:
            kind = OutageError if failure.allow_retries else TouchupError
            raise kind(failure.description) from None
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except dg.DagsterError:
            if failed := list(_failed_checks(instance, run_id)):
                raise TouchupError(f"{name}: {' '.join(failed)}") from None
            raise
        finally:
            if scope.is_experiment:  # the catalog would list these beside the real assets
                instance.wipe_assets(list(map(scope.key, stages)))
    return {stage: result.output_for_node(scope.identifier(stage)) for stage in stages}


def _failed_checks(instance: dg.DagsterInstance, run_id: str) -> Iterator[str]:
    for entry in instance.all_logs(run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION):
        check = entry.get_dagster_event().asset_check_evaluation_data
        if entry.step_key and not check.passed:  # a restated evaluation has no step
            stage = check.asset_key.path[-1]
            yield str(StageFailure(stage, str(check.description), check.check_name))
