"""What all assets share: reuse by fingerprint, MLflow logging, and Dagster metadata.

An asset imports torch and the like only when it has to build, so that loading the definitions,
and a run that reuses everything, stay quick.
"""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate

import dagster as dg

from touchup_pipeline.assets.display import TrainingLog, link_metadata, rounded
from touchup_pipeline.assets.run_config import changes_in
from touchup_pipeline.assets.scope import Scope
from touchup_pipeline.config import Dataset, validate, with_settings
from touchup_pipeline.errors import TouchupError
from touchup_pipeline.resources.compute import ComputeResource
from touchup_pipeline.resources.storage import StorageResource
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.stages.catalog import STAGES, current_outputs, stage_settings, why_outdated
from touchup_pipeline.storage.fingerprint import fingerprint
from touchup_pipeline.storage.outputs import Record, StageOutput

if TYPE_CHECKING:
    from mlflow.entities import RunInfo

    from touchup_pipeline.registry.runs import RunLog
    from touchup_pipeline.stages.jobs import Job

RESOURCES = ("compute", "mlflow", "storage")
REFRESH_JOB = "refresh"
REFRESH_STAGES = ("raw_dump", "graph", "champion_index", "recommendations")
DOWNLOAD_TAG = "touchup/refresh"
"""A run with this tag asks whether a downloaded source has changed."""
ACCEPT_TAG = "touchup/accept_smaller_graph"
"""A run with this tag serves its graph, however much that has lost."""

Produced = dg.Output[StageOutput]


class Stage:
    """One asset's step in one dataset's run."""

    def __init__(
        self,
        name: str,
        scope: Scope,
        context: dg.AssetExecutionContext,
        inputs: Sequence[StageOutput],
    ) -> None:
        self.name, self.scope, self.context = name, scope, context
        compute, mlflow, storage = (
            getattr(context.resources, scope.identifier(key)) for key in RESOURCES
        )
        self.compute: ComputeResource = compute
        self.log: RunLog = mlflow.log
        self.storage: StorageResource = storage
        self.home, self.dataset_name = self.storage.home, self.log.dataset
        self.outputs = self.storage.outputs(self.dataset_name)
        self.inputs = {output.stage: output for output in inputs}
        self.versions = {output.stage: output.version for output in inputs}
        self.depends_on: object = self.versions
        """What the output's fingerprint covers, besides the stage's code and settings."""
        self.was_built = False
        # An encoder from an earlier split, say, may have trained on today's test edges.
        for output in inputs:
            if cause := why_outdated(output, self.dataset, inputs):
                raise TouchupError(f"{output.stage} is out of date: {cause}. Materialize it too.")

    @cached_property
    def dataset(self) -> Dataset:
        changes, origin = changes_in(self.context.run, self.scope), "The run's config"
        if self.scope.name:
            return validate(with_settings(self.scope.settings, changes, origin), origin)
        return self.storage.dataset(self.dataset_name, changes)

    @property
    def device(self) -> Device:
        return self.compute.device(self.dataset)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return stage_settings(self.name, self.dataset, self.inputs.values())

    @property
    def code_and_settings(self) -> tuple[int, dict[str, Any]]:
        return STAGES[self.name].code_version, self.settings

    @cached_property
    def output(self) -> StageOutput | None:
        """The stored output with this fingerprint, or None until it is built."""
        if not (found := self.outputs.find(self.name, self._fingerprint)):
            return None
        folder, record = found
        return StageOutput(self.name, folder, record, self.versions, self.settings)

    def build[**Arguments](
        self,
        work: Callable[Concatenate[Path, Arguments], Record],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        """Call `work` with a folder to fill, which becomes the output once it is whole."""
        started = time.perf_counter()

        def timed(folder: Path) -> Record:
            record = work(folder, *args, **kwargs)
            return replace(record, seconds=round(time.perf_counter() - started, 2))

        self.log_to_mlflow()
        with self.log.computing():
            folder, record = self.outputs.build(self.name, self._fingerprint, timed)
        self.output = StageOutput(self.name, folder, record, self.versions, self.settings)
        self.was_built = True

    def run(self, job: Job) -> Record:
        on_point = TrainingLog(self.name, self.log, self.context.log).add_point
        return self.compute.run(self.context, self.dataset, job, on_point)

    @property
    def built(self) -> StageOutput:
        assert self.output, "an asset builds its output unless it is stored"
        return self.output

    def log_to_mlflow(self, *own: StageOutput) -> RunInfo:
        """Earlier stages are logged even if this run left them out, so that runs compare."""
        from touchup_pipeline.stages.tracking import log_outputs

        if self.context.job_name == REFRESH_JOB:
            # The other stages describe the latest encoder, which need not be the champion.
            job, stages = REFRESH_JOB, REFRESH_STAGES[: REFRESH_STAGES.index(self.name)]
            earlier = [output for stage in stages if (output := self.outputs.latest(stage))]
        else:
            job = self.scope.prefix[0] if self.scope.is_experiment else "pipeline"
            current = current_outputs(self.outputs, self.dataset).values()
            earlier = list(takewhile(lambda output: output.stage != self.name, current))
        outputs = {output.stage: output for output in (*earlier, *own)}
        return log_outputs(
            self.log, job, self.dataset, outputs, self.name if self.was_built else None
        )

    def result(self, metadata: Mapping[str, Any] | None = None) -> Produced:
        """Log the output to MLflow, and hand it to Dagster. The default metadata is its metrics."""
        from touchup_pipeline.stages.tracking import latest_run_of

        output, record = self.built, self.built.record
        is_logged = self.log.run_id or self.log.parent_run_id
        run = self.log_to_mlflow(output) if is_logged else latest_run_of(self.log, output)
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # data versions
            return dg.Output(
                output,
                data_version=dg.DataVersion(output.version),
                metadata={
                    "summary": record.summary,
                    **link_metadata(self.home, run, output),
                    **record.tags,
                    **(rounded(record.metrics) if metadata is None else metadata),
                    "path": dg.MetadataValue.path(output.folder),
                    "device": record.device,
                    "seconds": record.seconds,
                    "reused": not self.was_built,
                },
            )

    @property
    def _fingerprint(self) -> str:
        return fingerprint(self.code_and_settings, self.depends_on)
