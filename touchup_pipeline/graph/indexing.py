"""Pack an edge into one integer, and the array look-ups that go with it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.int64]
Edges = NDArray[np.int64]
"""[2, E]: sources in row 0, targets in row 1."""
Keys = NDArray[np.int64]
"""Packed edges, which sort by source and then by target."""
Vectors = NDArray[np.float32]
"""[N, D]: a row for each node."""
Weights = NDArray[np.float32] | None
"""One for each edge, or None where all count alike."""

NODE_BITS = 31
NODE_MASK = 2**NODE_BITS - 1


def pack(sources: NDArray[Any], targets: NDArray[Any], out: Keys | None = None) -> Keys:
    keys: Keys = np.left_shift(sources, NODE_BITS, out=out, dtype=np.int64)
    keys |= targets
    return keys


def pack_undirected(first: NDArray[Any], second: NDArray[Any]) -> Keys:
    return pack(np.minimum(first, second), np.maximum(first, second))


def unpack(keys: Keys) -> Edges:
    return np.stack([keys >> NODE_BITS, keys & NODE_MASK])


def both_directions(edges: Edges) -> Edges:
    return np.concatenate([edges, edges[::-1]], axis=1)


def distinct[Integer: (np.int64, np.uint64)](values: NDArray[Integer]) -> NDArray[Integer]:
    """Sort and drop repeats. `np.unique` hashes first, which is many times slower for integers."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def run_starts(values: NDArray[Any]) -> Nodes:
    """Where each run of equal values starts: `[7, 7, 3]` gives `[0, 2]`."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]])[: len(values)])


def find_sorted[Integer: (np.int64, np.uint64)](
    ascending: NDArray[Integer], values: NDArray[Integer]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return each value's position in a sorted array, and whether it is really there."""
    positions = np.searchsorted(ascending, values)
    found = positions < len(ascending)
    found[found] = ascending[positions[found]] == values[found]
    return positions, found


def ragged_range(counts: NDArray[np.int64]) -> tuple[Nodes, Nodes]:
    """Enumerate rows of these lengths: `[2, 1]` gives rows `[0, 0, 1]` and offsets `[0, 1, 0]`."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def subsample(edges: Edges, count: int) -> Edges:
    """Keep a fixed sample of at most `count` columns, in their order."""
    if edges.shape[1] <= count:
        return edges
    return edges[:, np.sort(np.random.default_rng(0).choice(edges.shape[1], count, replace=False))]
