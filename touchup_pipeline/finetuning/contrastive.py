"""A two-sided contrastive loss on the edges among a sample of nodes."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.finetuning.labels import LabelLoss
from touchup_pipeline.finetuning.objective import TrainingGraph, sample_by_weight
from touchup_pipeline.graph.indexing import Nodes, distinct
from touchup_pipeline.runtime.device import to_device

SCALE = 13.0
WEIGHTED_SCALE = 25.0
"""Weighted neighbors must be put in order, which takes a sharper softmax."""
DEGREE_EXPONENT = 0.25
"""A node's edges together weigh its degree to this power: 0 weighs nodes equally, and 1 edges."""
NEGATIVE_FRACTION = 0.2
"""The fraction of a batch that is drawn uniformly. The rest are the ends of sampled edges."""


class ContrastiveObjective:
    r"""Each sampled node ranks its sampled neighbors above the other sampled nodes.

    .. math::
        L = \sum_{(i, j)} \frac{w_{ij}}{\pi_{ij}}
        \log \left(1 + e^{-s_{ij}} \sum_{n} \frac{e^{s_{in}}}{\pi_n}\right)

    The outer sum is over all edges within the sample, which are several times as many as were
    drawn. The inner sum is over i's non-neighbors. Dividing by the probability π of being in the
    sample makes each sum an estimate of the sum over the entire graph. Both ends get gradients.
    """

    def __init__(
        self, graph: TrainingGraph, batch_size: int, label_loss: LabelLoss | None = None
    ) -> None:
        self.passes_per_step, self.label_loss = batch_size, label_loss
        self.state: dict[str, Tensor] = {}
        self.adjacency = adjacency = graph.adjacency
        self.scale = SCALE if graph.weights is None else WEIGHTED_SCALE
        self.candidates = np.flatnonzero(graph.usable)
        self.edge_count = int(batch_size * (1 - NEGATIVE_FRACTION) / 2)
        self.negative_count = batch_size - 2 * self.edge_count

        degrees = graph.weighted_degrees
        node_weights = degrees**DEGREE_EXPONENT
        self.edge_scales = node_weights / node_weights.sum() / np.where(degrees > 0, degrees, 1)
        """Times an edge's weight, the probability that one draw gives that edge from this node."""
        probabilities = np.repeat(self.edge_scales, adjacency.degrees)
        if adjacency.weights is not None:
            probabilities *= adjacency.weights
        as_target = np.bincount(adjacency.targets, probabilities, len(degrees))
        self.cumulative_probabilities = np.cumsum(probabilities, out=probabilities)
        self.expected_draws = self.edge_count * (self.edge_scales * degrees + as_target)
        self.expected_draws += self.negative_count / len(self.candidates)
        """How many times a step draws each node, on average."""
        self._index_in_sample = np.full(len(degrees), -1, np.int64)

    def nodes(self, step: int, rng: np.random.Generator) -> Nodes:
        positions = sample_by_weight(self.cumulative_probabilities, self.edge_count, rng)
        sources = self.adjacency.starts.searchsorted(positions, "right") - 1
        negatives = rng.choice(self.candidates, self.negative_count)
        return distinct(np.concatenate([sources, self.adjacency.targets[positions], negatives]))

    def loss(self, nodes: Nodes, vectors: Tensor, rng: np.random.Generator) -> Tensor:
        unit_vectors = F.normalize(vectors)
        inclusion = compute_inclusion(self.expected_draws[nodes])
        sources, targets, weights = self._find_edges(nodes, inclusion)
        loss = compute_edge_loss(unit_vectors, sources, targets, weights, inclusion, self.scale)
        if self.label_loss:
            loss = loss + self.label_loss.compute_on_sample(nodes, unit_vectors)
        return loss

    def _find_edges(
        self, nodes: Nodes, inclusion: NDArray[np.float64]
    ) -> tuple[Nodes, Nodes, NDArray[np.float64]]:
        """Return the edges among `nodes` in both directions, as indices, and their loss weights."""
        sources, positions = self.adjacency.out_edges(nodes)
        self._index_in_sample[nodes] = np.arange(len(nodes))
        targets = self._index_in_sample[self.adjacency.targets[positions]]
        self._index_in_sample[nodes] = -1
        is_inside = targets >= 0
        sources, targets = sources[is_inside], targets[is_inside]
        scales = self.edge_scales[nodes]
        forward, backward = scales[sources], scales[targets]
        if self.adjacency.weights is not None:
            edge_weights = self.adjacency.weights[positions[is_inside]]
            forward, backward = forward * edge_weights, backward * edge_weights
        as_edge = compute_inclusion(self.edge_count * (forward + backward))
        weights = forward / (as_edge + (1 - as_edge) * inclusion[sources] * inclusion[targets])
        return sources, targets, weights / weights.sum()


def compute_inclusion(expected_draws: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the probability of being drawn at least once."""
    return -np.expm1(-expected_draws)


def compute_edge_loss(
    vectors: Tensor,
    sources: Nodes,
    targets: Nodes,
    weights: NDArray[np.float64],
    inclusion: NDArray[np.float64],
    scale: float,
) -> Tensor:
    """Compute the loss of `ContrastiveObjective`. The edges must be given in both directions.

    The gradient is written out, since the symmetry of the scores saves one of autograd's three
    matrix products. A scaled cosine is small enough to exponentiate without a shift.
    """
    device, size = vectors.device, len(vectors)
    rows = to_device(sources, device)
    cells = to_device(sources * size + targets, device)
    mirrored_cells = to_device(targets * size + sources, device)
    edge_weights = to_device(weights.astype(np.float32), device)
    multiples = to_device(1 / inclusion.astype(np.float32), device)
    with torch.no_grad():
        odds = torch.mm(scale * vectors, vectors.T).exp_()
        positives = odds.view(-1).index_select(0, cells)
        odds.view(-1).index_fill_(0, cells, 0)
        odds.diagonal().zero_()
        partitions = (odds @ multiples).index_select(0, rows)
        loss = edge_weights @ torch.log1p(partitions / positives)

        factors = edge_weights / (positives + partitions)
        row_factors = multiples.new_zeros(size).index_add_(0, rows, factors)
        odds *= torch.stack([row_factors, multiples], 1) @ torch.stack([multiples, row_factors])
        for side in (cells, mirrored_cells):
            odds.view(-1).index_add_(0, side, factors * partitions, alpha=-1)
        gradient = scale * (odds @ vectors)
    surrogate = (vectors * gradient).sum()
    return loss + (surrogate - surrogate.detach())
