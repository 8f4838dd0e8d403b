"""A graph in compressed sparse row form, for quick look-ups by node."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.graph.indexing import NODE_BITS, NODE_MASK, Edges, Nodes, pack, ragged_range


class Adjacency:
    """Node i links to `targets[starts[i] : starts[i + 1]]`."""

    def __init__(
        self,
        edges: Edges,
        num_nodes: int,
        weights: NDArray[np.float32] | None = None,
        *,
        directed: bool = False,
    ) -> None:
        # One array is changed in place, because there may be a hundred million edges.
        keys = np.empty((1 if directed else 2, edges.shape[1]), np.int64)
        for row, (sources, targets) in zip(keys, (edges, edges[::-1]), strict=False):
            pack(sources, targets, out=row)
        self.targets: Nodes = keys.ravel()
        self.weights = (
            None if weights is None else np.tile(weights, len(keys))[self.targets.argsort()]
        )
        """One for each of `targets`, if the edges have any."""
        self.targets.sort()
        self._index(np.diff(np.searchsorted(self.targets, np.arange(num_nodes + 1) << NODE_BITS)))
        self.targets &= NODE_MASK

    @classmethod
    def load(cls, folder: Path) -> Self:
        loaded = cls.__new__(cls)
        loaded._index(np.load(folder / "degrees.npy"))
        loaded.targets = np.load(folder / "neighbours.npy", mmap_mode="r")
        return loaded

    def _index(self, degrees: NDArray[np.int64]) -> None:
        self.num_nodes = len(degrees)
        self.degrees = degrees
        self.starts = np.concatenate([[0], np.cumsum(degrees)])

    def random_neighbors(self, nodes: Nodes, rng: np.random.Generator) -> Nodes:
        """Draw one neighbor for each node. Every node must have some."""
        return np.asarray(self.targets[self.starts[nodes] + rng.integers(self.degrees[nodes])])

    def neighbors(self, nodes: Nodes) -> tuple[Nodes, Nodes]:
        """For each edge out of `nodes`, return its source's position in `nodes` and its target."""
        rows, positions = self.out_edges(nodes)
        return rows, self.targets[positions]

    def out_edges(self, nodes: Nodes) -> tuple[Nodes, Nodes]:
        """As `neighbors`, but with each edge's position in `targets` and `weights`."""
        rows, offsets = ragged_range(self.degrees[nodes])
        return rows, self.starts[nodes][rows] + offsets

    def sample_out_edges(
        self, nodes: Nodes, limit: int, rng: np.random.Generator
    ) -> tuple[Nodes, Nodes, NDArray[np.float32]]:
        """As `out_edges`, but at most `limit` a node, and how many edges each stands for."""
        degrees = self.degrees[nodes]
        rows, offsets = ragged_range(np.minimum(degrees, limit))
        for hub in np.flatnonzero(degrees > limit):
            offsets[rows == hub] = rng.choice(degrees[hub], limit, replace=False)
        multiples = np.maximum(1, degrees / limit).astype(np.float32)
        return rows, self.starts[nodes][rows] + offsets, multiples[rows]

    def linked(self, sources: Nodes, targets: Nodes) -> NDArray[np.bool_]:
        """Whether each source links to the target beside it."""
        places, neighbors = self.neighbors(sources)
        return np.bincount(places[neighbors == targets[places]], minlength=len(sources)) > 0
