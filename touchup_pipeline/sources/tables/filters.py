"""Keep the rows that meet the conditions of `source.where`."""

import operator
from collections.abc import Sequence

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.conditions import ORDERINGS, Condition, parse_condition
from touchup_pipeline.sources.files import names
from touchup_pipeline.sources.raw import FILTERED
from touchup_pipeline.sources.tables.cells import MISSING
from touchup_pipeline.sources.tables.table import PLACE, Table
from touchup_pipeline.sources.tables.time_column import TimeReader

_COMPARE = dict(zip(ORDERINGS, (operator.lt, operator.le, operator.gt, operator.ge), strict=True))


class RowFilter:
    def __init__(self, tables: Sequence[Table], dropped: dict[str, int]) -> None:
        self._tables, self._dropped = tables, dropped
        self._texts = tables[0].settings.where or ()
        self._conditions = {f"filter{n}": parse_condition(t) for n, t in enumerate(self._texts)}
        self._time_readers: dict[str, TimeReader] = {}
        self._met: set[str] = set()
        if self._conditions:
            dropped[FILTERED] = 0

    def wanted(self, table: Table) -> dict[str, str]:
        """The columns that `apply` needs in a batch."""
        if not self._conditions:
            return {}
        columns = table.all_columns()
        for condition in self._conditions.values():
            if not columns.named(condition.column):
                raise columns.missing(f"column {condition.column!r}, which source.where names")
        return {key: columns.named(c.column)[0] for key, c in self._conditions.items()}

    def apply(self, table: Table, batch: pl.DataFrame, wanted: dict[str, str]) -> pl.DataFrame:
        before = len(batch)
        for key, condition in self._conditions.items():
            holds = self._holds(table, batch, key, wanted[key]).fill_null(False)
            batch = batch.filter(holds != condition.negated).drop(key)
            if len(batch):
                self._met.add(key)
        if self._conditions:
            self._dropped[FILTERED] += before - len(batch)
        return batch

    def require_rows(self) -> None:
        """To be called once every batch has been read."""
        for key, text in zip(self._conditions, self._texts, strict=True):
            if key not in self._met and self._dropped[FILTERED]:
                files = names([table.file for table in self._tables])
                raise SourceError(f"{files}: no row is left after {text!r} of source.where")

    def _holds(self, table: Table, batch: pl.DataFrame, key: str, column: str) -> pl.Series:
        condition, cells = self._conditions[key], batch[key]
        if condition.operator not in ORDERINGS:
            return _matches(cells, condition)
        compare = _COMPARE[condition.operator]
        if condition.number is None and condition.date:
            reader = self._time_readers.setdefault(key, TimeReader(self._tables, {"time": column}))
            times = reader.moments(table, batch.select(PLACE, time=key))
            return pl.Series(compare(times, condition.date))
        numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
        table.refuse(
            batch.filter(numbers.is_null()),
            ~pl.col(key).str.to_lowercase().is_in(MISSING),
            f"source.where compares {{{key}}} with a number, but it is none.",
        )
        return pl.Series(compare(numbers, float(condition.value)))


def _matches(cells: pl.Series, condition: Condition) -> pl.Series:
    """Without regard to case, and `5` equals `5.0`."""
    text, value = cells.fill_null("").str.to_lowercase(), condition.value.lower()
    if condition.operator == "starts with":
        return text.str.starts_with(value)
    if condition.number is None or abs(condition.number) >= 2**53:  # long ids share a float
        return text == value
    return cells.cast(pl.Float64, strict=False) == condition.number
