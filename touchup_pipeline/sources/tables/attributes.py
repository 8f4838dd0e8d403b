"""Keep a node table's other columns, such as a price, to filter and to export."""

from collections.abc import Mapping, Sequence

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.inputs import ColumnUse
from touchup_pipeline.sources.tables.cells import MISSING, NEXT_ITEM, without_point
from touchup_pipeline.sources.tables.profile import profile_columns
from touchup_pipeline.sources.tables.table import PLACE, Table
from touchup_pipeline.sources.tables.usual_names import PANDAS_INDEX

MAX_COLUMNS = 100
NODE_ID = "\0id"
# A leading zero or many digits make a code, which would not survive as a number.
_INTEGER = r"^-?(0|[1-9]\d{0,14})(\.0)?$"
_DECIMAL = r"^-?(0|[1-9]\d{0,14})(\.\d+)?$|^-?\d\.\d+[eE][-+]?\d+$|^-?\de-\d+$"


def read_attributes(tables: Sequence[Table], use: ColumnUse) -> pl.DataFrame | None:
    """A row for each `NODE_ID`. `use` says what the nodes' own columns are, and notes these."""
    names = _other_columns(tables, use)
    batches = []
    for table in tables if names else ():
        wanted = {f"column{n}": c for n, c in enumerate(names) if c in use.headers[table.file]}
        batches += _read(table, use.meanings[table.file]["id"][0], wanted)
    rows = pl.concat(batches, how="diagonal") if batches else pl.DataFrame()
    kept = {key: name for n, name in enumerate(names) if (key := f"column{n}") in rows.columns}
    kept = {key: name for key, name in kept.items() if rows[key].count()}
    if not kept:
        return None
    use.attributes = list(kept.values())
    rows = rows.drop_nulls(NODE_ID)
    rows = rows.select(without_point(rows[NODE_ID]), *kept)
    if rows[NODE_ID].is_duplicated().any():
        fullest_first = [pl.sum_horizontal(pl.all().is_null()), *kept]
        rows = rows.sort(fullest_first).unique(NODE_ID, keep="first")
    return pl.DataFrame({NODE_ID: rows[NODE_ID]} | {c: _typed(rows[k]) for k, c in kept.items()})


def in_node_order(attributes: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    nodes = ids.to_frame(NODE_ID)
    return nodes.join(attributes, NODE_ID, how="left", maintain_order="left").drop(NODE_ID)


def _other_columns(tables: Sequence[Table], use: ColumnUse) -> list[str]:
    """A text column whose values repeat, such as a brand, is kept too."""
    meanings = use.meanings[tables[0].file]
    stored = {*meanings["id"], *meanings.get("image", ()), *PANDAS_INDEX, ""}
    stored |= {c for key in ("label", "split") for c in meanings.get(key, ()) if c.lower() == key}
    texts = meanings.get("text", [])
    if len(texts) > 1:
        repeating = {c for c, p in profile_columns(tables).items() if not p.is_mostly_distinct}
        texts = [text for text in texts if text not in repeating]
    headers = dict.fromkeys(name for table in tables for name in use.headers[table.file])
    return [name for name in headers if name not in stored and name not in texts][:MAX_COLUMNS]


def _read(table: Table, id_column: str, wanted: Mapping[str, str]) -> list[pl.DataFrame]:
    """Columns that cannot be read, such as vectors, are left out."""

    def batches(columns: Mapping[str, str]) -> list[pl.DataFrame]:
        return [batch.drop(PLACE) for batch in table.read({NODE_ID: id_column, **columns})]

    def readable(keys: list[str]) -> list[str]:
        try:
            batches({key: wanted[key] for key in keys})
        except SourceError:
            return readable(keys[::2]) + readable(keys[1::2]) if len(keys) > 1 else []
        return keys

    try:
        return batches(wanted)
    except SourceError:
        return batches({key: wanted[key] for key in readable(list(wanted))})


def _typed(cells: pl.Series) -> pl.Series:
    """Booleans, integers, floats or lists where every cell is one, and otherwise text."""
    lower = cells.str.to_lowercase()
    values = lower.set(lower.is_in(MISSING).fill_null(False), None)
    if cells.str.contains(NEXT_ITEM, literal=True).any():
        return cells.str.split(NEXT_ITEM)
    if not values.count():
        return cells
    if values.is_in(["true", "false"]).all():
        return values == "true"
    if values.str.contains(_INTEGER).all():
        return values.cast(pl.Float64).cast(pl.Int64)
    return values.cast(pl.Float64) if values.str.contains(_DECIMAL).all() else cells
