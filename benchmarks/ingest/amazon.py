"""Ingest generated Amazon metadata with touchup and with a plain script, and compare them."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

import polars as pl
from isal import igzip
from polars.testing import assert_frame_equal

from benchmarks.ingest import peer
from benchmarks.ingest.measure import measure, touchup
from benchmarks.ingest.prose import Prose, asin

_PEERS = {2018: peer.with_json, 2014: peer.with_literal_eval}


def generate(path: Path, edition: int, products: int) -> None:
    prose = Prose(0)
    with igzip.open(path, "wt", encoding="utf-8") as file:
        for number in range(products):
            record = _record_2018(prose, number, products)
            line = json.dumps(record) if edition == 2018 else ascii(_as_2014(record))
            file.write(f"{line}\n" * (2 if number % 20 == 0 else 1))


def _record_2018(prose: Prose, number: int, products: int) -> dict:
    draw = prose.random

    def links() -> list[str]:
        # Half of the products have a list, and half of its items are in another category's file.
        return [
            asin(draw.randrange(2 * products)) for _ in range(draw.choice([0, draw.randint(1, 60)]))
        ]

    images = [
        f"https://images.example/I/{draw.getrandbits(64):x}" for _ in range(draw.randrange(5))
    ]
    return {
        "category": ["Office", f"Aisle &amp; {number % 12}", f"Shelf {number % 300}"],
        "tech1": "",
        "description": [prose.scraped(350, 0.15, 0.1) for _ in range(draw.randrange(4))],
        "fit": "",
        "title": prose.scraped(65, tags=0.01, entities=0.1),
        "also_buy": links(),
        "tech2": "",
        "brand": prose.plain(12),
        "feature": [prose.scraped(70, 0, 0.03) for _ in range(draw.randrange(6))],
        "rank": f"{number:,} in Office (",
        "also_view": links(),
        "details": {"Shipping Weight:": "1.2 pounds", "ASIN: ": asin(number)},
        "main_cat": "Office",
        "similar_item": "",
        "date": "May 4, 2016",
        "price": "$7.50",
        "asin": asin(number),
        "imageURL": [f"{image}._SS40_.jpg" for image in images],
        "imageURLHighRes": [f"{image}.jpg" for image in images],
    }


def _as_2014(record: dict) -> dict:
    related = {"also_bought": record["also_buy"], "also_viewed": record["also_view"]}
    fields = {
        **{name: record[name] for name in ("asin", "title", "brand")},
        "description": " ".join(record["description"]),
        "price": 7.5,
        "imUrl": next(iter(record["imageURL"]), None),
        "related": {kind: asins for kind, asins in related.items() if asins},
        "salesRank": {"Office": 1200},
        "categories": [record["category"]],
    }
    return {name: value for name, value in fields.items() if value}


def compare(dump: Path, edition: int, repeats: int, scratch: Path) -> None:
    ours, theirs = scratch / "touchup", scratch / "peer"
    runs = [
        (measure(touchup, dump, ours), measure(_PEERS[edition], dump, theirs))
        for _ in range(repeats)
    ]
    for name in ("nodes.parquet", "edges.parquet"):
        assert_frame_equal(*(pl.read_parquet(f / name).cast(pl.String) for f in (ours, theirs)))
    seconds = [median(run.seconds for run in side) for side in zip(*runs, strict=True)]
    for name, time, run in zip(("touchup", "script"), seconds, runs[0], strict=True):
        print(f"{edition} {name:8} {time:6.2f} s {run.peak_gb:5.2f} GB")
    print(f"{edition} the same graph, {seconds[1] / seconds[0]:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edition", type=int, choices=_PEERS)
    parser.add_argument("--products", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dump", type=Path, help="file to read; generated if it is not there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        dump = options.dump or Path(scratch) / "meta.json.gz"
        if not dump.exists():
            generate(dump, options.edition, options.products)
        compare(dump, options.edition, options.repeats, Path(scratch))


if __name__ == "__main__":
    main()
