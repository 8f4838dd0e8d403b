"""Tables with a parent's values on one row only, such as an order's status on its first line."""

from collections.abc import Collection, Sequence

import polars as pl

from touchup_pipeline.sources.tables.exports import CELL, DerivedColumn
from touchup_pipeline.sources.tables.profile import ColumnProfile, profile_columns
from touchup_pipeline.sources.tables.table import PLACE, Table


def find_parent_columns(table: Table, key: ColumnProfile) -> list[str]:
    """Return the columns with at most one value for each `key`, if one has exactly one."""
    children = key.rows.filter(pl.col("value").is_duplicated())
    parent_count = children["value"].n_unique()
    filled_counts = {}
    for name, profile in profile_columns([table]).items():
        parents = children.join(profile.rows, PLACE, how="semi")["value"]
        if parents.is_unique().all():
            filled_counts[name] = len(parents)
    has_layout = parent_count and max(filled_counts.values(), default=0) >= 0.9 * parent_count
    if not has_layout:
        return []
    # A column such as `Cancelled at` may have no value within the sample.
    return [*filled_counts, *(name for name in table.header() if name not in table.sample)]


def inherit_parent_values(tables: Sequence[Table], key: str, columns: Collection[str]) -> None:
    """Make `Table.read` fill the empty cells of `columns` from the rows with the same `key`."""
    for table in tables:
        header = table.header()
        keys = {f"column{n}": name for n, name in enumerate(columns) if name in header}
        if not keys or key not in header:
            continue
        first_values = pl.all().drop_nulls().first()
        batches = [
            batch.drop(PLACE).group_by("key").agg(first_values)
            for batch in table.read({"key": key, **keys})
        ]
        if not batches:
            continue
        parents = pl.concat(batches).drop_nulls("key").group_by("key").agg(first_values)
        for column_key, name in keys.items():
            inherited = pl.col("key").replace_strict(
                parents["key"], parents[column_key], default=None
            )
            table.derived_columns[name] = DerivedColumn(pl.coalesce(CELL, inherited), {"key": key})
