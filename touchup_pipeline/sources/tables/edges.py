"""Read edge tables."""

from collections.abc import Iterator, Sequence

import polars as pl

from touchup_pipeline.sources.inputs import ColumnUse
from touchup_pipeline.sources.tables.cells import as_items, as_known_ids, may_hold_lists
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.delimited import DelimitedTable
from touchup_pipeline.sources.tables.filters import RowFilter
from touchup_pipeline.sources.tables.link_rows import optional_columns, read_link_rows
from touchup_pipeline.sources.tables.suggestions import suggest_link_columns
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.usual_names import NEIGHBOR_LISTS

_MAX_WEIGHT = 1e20  # so that sums fit a float32
_UNWEIGHTED = {"To do without weights": {"weight_column": ""}}


def read_edges(
    tables: Sequence[Table],
    ids: pl.Series,
    dropped: dict[str, int],
    use: ColumnUse,
    ends: dict[str, str] | None = None,
) -> Iterator[pl.DataFrame]:
    """`ends` gives the columns `src` and `dst`, where their names do not."""
    headers = [table.all_columns() for table in tables]
    # In a node table with lists of neighbors, the other columns are about the nodes.
    lists_neighbors = tables[0].file in use.headers
    row_filter = RowFilter(tables, dropped)
    wanted = [
        (ends or _require_ends(table, columns, ids, lists_neighbors)) | row_filter.wanted(table)
        for table, columns in zip(tables, headers, strict=True)
    ]
    if tables[0].settings.weight_column or not lists_neighbors:
        wanted = _with_weights(headers, wanted)
    others = optional_columns(tables, headers, wanted, None if lists_neighbors else lambda _: True)
    for table, columns, own, more in zip(tables, headers, wanted, others, strict=True):
        own |= more
        use.note(table.file, columns.header, own)
    for table, batch in read_link_rows(tables, wanted, row_filter, dropped):
        if "weight" in batch.columns:
            batch = _weighted(table, batch, dropped)
        batch = _pairs(table, batch, ids, lists_neighbors, dropped)
        known = (as_known_ids(batch[end], ids) for end in ("src", "dst"))
        yield batch.select(*known, *(c for c in ("split", "time", "weight") if c in batch.columns))


def find_ends(table: Table, columns: Columns, is_node_table: bool) -> dict[str, str]:
    """Return the columns `src` and `dst`, which in a catalog may be its SKU and its cross-sells."""
    ends = columns.ends()
    if ends or not is_node_table or not columns.named("sku"):
        return ends
    lists = [c for name in NEIGHBOR_LISTS for c in columns.named(name) if c in table.sample]
    return {"src": columns.named("sku")[0], "dst": lists[0]} if lists else {}


def _require_ends(
    table: Table, columns: Columns, ids: pl.Series, is_node_table: bool
) -> dict[str, str]:
    if not (ends := find_ends(table, columns, is_node_table)):
        raise columns.refusal(
            f"no {'dst' if columns.present('src_column') else 'src'} column. An edge table names "
            "two nodes (source.src_column and source.dst_column), and a log a user and an item "
            "(source.user_column and source.item_column).",
            suggest_link_columns([table], ids, is_node_table),
        )
    return ends


def _with_weights(headers: Sequence[Columns], wanted: list[dict[str, str]]) -> list[dict[str, str]]:
    found = [columns.optional("weight_column") for columns in headers]
    if any(found) and not all(found):
        raise headers[found.index(None)].refusal(
            "no weight column, though other files of the edges have one.", _UNWEIGHTED
        )
    return [own | {"weight": c} if c else own for own, c in zip(wanted, found, strict=True)]


def _weighted(table: Table, batch: pl.DataFrame, dropped: dict[str, int]) -> pl.DataFrame:
    """With the weights as numbers. A pair of weight 0 is no edge."""
    weight = pl.col("weight").cast(pl.Float32, strict=False)
    table.refuse(
        batch,
        ~weight.is_between(0, _MAX_WEIGHT).fill_null(False),
        f"the weight {{weight}} is not a number from 0 to {_MAX_WEIGHT:g}. Mend it, or leave such "
        "rows out with source.where.",
        _UNWEIGHTED,
    )
    kept = batch.with_columns(weight).filter(pl.col("weight") > 0)
    dropped["edges_of_weight_0"] = dropped.get("edges_of_weight_0", 0) + len(batch) - len(kept)
    return kept


def _pairs(
    table: Table,
    batch: pl.DataFrame,
    ids: pl.Series,
    lists_neighbors: bool,
    dropped: dict[str, int],
) -> pl.DataFrame:
    """A row for each neighbor in a list."""
    no_src, no_dst = pl.col("src").is_null(), pl.col("dst").is_null()
    listed = [end for end in ("src", "dst") if lists_neighbors or may_hold_lists(batch[end])]
    # An empty list in parquet or JSON reads as an empty cell.
    may_be_empty = listed or not isinstance(table, DelimitedTable)
    lacks_an_end = no_src & pl.lit("src" not in listed) | no_dst & pl.lit(not may_be_empty)
    table.refuse(batch, lacks_an_end, "the edge from {src} to {dst} lacks an end")
    for end in listed:
        lists = as_items(batch[end], ids, split_plain_text=lists_neighbors)
        batch = batch.with_columns(lists).explode(end, empty_as_null=True)
    pairs = batch.remove(no_src | no_dst)
    if empty := len(batch) - len(pairs):
        dropped["rows_without_neighbors"] = dropped.get("rows_without_neighbors", 0) + empty
    return pairs
