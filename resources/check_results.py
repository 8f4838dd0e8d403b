"""Keep the result that Dagster shows for each asset check correct.

Dagster shows a check's latest execution, whichever partition it belongs to and whether or not its
run reached it. A run therefore reports earlier evaluations again, where they still hold.
"""

from collections.abc import Collection, Iterator

import dagster as dg

MAX_EXECUTIONS_SEARCHED = 200


def restate_unreached_checks(
    instance: dg.DagsterInstance, run: dg.DagsterRun, step_prefix: str
) -> None:
    """Report the last evaluation of each check that `run` planned and did not reach.

    The checked asset is unchanged, so that evaluation still holds.
    """
    storage = instance.event_log_storage
    for key in _get_planned_checks(instance, run):
        if not key.asset_key.to_python_identifier().startswith(step_prefix):
            continue
        history = storage.get_asset_check_execution_history(key, MAX_EXECUTIONS_SEARCHED)
        unreached_partitions = {
            execution.partition
            for execution in history
            if execution.run_id == run.run_id
            and not isinstance(execution.evaluation, dg.AssetCheckEvaluation)
        }
        for execution in history:
            evaluation = execution.evaluation
            is_evaluated = isinstance(evaluation, dg.AssetCheckEvaluation)
            if evaluation and is_evaluated and execution.partition in unreached_partitions:
                unreached_partitions.remove(execution.partition)
                _report_evaluation(instance, run, evaluation)


def restate_failed_checks(
    instance: dg.DagsterInstance, run: dg.DagsterRun, partitions: Collection[str]
) -> None:
    """Make each check of `run` show a failure while any of `partitions` fails it."""
    storage = instance.event_log_storage
    for key in _get_planned_checks(instance, run):
        history = storage.get_asset_check_execution_history(key, MAX_EXECUTIONS_SEARCHED)
        unseen_partitions = set(partitions)
        for index, execution in enumerate(history):
            if execution.partition not in unseen_partitions:
                continue
            evaluation = execution.evaluation
            if not isinstance(evaluation, dg.AssetCheckEvaluation):
                # A restated failure would hide the result that an unfinished run has yet to give.
                planning_run = instance.get_run_by_id(execution.run_id)
                if planning_run and not planning_run.is_finished:
                    unseen_partitions.remove(execution.partition)
            elif evaluation.passed:
                unseen_partitions.remove(execution.partition)
            else:
                if index > 0:
                    _report_evaluation(instance, run, evaluation)
                break


def _get_planned_checks(
    instance: dg.DagsterInstance, run: dg.DagsterRun
) -> Iterator[dg.AssetCheckKey]:
    for entry in instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED):
        yield entry.get_dagster_event().asset_check_planned_data.asset_check_key


def _report_evaluation(
    instance: dg.DagsterInstance, run: dg.DagsterRun, evaluation: dg.AssetCheckEvaluation
) -> None:
    """Report it within `run`: Dagster stores only one runless evaluation of a partition's check."""
    event = dg.DagsterEvent(
        dg.DagsterEventType.ASSET_CHECK_EVALUATION.value,
        run.job_name,
        event_specific_data=evaluation,
        message=f"The earlier result of {evaluation.check_name} still holds.",
    )
    instance.report_dagster_event(event, run.run_id)
