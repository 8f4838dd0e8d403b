"""What edge tables and logs share: a split of their own, filters, labels and times."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.filters import RowFilter
from touchup_pipeline.sources.tables.marks import linked_rows, refuse_unexplained_marks
from touchup_pipeline.sources.tables.splits import (
    mask_columns,
    read_with_split,
    split_by_values,
    split_columns,
    splits_in_names,
)
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.time_column import TimeReader, time_columns
from touchup_pipeline.sources.tables.values import sample

SPLIT_SETTING = "edge_split_column"
_DRAW_INSTEAD = {"Give every row a split. To draw them all instead": {SPLIT_SETTING: ""}}


def optional_columns(
    tables: Sequence[Table],
    headers: Sequence[Columns],
    used: Sequence[dict[str, str]],
    may_mark: Callable[[str], bool] | None,
) -> list[dict[str, str]]:
    """Each table's columns for the label, the split and the time, beside those that are `used`.

    `may_mark` says which columns could mark a row as no link. Without it the other columns are
    not about the links at all, and none is judged by its values.
    """
    settings = tables[0].settings
    found = [split_columns(columns, SPLIT_SETTING) for columns in headers]
    has_split = any(found) or any(splits_in_names([table.file for table in tables]))
    if settings.edge_label_column:
        for own, columns in zip(found, headers, strict=True):
            own["label"] = columns.required("edge_label_column")
    if not may_mark and not settings.time_column:
        return found
    # A column that is filtered on is explained, but it may still hold the time or the split.
    filtered = {c for own in used for key, c in own.items() if key.startswith("filter")}
    taken = {c for own in (*used, *found) for key, c in own.items() if not key.startswith("filter")}
    taken.update(mask_columns(headers[0]).values())  # no marks, even where the split is drawn
    samples = sample(tables, [c for columns in headers for c in columns.header if c not in taken])
    split = {}
    if may_mark:
        marks = {c: cells for c, cells in samples.items() if may_mark(c) and c not in filtered}
        refuse_unexplained_marks(tables, marks)
        split = {} if has_split else split_by_values(tables, samples, SPLIT_SETTING)
    times = time_columns(tables, samples)
    for own, columns in zip(found, headers, strict=True):
        for column in set(times.values()).difference(columns.header):
            raise columns.missing(f"column {column!r}, which the other files have")
        own |= times | {key: column for key, column in split.items() if column in columns.header}
    return found


def read_link_rows(
    tables: Sequence[Table],
    wanted: Sequence[dict[str, str]],
    row_filter: RowFilter,
    dropped: dict[str, int],
) -> Iterator[tuple[Table, pl.DataFrame]]:
    """Each table's `wanted` columns, in the rows that count. All have a `split`, or none has."""
    times = TimeReader(tables, wanted[0]) if wanted[0].keys() & {"time", "day"} else None
    by_names = splits_in_names([table.file for table in tables])
    first_with_split: dict[bool, InputFile] = {}
    for table, own, by_name in zip(tables, wanted, by_names, strict=True):
        for batch in read_with_split(table, own, SPLIT_SETTING, by_name):
            batch = row_filter.apply(table, batch, own)
            if has_split := "split" in batch.columns:
                table.refuse(batch, pl.col("split").is_null(), "no split.", _DRAW_INSTEAD)
            first_with_split.setdefault(has_split, table.file)
            if len(first_with_split) > 1:
                raise first_with_split[False].error(
                    f"no split column, though {first_with_split[True]} has one. "
                    + table.columns().advice(_DRAW_INSTEAD)
                )
            if "label" in own:
                batch = linked_rows(table, batch, dropped)
            if times:
                batch = batch.with_columns(time=times.moments(table, batch))
            yield table, batch
    row_filter.require_rows()
