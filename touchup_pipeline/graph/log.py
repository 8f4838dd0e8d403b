"""A source's log, and the order in which its rows are stored."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from touchup_pipeline.graph.hashing import Hashes, hash_pairs
from touchup_pipeline.graph.indexing import NODE_BITS, Nodes, pack, run_starts
from touchup_pipeline.graph.interactions import TRAIN, Codes, Interactions
from touchup_pipeline.graph.outliers import NO_TIME, find_inlier_range
from touchup_pipeline.graph.stored import EDGE_SPLITS

_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class Log:
    rows: Interactions
    """Sorted by group alone. Items may repeat, and a time may be `NO_TIME`."""
    window: int | None = None
    is_edge_table: bool = False


def log_of_groups(rows: pl.DataFrame, window: int | None) -> Log:
    """From the columns `group`, `item` and `is_order`, and any of `time` and `split`."""
    order = _argsort_runs(rows["group"].to_numpy())
    log = Interactions(
        rows["group"].to_numpy(), rows["item"].to_numpy(), _splits(rows), _times(rows)
    )[order]
    if log.times is not None and "split" not in rows.columns:
        _assign_order_times(log.times, log.group_starts, rows["is_order"].to_numpy()[order])
    return Log(log, window)


def _assign_order_times(
    times: NDArray[np.int64], group_starts: Nodes, is_order: NDArray[np.bool_]
) -> None:
    """Set each order's `times` to that of its last row, so that no split date divides it.

    An outlier time counts only if the order has no other.
    """
    if not is_order.any():
        return
    starts, sizes = group_starts[:-1], np.diff(group_starts)
    latest = np.maximum.reduceat(times, starts)
    _, end = find_inlier_range(latest[is_order[starts]])
    if latest.max() > end:
        latest_inlier = np.maximum.reduceat(np.where(times > end, NO_TIME, times), starts)
        latest = np.where(latest_inlier == NO_TIME, latest, latest_inlier)
    np.copyto(times, np.repeat(latest, sizes), where=is_order)


def _argsort_runs(keys: Hashes) -> NDArray[np.intp]:
    """An order's rows usually lie together, so sort the runs of equal keys, not the rows."""
    starts = run_starts(keys)
    by_key = np.argsort(keys[starts])
    sizes = np.diff(starts, append=len(keys))[by_key]
    order = np.repeat(starts[by_key] - np.cumsum(sizes) + sizes, sizes)
    order += np.arange(len(keys))
    return order


def log_of_edges(edges: pl.DataFrame, id_hashes: Hashes) -> Log:
    """From the columns `src`, `dst` and `time`, and any of `weight` and `split`.

    Rows of one pair and time are one edge, which does not train if any of them is held out.
    """
    ends = np.stack([edges["src"].to_numpy(), edges["dst"].to_numpy()], 1, dtype=np.int32)
    times = _times(edges)
    groups = hash_pairs(*id_hashes[ends.T])
    if times is not None:
        groups = hash_pairs(groups, times.view(np.uint64))
    weights = edges["weight"].to_numpy() if "weight" in edges.columns else None
    order, starts, weights = merge_repeats(groups, weights)
    twice = np.repeat(order[starts], 2)
    rows = Interactions(
        groups[twice],
        ends[order[starts]].ravel(),
        np.maximum.reduceat(_splits(edges)[order], starts).repeat(2),
        None if times is None else times[twice],
        None if weights is None else weights.repeat(2),
    )
    return Log(rows, window=1, is_edge_table=True)


def merge_repeats(
    keys: NDArray[np.uint64], weights: NDArray[np.float32] | None
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float32] | None]:
    """The order that sorts the keys, where in it each key starts, and each key's total weight."""
    # A sum of floats depends on their order, so the weights are sorted too.
    order = np.argsort(keys) if weights is None else np.lexsort((weights, keys))
    starts = run_starts(keys[order])
    if weights is None:
        return order, starts, None
    totals = np.add.reduceat(weights[order], starts, dtype=np.float64)
    return order, starts, totals.astype(np.float32)


def has_pair(log: Interactions, among: NDArray[np.bool_] | slice = slice(None)) -> bool:
    """Whether some group has two different items among those rows."""
    groups, items = log.groups[among], log.items[among]
    return bool(((groups[1:] == groups[:-1]) & (items[1:] != items[:-1])).any())


def in_stored_order(log: Interactions, id_hashes: Hashes) -> Interactions:
    """Each item once for each group and split, at its first time there.

    Items of equal time go in the order of a hash, which unlike an id says nothing about them.
    """
    ranks = np.argsort(np.argsort(id_hashes, kind="stable"))
    blocks = [_sorted_block(block, ranks) for block in _iterate_blocks(log)]
    columns = ([getattr(block, field.name) for block in blocks] for field in fields(log))
    return Interactions(*(None if parts[0] is None else np.concatenate(parts) for parts in columns))  # type: ignore[arg-type]


def get_latest_times(log: Interactions) -> NDArray[np.int64]:
    """Return the latest time of each distinct pair of a group and an item, in no fixed order."""
    parts = [np.empty(0, np.int64)]
    for block in _iterate_blocks(log):
        assert block.times is not None
        sizes = np.diff(block.group_starts)
        keys = pack(np.repeat(np.arange(len(sizes)), sizes), block.items)
        order, starts, _ = merge_repeats(keys.view(np.uint64), None)
        parts.append(np.maximum.reduceat(block.times[order], starts))
    return np.concatenate(parts)


def _iterate_blocks(log: Interactions) -> Iterator[Interactions]:
    """Yield slices of whole groups, with about `_BLOCK_ROWS` rows each."""
    starts = log.group_starts
    cuts = np.unique(starts[np.searchsorted(starts, np.arange(0, len(log), _BLOCK_ROWS))])
    return (log[start:end] for start, end in pairwise([*cuts, len(log)]) if end > start)


def _sorted_block(log: Interactions, ranks: NDArray[np.intp]) -> Interactions:
    sizes = np.diff(log.group_starts)
    runs = np.repeat(np.arange(len(sizes)) * len(EDGE_SPLITS), sizes) + log.splits
    order, starts, _ = merge_repeats((runs << NODE_BITS | ranks[log.items]).view(np.uint64), None)
    firsts = order[starts]
    if log.times is None:
        return log[firsts]
    times = np.minimum.reduceat(log.times[order], starts)
    return replace(log[firsts], times=times)[np.lexsort((times, runs[firsts]))]


def _splits(rows: pl.DataFrame) -> Codes:
    if "split" not in rows.columns:
        return np.full(len(rows), TRAIN)
    return rows["split"].cast(pl.Enum(EDGE_SPLITS)).to_physical().to_numpy()


def _times(rows: pl.DataFrame) -> NDArray[np.int64] | None:
    if "time" not in rows.columns or not rows["time"].count():
        return None
    return rows["time"].to_physical().fill_null(NO_TIME).to_numpy()
