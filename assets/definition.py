"""Turn a stage's function into a Dagster asset, with its config and its checks."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dagster as dg

from touchup_pipeline.assets.checks import Check, keeps_what_is_served
from touchup_pipeline.assets.failures import describe_error, with_plain_failures
from touchup_pipeline.assets.run_config import config_schema
from touchup_pipeline.assets.scope import Scope
from touchup_pipeline.assets.stage import RESOURCES, Produced, Stage
from touchup_pipeline.stages.catalog import STAGES
from touchup_pipeline.stages.failures import StageFailure, clear_failure, save_failure
from touchup_pipeline.storage.outputs import StageOutput


@dataclass(frozen=True)
class StageAsset:
    function: Callable[..., Produced]
    kinds: set[str]
    pool: str | None
    after: Sequence[str]
    checks: Sequence[Check]

    def define(self, scope: Scope) -> dg.AssetsDefinition:
        name = self.function.__name__
        # An experiment serves nothing.
        checks = [c for c in self.checks if not (scope.is_experiment and c is keeps_what_is_served)]

        def asset(context: dg.AssetExecutionContext, **inputs: Any) -> Iterator[Any]:
            try:
                produced, results = self._run(scope, checks, context, inputs)
            except Exception as error:
                _record_outcome(scope, context, name, StageFailure(name, describe_error(error)))
                raise
            failures = [
                StageFailure(name, str(result.description), result.check_name)
                for result in results
                if not result.passed
            ]
            _record_outcome(scope, context, name, failures[0] if failures else None)
            yield from (produced, *results)
            # Downloading and reading the source leave the GPU to other runs.
            if name != "raw_dump" and not failures:
                getattr(context.resources, scope.identifier("compute")).claim_gpu()

        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):  # for checks
            return dg.asset(
                key=scope.key(name),
                description=inspect.getdoc(self.function),
                ins=self._inputs(scope),
                deps=list(map(scope.key, self.after)),
                config_schema=config_schema(name),
                required_resource_keys=set(map(scope.identifier, RESOURCES)),
                io_manager_key=scope.identifier("io_manager"),
                partitions_def=scope.partitions,
                automation_condition=dg.AutomationCondition.eager() if scope.tables else None,
                group_name="_".join(scope.prefix) or "touchup",
                code_version=str(STAGES[name].code_version),
                kinds=self.kinds,
                pool=self.pool,
                check_specs=[
                    dg.AssetCheckSpec(
                        check.__name__,
                        asset=scope.key(name),
                        description=inspect.getdoc(check),
                        blocking=True,
                        partitions_def=scope.partitions,
                    )
                    for check in checks
                ],
            )(asset)

    def _inputs(self, scope: Scope) -> dict[str, dg.AssetIn]:
        _, *upstream = inspect.signature(self.function).parameters
        if upstream == ["tables"]:
            return {table: dg.AssetIn(key) for table, key in scope.tables.items()}
        return {stage: dg.AssetIn(scope.key(stage)) for stage in upstream}

    @with_plain_failures
    def _run(
        self,
        scope: Scope,
        checks: Sequence[Check],
        context: dg.AssetExecutionContext,
        inputs: dict[str, Any],
    ) -> tuple[Produced, list[dg.AssetCheckResult]]:
        upstream = [value for value in inputs.values() if isinstance(value, StageOutput)]
        stage = Stage(self.function.__name__, scope, context, upstream)
        produced = self.function(stage, **inputs)
        return produced, [check(stage)._replace(check_name=check.__name__) for check in checks]


def _record_outcome(
    scope: Scope, context: dg.AssetExecutionContext, stage: str, failure: StageFailure | None
) -> None:
    """Store or clear the failure that `touchup status` shows."""
    if scope.name:  # `status` lists neither experiments nor another project's datasets
        return
    outputs = context.resources.storage.outputs(context.partition_key)
    if failure:
        save_failure(outputs, failure)
    else:
        clear_failure(outputs, stage)


def stage_asset(
    *,
    kinds: set[str],
    pool: str | None = None,
    after: Sequence[str] = (),
    checks: Sequence[Check] = (),
) -> Callable[[Callable[..., Produced]], StageAsset]:
    """The function takes a `Stage`, and then the outputs of the upstream assets that it names.

    It runs `after` some other assets if they are in the same run, but does not need their outputs.
    """
    return partial(StageAsset, kinds=kinds, pool=pool, after=after, checks=checks)
