"""Write a graph's files. Their bytes depend on the graph alone, not on how it was batched."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from touchup_pipeline.graph.cooccurrence import WeightedEdges
from touchup_pipeline.graph.edges import BATCH_EDGES, EdgeSet
from touchup_pipeline.graph.format import FORMAT_KEY, FORMAT_VERSION, PLAIN_FORMAT
from touchup_pipeline.graph.interactions import LOG_KEY, Interactions, LogInfo
from touchup_pipeline.graph.splits import DrawnSplits
from touchup_pipeline.graph.stored import EDGE_SPLITS
from touchup_pipeline.runtime.progress import progress_bar

Columns = Mapping[str, NDArray[Any] | None]

_TYPES = {
    **dict.fromkeys(["src", "dst", "item"], pa.int32()),
    "group": pa.uint64(),
    "split": pa.dictionary(pa.uint8(), pa.string()),
    "weight": pa.float32(),
    "time": pa.timestamp("us"),
}
_NODE_COLUMNS = ["id", "text", "image", "label", "split", "cold", "image_digest"]
_SORTED_NUMBERS = dict.fromkeys(["src", "dst"], "DELTA_BINARY_PACKED")
_NODE_GROUP_ROWS = 1 << 13


def write_nodes(nodes: pl.DataFrame, path: Path) -> None:
    columns = [name for name in _NODE_COLUMNS if name in nodes.columns]
    schema = pa.schema([(name, pa.large_string()) for name in columns])
    with _writer(
        path,
        schema,
        PLAIN_FORMAT,
        use_dictionary=["label", "split", "cold"],
        write_statistics=False,
    ) as writer:
        for group in nodes.select(columns).iter_slices(_NODE_GROUP_ROWS):
            writer.write_table(group.to_arrow().cast(schema).combine_chunks())


def write_attributes(attributes: pl.DataFrame, path: Path) -> None:
    table = attributes.to_arrow().combine_chunks()
    with _writer(path, table.schema, PLAIN_FORMAT) as writer:
        writer.write_table(table)


def write_edges(edges: EdgeSet, drawn: DrawnSplits | None, path: Path) -> dict[str, int]:
    """With the drawn splits, or else the source's own. Returns the size of each."""
    schema = _schema(
        dict.fromkeys(["src", "dst", "split"], edges.packed) | {"weight": edges.weights}
    )
    sizes, start = np.zeros(len(EDGE_SPLITS), np.int64), 0
    with (
        _edge_writer(path, schema) as writer,
        progress_bar("writing", len(edges), "edges") as bar,
    ):
        for src, dst, own in edges.batches():
            codes = drawn.of_edges(src, dst) if drawn else own
            sizes += np.bincount(codes, minlength=len(EDGE_SPLITS))
            weights = None if edges.weights is None else edges.weights[start : start + len(src)]
            _write(writer, {"src": src, "dst": dst, "split": codes, "weight": weights})
            start += len(src)
            bar.update(len(src))
    return dict(zip(EDGE_SPLITS, sizes.tolist(), strict=True))


def write_derived_edges(by_split: Mapping[np.uint8, WeightedEdges], path: Path) -> dict[str, int]:
    """Returns the size of each split."""
    parts = [
        {
            "src": src,
            "dst": dst,
            "split": np.full(len(src), split),
            "weight": weights,
            "time": times,
        }
        for split, ((src, dst), weights, times) in by_split.items()
    ]
    with _edge_writer(path, _schema(parts[0])) as writer:
        for part in parts:
            _write(writer, part)
    sizes = {EDGE_SPLITS[split]: len(edges.weights) for split, edges in by_split.items()}
    return {name: sizes.get(name, 0) for name in EDGE_SPLITS}


def write_interactions(log: Interactions, info: LogInfo, path: Path) -> None:
    columns: Columns = {
        "group": log.groups,
        "item": log.items,
        "split": log.splits,
        "time": log.times,
        "weight": log.weights,
    }
    metadata = asdict(info)
    if not info.fees:  # an added key would change the fingerprint of every log, and retrain it
        del metadata["fees"]
    with _writer(path, _schema(columns), FORMAT_VERSION, use_dictionary=["split"]) as writer:
        writer.add_key_value_metadata({LOG_KEY: json.dumps(metadata)})
        _write(writer, columns)


def _schema(columns: Columns) -> "pa.Schema":
    return pa.schema([(name, _TYPES[name]) for name, rows in columns.items() if rows is not None])


def _write(writer: "pq.ParquetWriter", columns: Columns) -> None:
    present = {name: rows for name, rows in columns.items() if rows is not None}
    for start in range(0, len(present["split"]), BATCH_EDGES):
        batch: dict[str, Any] = {
            name: rows[start : start + BATCH_EDGES] for name, rows in present.items()
        }
        batch["split"] = pa.DictionaryArray.from_arrays(batch["split"], EDGE_SPLITS)
        writer.write_table(pa.table(batch, schema=writer.schema))


def _edge_writer(path: Path, schema: "pa.Schema") -> "AbstractContextManager[pq.ParquetWriter]":
    version = FORMAT_VERSION if "weight" in schema.names else PLAIN_FORMAT
    return _writer(path, schema, version, use_dictionary=["split"], column_encoding=_SORTED_NUMBERS)


@contextmanager
def _writer(
    path: Path, schema: "pa.Schema", version: int, **options: object
) -> "Iterator[pq.ParquetWriter]":
    # Without Arrow's own schema in the file, every reader sees plain strings.
    with pq.ParquetWriter(path, schema, store_schema=False, **options) as writer:
        writer.add_key_value_metadata({FORMAT_KEY: str(version)})
        yield writer
