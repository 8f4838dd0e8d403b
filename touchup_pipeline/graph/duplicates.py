"""Find the nodes that an encoder cannot tell apart."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from touchup_pipeline.graph.hashing import Hashes

_ROWS_PER_SLICE = 1 << 16


def content_hashes(nodes: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Equal where content differs only in case and spacing, and null where there is none."""
    content = pl.concat_str(columns, separator=" ", ignore_nulls=True)
    plain = content.str.to_lowercase().str.replace_all(r"\s{2,}|[^\S ]", " ").str.strip_chars()
    hashed = pl.when(plain != "").then(plain.hash())
    slices = nodes.select(columns).iter_slices(_ROWS_PER_SLICE)
    return pl.concat(rows.select(hashed).to_series() for rows in slices)


def shared_by_duplicates(hashes: Hashes, contents: pl.Series) -> Hashes:
    """Each node's hash becomes the lowest among those joined to it by equal content or hash."""
    table = pl.DataFrame({"own": hashes, "lowest": hashes, "content": contents})
    lowest = pl.col("lowest")
    by_content = (
        pl.when(pl.col("content").is_null()).then(lowest).otherwise(lowest.min().over("content"))
    )
    while True:
        joined = table.with_columns(by_content).with_columns(lowest.min().over("own"))
        if joined["lowest"].equals(table["lowest"]):
            return np.asarray(table["lowest"])
        table = joined
