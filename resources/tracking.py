"""MLflow, with one run for each Dagster run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

import dagster as dg
from pydantic import PrivateAttr

from touchup_pipeline.resources.base import HomeResource

if TYPE_CHECKING:
    from touchup_pipeline.registry.runs import RunLog


class MlflowResource(HomeResource):
    parent_run_id: str | None = None
    _log: "RunLog" = PrivateAttr()  # noqa: UP037  Dagster evaluates it

    @property
    def log(self) -> RunLog:
        return self._log

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        from touchup_pipeline.registry.runs import RunLog

        assert context.run
        self._log = RunLog(
            self.home, self.dataset_of(context.run), context.run.run_id, self.parent_run_id
        )
        try:
            yield self
        finally:
            self._log.close(self.has_failed(context))
