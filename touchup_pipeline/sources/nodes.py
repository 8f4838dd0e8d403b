"""Put nodes in an order, one for each id, that does not depend on how the source listed them."""

import polars as pl

from touchup_pipeline.graph.stored import PLACEHOLDER
from touchup_pipeline.sources.raw import fullest_records


def with_all_columns(nodes: pl.DataFrame) -> pl.DataFrame:
    optional = (
        pl.col(name) if name in nodes.columns else pl.lit(None, pl.String).alias(name)
        for name in ("image", "label", "split", "group")
    )
    return nodes.select("id", pl.col("text").fill_null(""), *optional)


def without_placeholders(nodes: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The nodes, and a list of those whose image was Goodreads' or Amazon's stand-in for none."""
    stands_in = pl.col("image").str.contains(r"^https?://.*/(nophoto/|no-im(g|age))")
    listed = nodes.filter(stands_in).select("id", "image", problem=pl.lit(PLACEHOLDER))
    return nodes.with_columns(image=pl.when(~stands_in).then("image")), listed


def canonical_nodes(nodes: pl.DataFrame) -> pl.DataFrame:
    """Whole numbers come first, in numeric order, then the other ids as text."""
    number = pl.col("id").cast(pl.Int128, strict=False)
    return fullest_records(nodes).sort(number, "id", nulls_last=True)
