"""The edges along which a GNN passes messages: all of them, or a sample around some nodes."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import (
    Edges,
    Nodes,
    both_directions,
    distinct,
    find_sorted,
    pack,
    ragged_range,
    unpack,
)
from touchup_pipeline.runtime.device import to_device

MAX_FULL_BATCH_NODES = 50_000
MAX_FULL_BATCH_EDGES = 500_000
FANOUTS = (25, 10)
"""The fewest neighbors drawn for the nodes that are asked about, and then for those neighbors."""
EDGES_PER_HOP = (100_000, 1_000_000)
"""More are drawn while a hop stays within this, or that mean, so a sparse graph loses few."""


@dataclass(frozen=True)
class Layer:
    """What one convolution reads. Its receivers are the first of its senders."""

    edges: Edges
    """Receivers in row 0 and senders in row 1, sorted."""
    receivers: int
    degrees: NDArray[np.int64]
    """Each sender's, in the whole graph."""
    device: torch.device

    @cached_property
    def matrix(self) -> Tensor:
        """Sparse, so that neighbors are summed without a vector per edge."""
        return self._sparse(self.edges, np.ones(self.edges.shape[1]))

    @cached_property
    def normalized(self) -> Tensor:
        """GCN's weights, with self-loops. A drawn edge also stands for those that were not."""
        rows, columns = self.edges
        drawn = np.bincount(rows, minlength=self.receivers)
        scales, own = (1.0 + self.degrees) ** -0.5, np.arange(self.receivers)
        weights = scales[rows] * scales[columns] * self.degrees[rows] / drawn[rows]
        places = np.searchsorted(pack(rows, columns), pack(own, own))
        edges = np.insert(self.edges, places, np.stack([own, own]), axis=1)
        return self._sparse(edges, np.insert(weights, places, scales[own] ** 2))

    @cached_property
    def edge_index(self) -> Tensor:
        return to_device(self.edges[::-1].copy(), self.device)

    def _sparse(self, edges: Edges, weights: NDArray[np.float64]) -> Tensor:
        starts = np.searchsorted(edges[0], np.arange(self.receivers + 1))
        parts = (starts, np.ascontiguousarray(edges[1]), weights.astype(np.float32))
        rows, columns, values = (to_device(part, self.device) for part in parts)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_csr_tensor(
                rows, columns, values, (self.receivers, len(self.degrees)), check_invariants=False
            )


@dataclass(frozen=True)
class Neighborhood:
    nodes: Nodes | None
    """Those whose features the GNN needs, nearest first; None for all."""
    layers: list[Layer]

    def places(self, nodes: Nodes) -> Tensor:
        """Of some of the nodes that were asked about."""
        last = self.layers[-1]
        if self.nodes is not None:
            nodes = np.searchsorted(self.nodes[: last.receivers], nodes)
        return to_device(nodes, last.device)


class NeighborSampler:
    def __init__(self, edges: Edges, num_nodes: int, device: torch.device) -> None:
        self.adjacency = Adjacency(edges, num_nodes)
        self.device = device
        self.sampled = num_nodes > MAX_FULL_BATCH_NODES or edges.shape[1] > MAX_FULL_BATCH_EDGES

    def sample(
        self, nodes: Nodes, rng: np.random.Generator, without: Edges | None = None
    ) -> Neighborhood:
        """The edges `without` carry no message, in either direction."""
        unwanted = both_directions(np.empty((2, 0), np.int64) if without is None else without)
        if self.sampled:
            return self._sample(distinct(nodes), rng, unwanted)
        whole = self._whole
        if unwanted.size:
            edges = _without(whole.edges, unwanted)
            whole = Layer(edges, whole.receivers, self._degrees(unwanted), self.device)
        return Neighborhood(None, [whole] * len(FANOUTS))

    @cached_property
    def _whole(self) -> Layer:
        everyone = np.arange(self.adjacency.num_nodes)
        edges = np.stack(self.adjacency.neighbors(everyone))
        return Layer(edges, len(everyone), self.adjacency.degrees, self.device)

    def _sample(self, asked: Nodes, rng: np.random.Generator, unwanted: Edges) -> Neighborhood:
        """Each layer computes only the nodes that the next one reads."""
        places = np.full(self.adjacency.num_nodes, -1, np.int32)
        places[asked] = np.arange(len(asked))
        nodes, frontier, keys = asked, asked, asked[:0]
        layers: list[Layer] = []
        degrees = self._degrees(unwanted)
        for least, budget in zip(FANOUTS, EDGES_PER_HOP, strict=True):
            edges_due = max(budget, least * len(frontier))
            fanout = max(least, _affordable(self.adjacency.degrees[frontier], edges_due))
            rows, columns = _without(self._drawn(frontier, fanout, rng), unwanted)
            receivers, frontier = len(nodes), distinct(columns[places[columns] < 0])
            places[frontier] = receivers + np.arange(len(frontier))
            nodes = np.concatenate([nodes, frontier])
            keys = np.concatenate([keys, np.sort(pack(places[rows], places[columns]))])
            layers.insert(0, Layer(unpack(keys), receivers, degrees[nodes], self.device))
        return Neighborhood(nodes, layers)

    def _drawn(self, nodes: Nodes, fanout: int, rng: np.random.Generator) -> Edges:
        """Evenly spaced from a drawn start, so none comes twice; all of them where they are few."""
        degrees = self.adjacency.degrees[nodes]
        counts = np.minimum(degrees, fanout)
        owners, steps = ragged_range(counts)
        strides = np.maximum(degrees, fanout)
        offsets = rng.integers(strides) * (degrees > fanout)
        picks = (offsets[owners] + steps * strides[owners]) // fanout
        sources = nodes[owners]
        return np.stack([sources, self.adjacency.targets[self.adjacency.starts[sources] + picks]])

    def _degrees(self, unwanted: Edges) -> NDArray[np.int64]:
        degrees = self.adjacency.degrees
        return (
            degrees - np.bincount(unwanted[0], minlength=len(degrees)) if unwanted.size else degrees
        )


def _affordable(degrees: NDArray[np.int64], edges: int) -> int:
    """The highest of the degrees to which all can be cut, and add up to no more than `edges`."""
    rising = np.sort(degrees)
    totals = np.cumsum(rising) + rising * np.arange(len(rising))[::-1]
    return int(rising[totals <= edges].max(initial=0))


def _without(sorted_edges: Edges, unwanted: Edges) -> Edges:
    if not unwanted.size:
        return sorted_edges
    positions, found = find_sorted(pack(*sorted_edges), pack(*unwanted))
    return np.delete(sorted_edges, positions[found], axis=1)
