"""Label products by the first level of their categories that varies."""

import polars as pl

from touchup_pipeline.sources.text import clean_text

_LEVELS = 4
_NEXT_LEVEL, _NEXT_PATH = "\x1f", "\x1e"
# A category's file holds a few strays from other trees, which do not make its root a label.
_MAX_COMMONEST_SHARE = 0.95


def pack_paths(paths: list[list[str]]) -> str:
    return _NEXT_PATH.join(map(_NEXT_LEVEL.join, paths))


def category_labels(products: pl.DataFrame) -> pl.Series:
    """A label or null for each row of `paths`, as `pack_paths` writes them, and `department`."""
    paths = (
        products.group_by("paths")
        .len()
        .with_columns(path=pl.col("paths").str.split(_NEXT_PATH))
        .explode("path")
    )
    level = pl.col("path").str.split(_NEXT_LEVEL).list
    paths = paths.with_columns(
        _names(paths.select(level.get(n, null_on_oob=True)).to_series()).alias(f"level{n}")
        for n in range(_LEVELS)
    )
    # Of a product's several paths, take the first in the tree that most products are in.
    root_size = pl.when(pl.col("level0").is_not_null()).then(pl.sum("len").over("level0"))
    paths = paths.sort(root_size, descending=True, nulls_last=True, maintain_order=True)
    chosen = paths.unique("paths", keep="first").drop("len", "path")
    levels = products.select("paths").join(chosen, on="paths", how="left", maintain_order="left")
    for labels in (*levels.drop("paths").iter_columns(), _names(products["department"])):
        counts = labels.drop_nulls().unique_counts().to_numpy()
        if len(counts) > 1 and counts.max() <= _MAX_COMMONEST_SHARE * counts.sum():
            return labels
    return pl.Series(dtype=pl.String).extend_constant(None, len(products))


def _names(scraped: pl.Series) -> pl.Series:
    distinct = scraped.drop_nulls().unique()
    return scraped.replace(distinct, clean_text(distinct)).replace("", None)
