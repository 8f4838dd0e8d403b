"""The CPU or GPU that stages run on, and the locks that a run holds."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Self

import dagster as dg
from pydantic import PrivateAttr

from touchup_pipeline.config import Dataset
from touchup_pipeline.resources import locks
from touchup_pipeline.resources.base import HomeResource
from touchup_pipeline.resources.check_results import restate_failed_checks, restate_unreached_checks
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.runtime.memory import tune_own_process
from touchup_pipeline.storage.outputs import Record

if TYPE_CHECKING:
    from touchup_pipeline.finetuning.loop import OnPoint
    from touchup_pipeline.stages.jobs import Job

GPU_POOL = "gpu"


class ComputeResource(HomeResource):
    owns_run: bool = True
    """False within another project, whose runs, pools and processes are left as they are."""
    _claim: Callable[[], None] | None = PrivateAttr(None)

    def device(self, dataset: Dataset) -> Device:
        return dataset.compute.resolve_here()

    def run(
        self, context: dg.AssetExecutionContext, dataset: Dataset, job: Job, on_point: OnPoint
    ) -> Record:
        """Run the job in this process, or on the ranks that the `compute` settings ask for."""
        # Both import torch, which loading the definitions must not.
        if dataset.compute.is_distributed and job.has_work:
            from touchup_pipeline.resources.launcher import launch

            return launch(context, job, dataset.compute, on_point)
        from touchup_pipeline.runtime.distributed.ranks import SINGLE_PROCESS

        return job.run(self.device(dataset), SINGLE_PROCESS, on_point)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        instance, run = context.instance, context.run
        assert instance and run and context.log
        home, name = self.home, self.dataset_of(run)
        with ExitStack() as held:
            if self.owns_run:
                tune_own_process()
                held.enter_context(locks.mark_running(home, run.run_id))
            held.enter_context(self._maintain_check_results(context))
            waiting = f"Waiting for another run of {name} to end."
            held.enter_context(locks.hold_any_lock([home.dataset_lock(name)], context.log, waiting))
            pools = run.run_op_concurrency
            if self.owns_run and pools and pools.all_pools:
                self._claim = cache(partial(self._claim_slot, instance, run, context.log, held))
                if pools.root_key_counts:
                    self.claim_gpu()
            locks.clear_killed_runs(home, instance if self.owns_run else None)
            yield self

    @contextmanager
    def _maintain_check_results(self, context: dg.InitResourceContext) -> Iterator[None]:
        instance, run = context.instance, context.run
        assert instance and run
        partitions = [] if self.dataset_name else self.home.dataset_names()
        restate_failed_checks(instance, run, partitions)
        try:
            yield
        finally:
            # In another project, each step may have its own process, and more steps may follow.
            if self.owns_run or self.has_failed(context):
                restate_unreached_checks(instance, run, self.step_prefix)
            restate_failed_checks(instance, run, partitions)

    def claim_gpu(self) -> None:
        """Hold a slot of the pool to the end of the run. Call it before the first pooled step."""
        if self._claim:
            self._claim()

    def _claim_slot(
        self,
        instance: dg.DagsterInstance,
        run: dg.DagsterRun,
        log: dg.DagsterLogManager,
        held: ExitStack,
    ) -> None:
        # Dagster's own wait for a slot never sleeps, so it takes a core from the holder, and a
        # killed run keeps its slot. tests/assets/test_pools.py shows both.
        if not (storage := instance.event_log_storage).supports_global_concurrency_limits:
            return
        slots = [self.home.locks / f"{GPU_POOL}-{n}.lock" for n in range(_pool_limit(instance))]
        waiting = f"Waiting for another run to leave the {GPU_POOL} pool."
        held.enter_context(locks.hold_any_lock(slots, log, waiting))
        held.callback(storage.free_concurrency_slots_for_run, run.run_id)
        locks.clear_killed_runs(self.home, instance)


def _pool_limit(instance: dg.DagsterInstance) -> int:
    """A pool limits nothing until it has a limit. A limit that the user has set is kept."""
    storage = instance.event_log_storage
    limits = {pool.name: pool.limit for pool in storage.get_pool_limits()}
    if GPU_POOL not in limits:
        storage.set_concurrency_slots(GPU_POOL, 1)
    return max(1, limits.get(GPU_POOL, 1))
