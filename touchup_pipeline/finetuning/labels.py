"""The label loss: pull each node towards the mean of its likely class."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from touchup_pipeline.evaluation.ranking import unit_rows
from touchup_pipeline.finetuning.objective import MAX_NEIGHBORS, TrainingGraph
from touchup_pipeline.graph.indexing import Nodes, Vectors, subsample
from touchup_pipeline.runtime.device import to_device

SCALE = 10.0
MAX_EXAMPLES = 20_000
NODES_PER_BLOCK = 256
WEIGHT_DECAY = 1 / 6


class LabelLoss:
    """A linear teacher, fitted on the training labels, gives every node soft labels.

    The teacher reads the node's vector from before training, its neighbors' mean vector and their
    training labels. An encoder that is trained on the hard labels instead memorizes the training
    nodes, and classifies the other nodes worse.
    """

    def __init__(
        self, graph: TrainingGraph, embeddings: Vectors, weight: float, device: torch.device
    ) -> None:
        assert graph.labels is not None
        self.adjacency, self.embeddings, self.weight = graph.adjacency, embeddings, weight
        (usable,) = subsample(np.flatnonzero(graph.usable)[None], MAX_EXAMPLES)
        self.mean = unit_rows(embeddings[usable], device).mean(0)
        self.labels = torch.as_tensor(graph.labels, device=device)
        self.classes = int(graph.labels.max()) + 1
        (examples,) = subsample(np.flatnonzero(graph.labels >= 0)[None], MAX_EXAMPLES)
        blocks = np.array_split(examples, 1 + len(examples) // NODES_PER_BLOCK)
        features = torch.cat([self._teacher_features(block) for block in blocks])
        self.teacher = _logistic_regression(features, self.labels[examples], self.classes)

    def __call__(
        self, nodes: Nodes, vectors: Tensor, negatives: Nodes, negative_vectors: Tensor
    ) -> Tensor:
        """Sum the loss over `nodes`. The class means are taken over the labeled `negatives`."""
        means = F.normalize(self._one_hot(negatives).T @ negative_vectors)
        soft_labels = (self._teacher_features(nodes) @ self.teacher).softmax(1)
        logits = SCALE * vectors @ means.T
        return self.weight * F.cross_entropy(logits, soft_labels, reduction="sum")

    def compute_on_sample(self, nodes: Nodes, unit_vectors: Tensor) -> Tensor:
        """Return the mean loss of a large batch, which gives the class means too."""
        centered = unit_vectors - unit_vectors.detach().mean(0)
        return self(nodes, F.normalize(centered), nodes, centered.detach()) / len(nodes)

    def _teacher_features(self, nodes: Nodes) -> Tensor:
        rng = np.random.default_rng(0)
        places, positions, _ = self.adjacency.sample_out_edges(nodes, MAX_NEIGHBORS, rng)
        neighbors = self.adjacency.targets[positions]

        def neighbor_mean(values: Tensor, counts: Tensor) -> Tensor:
            both = torch.cat([values, counts], 1)
            sums = both.new_zeros(len(nodes), both.shape[1])
            sums.index_add_(0, to_device(places, both.device), both)
            return sums[:, :-1] / sums[:, -1:].clamp(min=1)

        own, near, labels = (
            self._centered(nodes),
            self._centered(neighbors),
            self._one_hot(neighbors),
        )
        near = neighbor_mean(near, near.new_ones(len(near), 1))
        labels = neighbor_mean(labels, labels.sum(1, keepdim=True))
        return torch.cat([own, near, labels, own.new_ones(len(own), 1)], 1)

    def _centered(self, nodes: Nodes) -> Tensor:
        return F.normalize(unit_rows(self.embeddings[nodes], self.mean.device) - self.mean)

    def _one_hot(self, nodes: Nodes) -> Tensor:
        """A node without a training label gets a row of zeros."""
        return F.one_hot(1 + self.labels[to_device(nodes, self.mean.device)], 1 + self.classes)[
            :, 1:
        ].float()


def _logistic_regression(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    weights = x.new_zeros(x.shape[1], classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        decay = WEIGHT_DECAY * weights.square().sum() / len(x)
        total = F.cross_entropy(x @ weights, labels) + decay
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return weights.detach()
