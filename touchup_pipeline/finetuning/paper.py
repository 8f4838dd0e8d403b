"""TouchUp-G's own objective."""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.finetuning.objective import Shuffled, TrainingGraph, sample_by_weight
from touchup_pipeline.graph.indexing import Nodes
from touchup_pipeline.runtime.device import to_device

EPSILON = 1e-6
MAX_DRAWS = 32
"""This ends rejection sampling for a node that is linked to nearly all others."""


class PaperObjective:
    """For an edge (u, v) and a non-neighbor n: −log(x'ᵤ·x'ᵥ) − log(1 − x'ᵤ·x'ₙ).

    x' = max(x, 0), scaled to unit length so that the products lie between 0 and 1.
    """

    def __init__(self, graph: TrainingGraph, batch_size: int, seed: int) -> None:
        self.graph = graph
        self.state: dict[str, Tensor] = {}
        self.passes_per_step = batch_size // 3 * 3
        self.candidates = np.flatnonzero(graph.usable)
        self.edges = Shuffled(np.arange(graph.edges.shape[1]), batch_size // 3, seed)
        self.cumulative_weights = (
            None if graph.weights is None else graph.weights.cumsum(dtype=float)
        )

    def nodes(self, step: int, rng: np.random.Generator) -> Nodes:
        batch = self.edges.batch(step)
        if self.cumulative_weights is not None:  # edges are then drawn in proportion to weight
            batch = sample_by_weight(self.cumulative_weights, len(batch), rng)
        anchors, neighbors = rng.permuted(self.graph.edges[:, batch], axis=0)
        negatives = anchors.copy()
        for _ in range(MAX_DRAWS):
            rejected = self._is_false_negative(anchors, negatives)
            if not rejected.any():
                break
            negatives[rejected] = rng.choice(self.candidates, rejected.sum())
        return np.concatenate([anchors, neighbors, negatives])

    def loss(self, nodes: Nodes, vectors: Tensor, rng: np.random.Generator) -> Tensor:
        anchors, neighbors, negatives = F.normalize(vectors.relu(), dim=1).chunk(3)
        positive = (anchors * neighbors).sum(1).clamp(min=EPSILON)
        negative = (1 - (anchors * negatives).sum(1)).clamp(min=EPSILON)
        anchor_nodes, _, negative_nodes = np.split(nodes, 3)
        has_negative = to_device(
            ~self._is_false_negative(anchor_nodes, negative_nodes), vectors.device
        )
        return -(positive.log() + has_negative * negative.log()).mean()

    def _is_false_negative(self, anchors: Nodes, negatives: Nodes) -> NDArray[np.bool_]:
        return np.equal(anchors, negatives) | self.graph.adjacency.linked(anchors, negatives)
