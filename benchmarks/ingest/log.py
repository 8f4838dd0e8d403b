"""Ingest a generated order log of 50 million rows and 500,000 items."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.ingest.measure import measure, touchup

ROWS, ITEMS = 50_000_000, 500_000
MEAN_BASKET = 10
LARGE_BASKETS = (100_000, 1_000)
_BATCH_ROWS = 1_000_000
_START, _SPAN = np.datetime64("2022-01-01", "s"), 2 * 365 * 86_400


def generate(folder: Path, scale: float) -> None:
    """Popularity follows Zipf's law, so the best seller has 5% of the rows."""
    rows, items = int(ROWS * scale), int(ITEMS * scale)
    rng = np.random.default_rng(0)
    ids = pl.Series([f"P{number:07}" for number in rng.permutation(items)])
    pl.DataFrame({"item_id": ids, "title": "Product " + ids}).write_csv(folder / "nodes.csv")
    with (folder / "orders.csv").open("wb") as file:
        for start in range(0, rows, _BATCH_ROWS):
            size = min(_BATCH_ROWS, rows - start)
            is_first = rng.random(size) < 1 / MEAN_BASKET
            bought = (items ** rng.random(size)).astype(np.int64) - 1
            if not start:
                sizes = [min(large, items) for large in LARGE_BASKETS]
                within = np.concatenate([np.arange(large) for large in sizes])
                bought[: len(within)] = within
                is_first[: len(within) + 1] = [*(within == 0), True]
            orders = start + np.maximum.accumulate(np.arange(size) * is_first)
            times = (_START + (orders * _SPAN // rows).astype("m8[s]")).astype("datetime64[ms]")
            batch = pl.DataFrame({"order_id": orders, "item_id": ids[bought], "timestamp": times})
            batch.write_csv(file, include_header=not start, datetime_format="%Y-%m-%d %H:%M:%S")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full size")
    parser.add_argument("--keep", type=Path, help="folder to keep the log in between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch) / "log"
        if not (folder / "orders.csv").exists():
            folder.mkdir(exist_ok=True)
            generate(folder, options.scale)
        run = measure(touchup, folder, Path(scratch) / "graph")
    print(run.result)
    print(f"{run.seconds:.1f} s, {run.cpu_seconds:.1f} s of CPU, {run.peak_gb:.2f} GB at peak")


if __name__ == "__main__":
    main()
