"""What every reader returns: nodes and links as the source gives them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from touchup_pipeline.sources.inputs import ColumnUse

FILTERED = "rows_by_filter"
"""The key of `RawGraph.dropped` for what `source.where` leaves out."""


@dataclass(frozen=True)
class RawLog:
    rows: pl.DataFrame
    """`group`, a hash of the order or user; `is_order`; `item`; and any of `time` and `split`."""
    ids: pl.Series
    """The ids that `item` numbers."""


@dataclass(frozen=True)
class RawGraph:
    nodes: pl.DataFrame
    """Strings: `id`, `text`, and any of `image`, `label`, `split` and `group`.

    Ids may repeat. Nodes of one `group` share every drawn split.
    """
    links: Iterable[pl.DataFrame] | RawLog
    """Batches of `src` and `dst` ids with any `time` and `weight`, read once; or a log."""
    split_given: bool = False
    """Whether the links have a `split` of their own."""
    numbered: bool = False
    """Whether the source numbers its nodes: they keep their rows, and links hold row numbers."""
    handmade: bool = False
    """Whether the links may have been through a spreadsheet, which rewrites ids like `007`."""
    features: Iterable[NDArray[np.float32]] | None = None
    """The source's own feature vectors, in batches of rows."""
    attributes: pl.DataFrame | None = None
    """The nodes' other columns."""
    dropped: dict[str, int] = field(default_factory=dict)
    """How much the reader left out, by name. Complete once the links have been read."""
    no_edges_hint: str = ""
    """What the user can try when no link makes an edge."""
    columns: ColumnUse = field(default_factory=ColumnUse)
    """What the tables' columns were taken for. Complete once the links have been read."""


def fullest_records(records: pl.DataFrame, rows: pl.Expr | None = None) -> pl.DataFrame:
    """For each `id` the record with its commonest text, then with most text, then most values.

    `rows` says how many rows each record stands for, if not one.
    """
    count = pl.len() if rows is None else rows.sum()
    best_first = [
        pl.col("text").fill_null("") == "",
        -count.over("id", "text").cast(pl.Int64),
        -pl.col("text").str.len_bytes().cast(pl.Int64),
        pl.sum_horizontal(pl.all().is_null()),
        *([pl.col("split") == "train"] if "split" in records.columns else []),  # held out wins
        *records.columns,
    ]
    repeated = records["id"].is_duplicated()
    best = records.filter(repeated).sort(best_first).unique("id", keep="first")
    return pl.concat([records.filter(~repeated), best])
