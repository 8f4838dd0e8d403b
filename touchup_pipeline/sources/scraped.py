"""Gather scraped records into one frame, and read the links that each record lists."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from touchup_pipeline.sources.text import join_text, tidied

Batch = Mapping[str, Sequence[str | None]]

_FRAME_ROWS = 2048
_RECORDS_PER_LINK_BATCH = 1 << 15


def scraped_frame(batches: Iterable[Batch], text: Sequence[str]) -> pl.DataFrame:
    """The batches' columns, with those that `text` names tidied and joined into `text`.

    They come from `without_markup`. A column `stand_in` is used only where `title` is empty.
    """
    tidy, join = tidied(pl.col(*text)), join_text(*text)
    lost_title = pl.when(pl.col("title") == "").then("stand_in").alias("stand_in")

    def plan(batch: Batch) -> pl.LazyFrame:
        frame = pl.LazyFrame(batch, dict.fromkeys(batch, pl.String)).with_columns(tidy)
        if "stand_in" in text:
            frame = frame.with_columns(lost_title)
        return frame.with_columns(join).drop(text)

    # Polars finishes one batch, without the interpreter's lock, while Python decodes the next.
    with ThreadPoolExecutor(1) as finisher:
        plans = map(plan, _merged(batches))
        frames: list[pl.DataFrame] = list(finisher.map(lambda frame: frame.collect(), plans))
    return pl.concat(frames or [pl.DataFrame(schema={"id": pl.String, "text": pl.String})])


def _merged(batches: Iterable[Batch]) -> Iterator[Batch]:
    merged: dict[str, list[str | None]] = {}
    for batch in batches:
        for name, column in batch.items():
            merged.setdefault(name, []).extend(column)
        if len(merged["id"]) >= _FRAME_ROWS:
            yield merged
            merged = {}
    if merged:
        yield merged


def listed_links(records: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Pairs from the columns `id` and `links`, which holds ids divided by spaces.

    One string takes a fraction of the memory of a list, and is far quicker to hand to polars.
    """
    pairs = records.select(src="id", dst="links")
    return (
        batch.with_columns(pl.col("dst").str.split(" ")).explode("dst").filter(pl.col("dst") != "")
        for batch in pairs.iter_slices(_RECORDS_PER_LINK_BATCH)
    )
