"""Look at what a column holds, where its name does not settle what it means."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from touchup_pipeline.sources.tables.cells import MISSING
from touchup_pipeline.sources.tables.table import Table

_MAX_SHARDS_SAMPLED = 8


def sample_rows(tables: Sequence[Table]) -> dict[str, pl.DataFrame]:
    """Each column's `Table.sample`, from the first shard in which it has values."""
    rows: dict[str, pl.DataFrame] = {}
    for table in tables[:_MAX_SHARDS_SAMPLED]:
        if not rows.keys() >= set(filter(None, table.columns().header)):
            rows |= {name: sampled for name, sampled in table.sample.items() if name not in rows}
    return rows


def sample(tables: Sequence[Table], columns: Sequence[str]) -> dict[str, pl.Series]:
    """The first filled cells of those columns that hold text or numbers."""
    rows = sample_rows(tables) if columns else {}
    return {column: rows[column]["value"] for column in columns if column in rows}


def all_cells(tables: Sequence[Table], column: str) -> Iterator[pl.Series]:
    """Batches of a column's filled cells, from every table that has it."""
    for table in tables:
        if column in table.file.partitions:
            yield _filled(pl.Series([table.file.partitions[column]]))
        elif column in table.columns().header:
            yield from (_filled(batch["cell"]) for batch in table.read({"cell": column}))


def few_valued(
    tables: Sequence[Table], samples: dict[str, pl.Series], fits: Callable[[set[str]], bool]
) -> dict[str, set[str]]:
    """The columns whose values, in lower case, satisfy `fits` down to the last row.

    A table is often sorted by just such a column, so that its first rows show only one value.
    """
    found = {}
    for column, cells in samples.items():
        values = set(cells.str.to_lowercase())
        batches = all_cells(tables, column)
        while fits(values) and (batch := next(batches, None)) is not None:
            values.update(batch.unique().str.to_lowercase())
        if fits(values):
            found[column] = values
    return found


def share(matches: pl.Series) -> float:
    return int(matches.sum()) / max(len(matches), 1)


def are_numbers(cells: pl.Series) -> bool:
    return not cells.cast(pl.Float64, strict=False).has_nulls()


def _filled(cells: pl.Series) -> pl.Series:
    return cells.filter(~cells.str.to_lowercase().is_in([*MISSING, ""]))
