"""Reduce a source's links to undirected edges between rows, each once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from touchup_pipeline.graph.ids import IdIndex
from touchup_pipeline.graph.indexing import Nodes, pack_undirected, unpack
from touchup_pipeline.graph.interactions import Codes
from touchup_pipeline.graph.log import merge_repeats
from touchup_pipeline.graph.stored import EDGE_SPLITS

# An edge is one integer, so that a sort in place orders the edges and brings repeats together.
_SPLIT_BITS = 2
BATCH_EDGES = 1 << 20
_ENOUGH_EXAMPLES = 10_000


@dataclass(frozen=True)
class EdgeSet:
    packed: NDArray[np.uint64]
    """Sorted; from the high bits down: the smaller row, the larger row, the source's split."""
    dropped: dict[str, int]
    unknown_ids: pl.Series
    """Some of the ids that links name and no node has."""
    weights: NDArray[np.float32] | None = None
    timed: pl.DataFrame | None = None
    """Where the links have times, all of them with their repeats, between rows."""

    def __len__(self) -> int:
        return len(self.packed)

    def batches(self) -> Iterator[tuple[Nodes, Nodes, Codes]]:
        for start in range(0, len(self), BATCH_EDGES):
            packed = self.packed[start : start + BATCH_EDGES]
            src, dst = unpack((packed >> _SPLIT_BITS).view(np.int64))
            yield src, dst, (packed & (2**_SPLIT_BITS - 1)).astype(np.uint8)


def collect_edges(batches: Iterable[pl.DataFrame], ids: pl.Series | None) -> EdgeSet:
    """Without `ids`, the batches already hold row numbers."""
    index = None if ids is None else IdIndex(ids)
    parts = [np.empty(0, np.uint64)]
    weights: list[NDArray[np.float32]] = []
    timed: list[pl.DataFrame] = []
    links = unknown = 0
    examples = [pl.Series(dtype=pl.String)]
    for batch in batches:
        rows = batch.with_columns(map(index.rows, batch.select("src", "dst"))) if index else batch
        for end in ("src", "dst"):
            if unknown < _ENOUGH_EXAMPLES and rows[end].has_nulls():
                strays = batch[end].filter(rows[end].is_null()).head(_ENOUGH_EXAMPLES)
                examples.append(pl.Series(strays.to_list()))  # a copy lets the batch go
        rows = rows.drop_nulls(["src", "dst"])
        links, unknown = links + len(batch), unknown + len(batch) - len(rows)
        rows = rows.filter(pl.col("src") != pl.col("dst"))
        parts.append(_pack(rows))
        if "time" in rows.columns:
            timed.append(rows)
        elif "weight" in rows.columns:
            weights.append(rows["weight"].to_numpy())
    packed = np.concatenate(parts)
    del parts
    totals = (
        merge_repeats(packed >> np.uint64(_SPLIT_BITS), np.concatenate(weights))[2]
        if weights
        else None
    )
    distinct = _distinct(packed)
    dropped = {
        "links_to_unknown_ids": unknown,
        "self_loops": links - unknown - len(packed),
        "repeated_edges": len(packed) - len(distinct),
    }
    return EdgeSet(
        distinct, dropped, pl.concat(examples), totals, pl.concat(timed) if timed else None
    )


def _pack(rows: pl.DataFrame) -> NDArray[np.uint64]:
    keys = pack_undirected(rows["src"].to_numpy(), rows["dst"].to_numpy())
    packed: NDArray[np.uint64] = (keys << _SPLIT_BITS).view(np.uint64)
    if "split" in rows.columns:
        packed |= rows["split"].cast(pl.Enum(EDGE_SPLITS)).to_physical().to_numpy()
    return packed


def _distinct(packed: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The last of each pair's repeats, so a pair that is held out anywhere never trains."""
    packed.sort()
    is_last = np.ones(len(packed), bool)
    is_last[:-1] = (packed[:-1] ^ packed[1:]) >= 2**_SPLIT_BITS
    return packed[is_last]
