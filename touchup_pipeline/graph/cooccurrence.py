"""Count how often items share a group, in time and memory that are linear in the rows."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.graph.indexing import (
    Edges,
    Nodes,
    pack_undirected,
    ragged_range,
    run_starts,
    unpack,
)
from touchup_pipeline.graph.interactions import Interactions
from touchup_pipeline.graph.outliers import find_time_outliers

MAX_WINDOW = 50
PAIRS_PER_ROW, MIN_AFFORDABLE_PAIRS = 16, 100_000_000
"""The default window narrows until a log has no more ordered pairs than these allow."""
HALF_LIVES_PER_SPAN = 4
MAX_END_EXTENSION = 0.05
"""A log's span ends at most this fraction of its length after the 99th percentile of its times."""
PAIRS_PER_BLOCK = 1 << 18
MAX_THREADS = 4


class WeightedEdges(NamedTuple):
    edges: Edges
    weights: NDArray[np.float32]
    times: NDArray[np.int64] | None
    """The time of the latest row that counted toward each pair."""


def default_window(log: Interactions) -> int:
    """The widest window, up to `MAX_WINDOW`, whose pairs are affordable."""
    sizes, groups = np.unique(np.diff(log.group_starts), return_counts=True)
    affordable = max(PAIRS_PER_ROW * len(log), MIN_AFFORDABLE_PAIRS)
    for window in range(MAX_WINDOW, 1, -1):
        reach = np.minimum(window, sizes - 1)
        if groups @ (reach * (2 * sizes - reach - 1)) <= affordable:
            return window
    return 1


def recency(log: Interactions) -> NDArray[np.float32]:
    """A weight for each row that halves `HALF_LIVES_PER_SPAN` times over the span of the log."""
    if log.times is None or not len(log):
        return np.ones(len(log), np.float32)
    sample = log.times[:: 1 + len(log) // 2**20]
    start, end = np.quantile(sample[~find_time_outliers(sample)], [0.02, 0.99])
    latest = log.times[log.times <= end + MAX_END_EXTENSION * (end - start)].max()
    span = max(latest - start, 1)
    age = (latest - log.times).astype(np.float32) / np.float32(span)
    return np.asarray(0.5 ** (HALF_LIVES_PER_SPAN * age.clip(0, 2)), np.float32)


class Cooccurrence:
    """Each row is paired with the rows of its group that lie within `window` places of it.

    A row shares its weight out among its partners, so a large basket says little about any pair.

    Args:
        log: The interactions.
        num_nodes: The number of items.
        window: How many rows on each side of a row are its partners.
        weights: Each row's weight, times the log's own. A row of weight 0 is only a partner.
        shared: If false, each partner gets the row's whole weight, which gives plain counts.
    """

    def __init__(
        self,
        log: Interactions,
        num_nodes: int,
        window: int,
        weights: NDArray[np.float32] | None = None,
        shared: bool = True,
    ) -> None:
        self.log, self.num_nodes = log, num_nodes
        rows, (first, end) = np.arange(len(log), dtype=np.int32), log.group_bounds()
        self._first = np.maximum(first, rows - window, out=first)
        self._sizes = (np.minimum(end, rows + (window + 1), out=end) - first).astype(np.uint8)
        self._shares = np.float32(1) / np.maximum(shared * (self._sizes - 1), 1)
        for factor in (weights, log.weights):
            self._shares *= 1 if factor is None else factor
        by_item = (log.items.astype(np.int64) << 32 | rows)[self._shares > 0]
        by_item.sort()
        self._rows_by_item = by_item.astype(np.int32)  # the low half
        self._starts = np.searchsorted(by_item, np.arange(num_nodes + 1) << 32)
        self.totals = np.bincount(log.items, self._shares * (self._sizes - 1), num_nodes)
        """Each item's weight with all its partners together."""

    def pairs(self, items: Nodes) -> WeightedEdges:
        """All partners of some items. Row 0 of the sorted edges holds positions in `items`."""
        owners, offsets = ragged_range(self._starts[items + 1] - self._starts[items])
        rows = self._rows_by_item[self._starts[items][owners] + offsets]
        if len(items) == 1 and self._sizes[rows].sum() > max(PAIRS_PER_BLOCK, self.num_nodes):
            return self._pairs_of_popular(items[0], rows)
        times = None if self.log.times is None else self.log.times[rows]
        if times is not None:
            order = np.argsort(times, kind="stable")
            owners, rows, times = owners[order], rows[order], times[order]
        visits, partners = self._partners(rows)
        # One sort brings each pair's visits together, in order of time.
        visit_bits = len(rows).bit_length()
        keys = (owners * self.num_nodes)[visits] + partners << visit_bits | visits
        keys.sort()
        pairs, visits = keys >> visit_bits, keys & (1 << visit_bits) - 1
        firsts = run_starts(pairs)
        lasts = np.append(firsts, len(pairs))[1:] - 1
        totals = np.add.reduceat(self._shares[rows].astype(np.float64)[visits], firsts)
        edges = np.stack(np.divmod(pairs[lasts], self.num_nodes))
        others = items[edges[0]] != edges[1]
        return WeightedEdges(
            edges[:, others],
            totals.astype(np.float32)[others],
            None if times is None else times[visits[lasts[others]]],
        )

    def _partners(self, rows: NDArray[np.int32]) -> tuple[Nodes, NDArray[np.int32]]:
        """For each item in each row's window: the row's position, and the item."""
        visits, offsets = ragged_range(self._sizes[rows].astype(np.int64))
        return visits, self.log.items[self._first[rows][visits] + offsets]

    def _pairs_of_popular(self, item: int, rows: NDArray[np.int32]) -> WeightedEdges:
        """Add up in an array over all items, so that memory does not grow with the item's rows."""
        totals, latest = np.zeros(self.num_nodes), np.full(self.num_nodes, np.iinfo(np.int64).min)
        for some in np.array_split(rows, self._sizes[rows].sum() // PAIRS_PER_BLOCK):
            visits, partners = self._partners(some)
            np.add.at(totals, partners, self._shares[some].astype(np.float64)[visits])
            if self.log.times is not None:
                np.maximum.at(latest, partners, self.log.times[some][visits])
        totals[item] = 0
        others = np.flatnonzero(totals)
        return WeightedEdges(
            np.stack([np.zeros_like(others), others]),
            totals[others].astype(np.float32),
            None if self.log.times is None else latest[others],
        )

    def blocks(self, items: Nodes) -> list[Nodes]:
        """The items in runs whose pairs fit the processor's cache. A popular one is alone."""
        work = np.bincount(self.log.items, self._sizes, self.num_nodes)[items]
        is_last = np.diff(np.cumsum(work) // PAIRS_PER_BLOCK) > 0
        cuts = np.flatnonzero(is_last | (work[:-1] > PAIRS_PER_BLOCK)) + 1
        return np.split(items, cuts) if len(items) else []

    def strongest_pairs(self, count: int | None, items: Nodes | None = None) -> WeightedEdges:
        """The undirected edges from each item to its `count` strongest partners, or to all."""
        items = np.flatnonzero(self.totals) if items is None else items
        blocks = self.blocks(items) or [items]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as threads:
            parts = list(threads.map(lambda block: self._strongest(block, count), blocks))
        keys = np.concatenate([pack_undirected(*part.edges) for part in parts])
        order = np.argsort(keys, kind="stable")
        firsts = run_starts(keys[order])
        weights = np.concatenate([part.weights for part in parts])[order]
        times = None
        if self.log.times is not None:
            times = np.concatenate([np.asarray(part.times) for part in parts])[order]
            times = np.maximum.reduceat(times, firsts)
        return WeightedEdges(
            unpack(keys[order][firsts]), np.maximum.reduceat(weights, firsts), times
        )

    def _strongest(self, items: Nodes, count: int | None) -> WeightedEdges:
        (owners, partners), weights, times = self.pairs(items)
        kept = np.arange(len(owners))
        if count is not None:
            kept = strongest_per_row(owners, weights, count)
        edges = np.stack([items[owners[kept]], partners[kept]])
        return WeightedEdges(edges, weights[kept], None if times is None else times[kept])


def strongest_per_row(rows: Nodes, weights: NDArray[np.float32], count: int) -> Nodes:
    """Return the positions of the `count` highest positive weights of each of the sorted rows."""
    # Positive floats sort as their bits do, and sorting values is far quicker than an argsort.
    keys = rows << 32 | np.iinfo(np.int32).max - weights.view(np.int32)
    ordered, sizes = np.sort(keys), np.bincount(rows)
    cutoffs = ordered[(np.cumsum(sizes) - sizes + np.minimum(sizes, count) - 1).clip(min=0)]
    kept = np.flatnonzero(keys <= cutoffs[rows])
    # Ties are broken by a shuffle, since a node's number may say something about it.
    kept = kept[np.lexsort((np.random.default_rng(0).random(len(kept)), keys[kept]))]
    return np.asarray(kept[ragged_range(np.bincount(rows[kept]))[1] < count])
