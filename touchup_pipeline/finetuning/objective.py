"""What the training loop asks of an objective, and what an objective may know."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.derived import derive_edges
from touchup_pipeline.graph.indexing import Edges, Nodes, Weights
from touchup_pipeline.graph.interactions import VALID, Interactions
from touchup_pipeline.graph.stored import StoredGraph

MAX_NEIGHBORS = 4_096
"""A step samples this many of a hub's neighbors, since each takes a vector of memory."""


@dataclass(frozen=True)
class TrainingGraph:
    """The training edges and labels alone, so that no objective can use a held-out one."""

    edges: Edges
    """Each undirected edge once."""
    usable: NDArray[np.bool_]
    """The nodes that may be trained on or against: those with content that are not cold."""
    labels: NDArray[np.int64] | None = None
    """Each training node's class, and -1 for the others."""
    weights: Weights = None
    epoch_size: int | None = None
    """The encoder passes that make an epoch, if not one for each node."""
    groups: Interactions | None = None
    """The training rows of a log of orders or users."""

    @classmethod
    def of(cls, graph: StoredGraph, with_labels: bool, all_periods: bool = False) -> Self:
        """With `all_periods`, a log's held-out rows train too."""
        usable, labels = graph.has_content & ~graph.filled("cold"), None
        edges, weights = graph.edges("train"), graph.edge_weights("train")
        groups = None
        if info := graph.log_info:
            log = graph.interactions if all_periods else graph.interactions.before(VALID)
            groups = None if info.is_edge_table else log
            if all_periods:
                edges, weights, _ = derive_edges(log, graph.num_nodes, info)
            # Which of the other items are cold depends on the test period.
            usable = graph.has_content & (np.bincount(edges.ravel(), minlength=len(usable)) > 0)
        if with_labels:
            labels = np.where(graph.equals("split", "train"), graph.classes(), -1)
        epoch_size = int(usable.sum()) if info else None
        return cls(edges, usable, labels, weights, epoch_size, groups).among(usable)

    def among(self, nodes: NDArray[np.bool_]) -> Self:
        """Leave out the other nodes, such as those whose text the encoder cannot read."""
        kept = nodes[self.edges].all(axis=0)
        return replace(
            self,
            edges=self.edges[:, kept],
            usable=self.usable & nodes,
            labels=None if self.labels is None else np.where(nodes, self.labels, -1),
            weights=None if self.weights is None else self.weights[kept],
            groups=None if self.groups is None else self.groups[nodes[self.groups.items]],
        )

    @property
    def passes_per_epoch(self) -> int:
        return self.epoch_size or len(self.usable)

    @property
    def log_row_count(self) -> int:
        return 0 if self.groups is None else len(self.groups)

    @cached_property
    def weighted_degrees(self) -> NDArray[np.float64]:
        weights = None if self.weights is None else np.tile(self.weights, 2)
        return np.bincount(self.edges.ravel(), weights, len(self.usable)).astype(np.float64)

    @cached_property
    def adjacency(self) -> Adjacency:
        return Adjacency(self.edges, len(self.usable), self.weights)


class Objective(Protocol):
    """A step depends on its number, its `rng` and `state` alone, so a run can resume at any."""

    passes_per_step: int
    state: dict[str, Tensor]

    def nodes(self, step: int, rng: np.random.Generator) -> Nodes:
        """The nodes to encode. `passes_per_step` is their number, or an estimate of it."""

    def loss(self, nodes: Nodes, vectors: Tensor, rng: np.random.Generator) -> Tensor: ...


def sample_by_weight(
    cumulative_weights: NDArray[np.float64], count: int, rng: np.random.Generator
) -> Nodes:
    """Draw indices with replacement, each in proportion to its weight."""
    return cumulative_weights.searchsorted(rng.uniform(0, cumulative_weights[-1], count), "right")


class Shuffled:
    """Batches without end, in which every value comes once before any comes again."""

    def __init__(self, values: Nodes, size: int, seed: int) -> None:
        self.count, self.size = len(values), size
        self._order = lru_cache(2)(
            lambda epoch: np.random.default_rng([seed, epoch, 1]).permutation(values)
        )

    def batch(self, step: int) -> Nodes:
        epochs, places = np.divmod(step * self.size + np.arange(self.size), self.count)
        return np.concatenate(
            [self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)]
        )
