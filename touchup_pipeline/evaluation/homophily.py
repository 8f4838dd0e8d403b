"""Feature homophily."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.arrays import Array, as_numpy, as_sparse, as_weighted_edges
from touchup_pipeline.graph.indexing import Edges, Nodes, Weights, ragged_range

VALUES_PER_BLOCK = 2**20
CENTERED_VALUES_HELD = 2**27
"""Bounds a working copy of the features to 512 MiB."""
EDGES_PER_SUM = 256
"""A longer fp32 sum, as at a hub, loses digits."""
EDGES_SAMPLED = 512
MAX_OFFSET = 32
"""Features whose mean is more times their spread than this lose digits unless centered first."""


def feature_homophily(x: Array, edge_index: Array, edge_weight: Array | None = None) -> float:
    r"""Compute the Pearson correlation between the feature vectors at the two ends of an edge.

    .. math::
        h = \frac{\sum (x_i - m) \cdot (x_j - m)}
        {\sqrt{\sum \|x_i - m\|^2} \sqrt{\sum \|x_j - m\|^2}}

    Each sum is over the edges (i, j) as given, and m is the mean over both ends of them all.

    Args:
        x: The features, of shape `[N, D]`. They may be memory-mapped, or sparse.
        edge_index: The edges, of shape `[2, E]`, or a sparse `[N, N]` matrix of their weights.
        edge_weight: How many times each edge counts in the sums and in m, of shape `[E]`.

    Returns:
        A score in [−1, 1], or NaN if there are no edges or the features are constant.

    Example:
        >>> feature_homophily([[1.0], [1.0], [-1.0], [-1.0]], [[0, 2], [1, 3]])
        1.0
    """
    sparse = as_sparse(x)
    features = as_numpy(x) if sparse is None else sparse
    if features.ndim != 2:
        raise ValueError(f"x must have the shape [N, D], not {list(features.shape)}")
    edges, own_weights = as_weighted_edges(edge_index, features.shape[0])
    edge_weight = own_weights if edge_weight is None else edge_weight
    weights = None if edge_weight is None else as_numpy(edge_weight).astype(np.float32)
    if weights is not None and not (weights.shape == edges.shape[1:] and (weights > 0).all()):
        raise ValueError("edge_weight must hold one positive number for each edge")
    products, sources, targets = (_sums if sparse is None else _sparse_sums)(
        features, edges, weights
    )
    return _ratio(products, math.sqrt(sources * targets))


def undirected_homophily(features: NDArray[Any], edges: Edges, weights: Weights = None) -> float:
    """That of both directions of each edge, for the work of one."""
    products, sources, targets = _sums(features, edges, weights)
    return _ratio(products, (sources + targets) / 2)


def _ratio(products: float, squares: float) -> float:
    return max(-1.0, min(1.0, products / squares)) if squares else math.nan


def _sums(features: NDArray[Any], edges: Edges, weights: Weights) -> tuple[float, float, float]:
    """The formula's three sums. They are taken about a guess at m, and then moved to m."""
    count = edges.shape[1]
    if not count or not features.size:
        return 0.0, 0.0, 0.0
    if weights is not None:
        weights = (weights / weights.mean(dtype=np.float64)).astype(
            np.float32
        )  # they add up to `count`
    bags = _Bags(Adjacency(edges, len(features), weights, directed=True))
    sample = features[edges[:, :: 1 + count // EDGES_SAMPLED].ravel()].astype(np.float64)
    products, squares = 0.0, np.zeros(2)
    for table, guess in _tables(features, bags.linked, sample):
        table_products, totals, table_squares = bags.sums(table, guess)
        if not np.isfinite(table_squares).all():
            raise ValueError("x holds values that are not finite")
        shift = totals.sum(axis=0) / (2 * count)
        products += table_products - count * shift @ shift
        squares += table_squares - 2 * totals @ shift + count * shift @ shift
    sources, targets = squares.clip(min=0).tolist()
    return float(products), sources, targets


def _sparse_sums(features: Any, edges: Edges, weights: Weights) -> tuple[float, float, float]:
    """Centering would fill the matrix, so the sums are taken about zero, in float64."""
    x, count = features.astype(np.float64), edges.shape[1]
    if not np.isfinite(x.data).all():
        raise ValueError("x holds values that are not finite")
    if not count:
        return 0.0, 0.0, 0.0
    shares = np.full(count, 1 / count) if weights is None else weights / weights.sum(dtype=float)
    ends = np.stack([np.bincount(side, shares, x.shape[0]) for side in edges])
    totals, raw_squares = ends @ x, ends @ x.multiply(x).sum(axis=1)
    mean = totals.mean(axis=0)
    products = sum(
        shares[block] @ x[edges[0, block]].multiply(x[edges[1, block]]).sum(axis=1)
        for block in _blocks(count, 1 + x.nnz // x.shape[0])
    )
    squares = raw_squares - 2 * totals @ mean + mean @ mean
    sources, targets = np.where(squares > 1e-12 * raw_squares, squares, 0).tolist()
    return float(products - mean @ mean), sources, targets


def _tables(
    features: NDArray[Any], nodes: Nodes, sample: NDArray[np.float64]
) -> Iterator[tuple[Tensor, Tensor]]:
    """The features in fp32, and a guess at their mean: in place, or else some columns at a time."""
    guess = sample[0] + (sample - sample[0]).mean(axis=0)  # exact for constant features
    spread = np.abs(sample - guess).mean() or 1.0
    is_tame = 1e-9 < spread < 1e9 and np.abs(guess).mean() < MAX_OFFSET * spread
    if is_tame and features.dtype == np.float32 and features.flags.c_contiguous:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # it may be read-only
            table = torch.from_numpy(features)
        yield table, torch.from_numpy(guess).float()
        return
    width = max(1, CENTERED_VALUES_HELD // len(features))
    for first in range(0, features.shape[1], width):
        columns = slice(first, first + width)
        centered = np.empty((len(features), len(guess[columns])), np.float32)
        for block in _blocks(len(nodes), centered.shape[1]):
            centered[nodes[block]] = (features[nodes[block], columns] - guess[columns]) / spread
        yield torch.from_numpy(centered), torch.zeros(centered.shape[1])


class _Bags:
    """Each linked node's targets, in one bag or several. No edge gets a vector of its own."""

    def __init__(self, adjacency: Adjacency) -> None:
        incoming = np.bincount(adjacency.targets, adjacency.weights, adjacency.num_nodes)
        counts = np.maximum(-(-adjacency.degrees // EDGES_PER_SUM), incoming > 0)
        self.linked = np.flatnonzero(counts)
        owners, parts = ragged_range(counts)
        cuts = np.append(adjacency.starts[owners] + EDGES_PER_SUM * parts, adjacency.starts[-1])
        outgoing, self.weights = np.diff(cuts), None
        if adjacency.weights is not None:
            outgoing = np.bincount(ragged_range(outgoing)[0], adjacency.weights, len(owners))
            self.weights = torch.from_numpy(adjacency.weights)
        ends = np.stack([outgoing, incoming[owners] * (parts == 0)], dtype=np.float32)
        self.owners, self.cuts, self.targets = map(
            torch.from_numpy, (owners, cuts, adjacency.targets)
        )
        self.ends = torch.from_numpy(ends)
        """How many sources, and how many targets, each bag's owner counts for."""

    def sums(
        self, table: Tensor, guess: Tensor
    ) -> tuple[float, NDArray[np.float64], NDArray[np.float64]]:
        """About the guess: Σ xᵢ·xⱼ, and for the sources and the targets Σ x and Σ ‖x‖²."""
        products, totals = 0.0, np.zeros((2, table.shape[1]))
        lengths = torch.empty(len(self.owners))
        for block in _blocks(len(self.owners), table.shape[1]):
            bounds, ends = self.cuts[block.start : block.stop + 1], self.ends[:, block]
            targets = self.targets[bounds[0] : bounds[-1]]
            weights = None if self.weights is None else self.weights[bounds[0] : bounds[-1]]
            near = F.embedding_bag(
                targets, table, bounds[:-1] - bounds[0], mode="sum", per_sample_weights=weights
            )
            near.addcmul_(ends[0, :, None], guess, value=-1)
            own = table.index_select(0, self.owners[block]).sub_(guess)
            products += near.mul_(own).sum().item()
            totals += (ends @ own).numpy()
            torch.linalg.vector_norm(own, dim=1, out=lengths[block])
        return products, totals, (self.ends.double() @ lengths.double().square()).numpy()


def _blocks(rows: int, width: int) -> Iterator[slice]:
    size = max(1, VALUES_PER_BLOCK // width)
    return (slice(start, start + size) for start in range(0, rows, size))
