"""Ingest a generated dump with the size and the layout of ogbn-products."""

import argparse
import io
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from isal import igzip

from benchmarks.ingest.measure import measure, touchup
from benchmarks.ingest.prose import Prose, asin

NODES, EDGES, FEATURES, CLASSES = 2_449_029, 61_859_140, 100, 47
SURPLUS_TEXTS = 11_377
_BATCH = 100_000


def generate(folder: Path, scale: float) -> None:
    nodes, edges = int(NODES * scale), int(EDGES * scale)
    rng = np.random.default_rng(0)
    train, valid, test = np.split(np.arange(nodes), [nodes * 8 // 100, nodes // 10])
    files = {
        "raw/edge": (_csv(_edges(rng, nodes, size)) for size in _sizes(edges)),
        "raw/node-feat": (
            _csv(rng.standard_normal((size, FEATURES), np.float32)) for size in _sizes(nodes)
        ),
        "raw/node-label": [_csv(rng.integers(CLASSES, size=nodes))],
        "raw/num-node-list": [b"%d\n" % nodes],
        "raw/num-edge-list": [b"%d\n" % edges],
        "split/sales_ranking/train": [_csv(train)],
        "split/sales_ranking/valid": [_csv(valid)],
        "split/sales_ranking/test": [_csv(test)],
        "mapping/nodeidx2asin": _mapping("node idx,asin", map(asin, range(nodes))),
        "mapping/labelidx2productcategory": _mapping(
            "label idx,product category", (f"Category {n}" for n in range(CLASSES))
        ),
    }
    _write_zip(folder / "products.zip", {f"products/{n}.csv.gz": f for n, f in files.items()})
    prose, order = Prose(0), rng.permutation(nodes + int(SURPLUS_TEXTS * scale))
    parts = zip(("trn", "tst"), np.split(order, [len(order) * 7 // 10]), strict=True)
    texts = {f"Amazon-3M.raw/{name}.json.gz": _texts(prose, part) for name, part in parts}
    _write_zip(folder / "Amazon-3M.raw.zip", texts)


def _sizes(total: int) -> list[int]:
    return [min(_BATCH, total - start) for start in range(0, total, _BATCH)]


def _edges(rng: np.random.Generator, nodes: int, size: int) -> np.ndarray:
    """In no order, with some ends far more popular than others."""
    return (rng.random((size, 2)) ** [1, 2] * nodes).astype(np.int32)


def _csv(values: np.ndarray) -> bytes:
    text = io.BytesIO()
    pl.DataFrame(values).write_csv(text, include_header=False)
    return text.getvalue()


def _mapping(header: str, values: Iterable[str]) -> list[bytes]:
    rows = (f"{number},{value}\n" for number, value in enumerate(values))
    return [f"{header}\n{''.join(rows)}".encode()]


def _texts(prose: Prose, numbers: np.ndarray) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    for batch in np.array_split(numbers, len(numbers) // _BATCH + 1):
        yield encoder.encode_lines(
            {
                "uid": asin(number),
                "title": prose.scraped(55, tags=0, entities=0.1) + "\n",
                "content": prose.scraped(700, tags=0.05, entities=0.25),
                "target_ind": list(range(number, number + 36)),
                "target_rel": [1.0] * 36,
            }
            for number in batch.tolist()
        )


def _write_zip(path: Path, members: dict[str, Iterable[bytes]]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, chunks in members.items():
            with (
                archive.open(name, "w", force_zip64=True) as member,
                igzip.open(member, "wb") as out,
            ):
                out.writelines(chunks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full size")
    parser.add_argument("--keep", type=Path, help="folder to keep the dump in between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "products.zip").exists():
            folder.mkdir(exist_ok=True)
            generate(folder, options.scale)
        run = measure(touchup, folder / "products.zip", Path(scratch) / "graph")
    print(run.result)
    print(f"{run.seconds:.1f} s, {run.peak_gb:.2f} GB at peak")


if __name__ == "__main__":
    main()
