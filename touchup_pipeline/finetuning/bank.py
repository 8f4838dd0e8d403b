"""The default objective of a transformer: rank a node's neighbors above a bank of all nodes."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from touchup_pipeline.evaluation.ranking import unit_rows
from touchup_pipeline.finetuning.labels import LabelLoss
from touchup_pipeline.finetuning.memory_bank import MemoryBank
from touchup_pipeline.finetuning.objective import MAX_NEIGHBORS, Shuffled, TrainingGraph
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.indexing import Nodes, Vectors, find_sorted
from touchup_pipeline.runtime.device import to_device

SCALE = 10.0
HOMOPHILY_WEIGHT = 3.0
WEIGHTED_SCALE, WEIGHTED_HOMOPHILY_WEIGHT = 25.0, 1.0
"""Weighted neighbors must be put in order, which takes a sharper softmax and a gentler pull."""
DISTILLATION_WEIGHT = 2.0
TEACHER_SCALE, TEACHER_WEIGHT = 13.0, 10.0
MAX_NEGATIVES = 8_192


class BankObjective:
    """Score each encoded node against every node's latest vector.

    One encoder pass thus learns from all of a node's edges. The loss has these terms:

    - The anchor loss makes the node rank its neighbors above the negatives, by cosine.
    - The reverse loss makes its neighbors rank it high and the negatives rank it low, which is how
      a popular node comes to lie near many others.
    - The homophily loss aligns it with its neighbors, after the bank's mean is subtracted.
    - The distillation loss aligns it with its vector from before training, also after centering,
      which preserves its class.
    - With `teacher` vectors, a cross-entropy makes it rank the negatives as the teacher does.
    - The label loss is optional; see `LabelLoss`.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        embeddings: Vectors,
        settings: FinetuneSettings,
        device: torch.device,
        teacher: Vectors | None = None,
    ) -> None:
        self.adjacency = graph.adjacency
        self.passes_per_step = settings.batch_size_for(len(embeddings))
        self.candidates = np.flatnonzero(graph.usable)
        self.before = embeddings
        self.bank = MemoryBank(embeddings, device)
        self.mean_before = self.bank.mean(self.candidates)
        self.log_partitions = torch.full((len(embeddings),), torch.inf, device=device)
        """Each node's log softmax denominator when it was last an anchor; until then, infinite."""
        self.state = {"bank": self.bank.vectors, "log_partitions": self.log_partitions}

        degrees = graph.weighted_degrees
        # The square root is a compromise between weighting nodes equally and edges equally.
        weights = np.sqrt(degrees) / np.sqrt(degrees[degrees > 0]).mean()
        edge_scales = weights / np.where(degrees > 0, degrees, 1)
        self.node_weights = to_device(weights.astype(np.float32), device)
        self.edge_scales = to_device(edge_scales.astype(np.float32), device)
        """A node's weight is shared out among its edges, in proportion to their own weights."""
        self.scale, self.homophily_weight = SCALE, HOMOPHILY_WEIGHT
        if graph.weights is not None:
            self.scale, self.homophily_weight = WEIGHTED_SCALE, WEIGHTED_HOMOPHILY_WEIGHT
        self.label_loss = None
        if settings.label_weight:
            self.label_loss = LabelLoss(graph, embeddings, settings.label_weight, device)
        self.teacher = None if teacher is None else MemoryBank(teacher, device)
        self.anchors = Shuffled(np.flatnonzero(degrees), self.passes_per_step, settings.seed)

    def nodes(self, step: int, rng: np.random.Generator) -> Nodes:
        return self.anchors.batch(step)

    def loss(self, nodes: Nodes, vectors: Tensor, rng: np.random.Generator) -> Tensor:
        on_device = partial(to_device, target=vectors.device)
        sampled = self._sample_negatives(rng)
        edge_places, positions, multiples = self.adjacency.sample_out_edges(
            nodes, MAX_NEIGHBORS, rng
        )
        linked = self.adjacency.targets[positions]
        encoded, negatives, places, neighbors = map(
            on_device, (nodes, sampled, edge_places, linked)
        )
        # A node may come twice where one epoch ends and the next begins.
        distinct_nodes, first_places = np.unique(nodes, return_index=True)
        unique, first = on_device(distinct_nodes), on_device(first_places)

        own = F.normalize(vectors)
        self.bank.write(distinct_nodes, own.detach()[first])
        negative_vectors, neighbor_vectors = self.bank.read(sampled), self.bank.read(linked)
        if self.adjacency.weights is not None:
            multiples *= self.adjacency.weights[positions]
        own_weights = on_device(multiples)
        weights = self.edge_scales[encoded[places]] * own_weights
        reverse_weights = self.edge_scales[neighbors] * own_weights

        positive_scores = self.scale * (own.index_select(0, places) * neighbor_vectors).sum(1)
        scores = self.scale * own @ negative_vectors.T
        excluded = on_device(_false_negatives(nodes, *self.adjacency.neighbors(nodes), sampled))
        scores = scores.flatten().index_fill(0, excluded, -1e4).view_as(scores)
        log_partitions = scores.logsumexp(1)
        self.log_partitions.index_copy_(0, unique, log_partitions.detach()[first])
        anchor_loss = weights @ F.softplus(log_partitions.index_select(0, places) - positive_scores)

        # This is the part of the other nodes' anchor loss that depends on these vectors.
        probabilities = (scores - self.log_partitions[negatives]).clamp(max=0).exp()
        was_anchor = self.log_partitions[neighbors].isfinite()
        reverse_loss = (probabilities @ self.node_weights[negatives]).sum()
        reverse_loss = reverse_loss - (reverse_weights * was_anchor) @ positive_scores

        mean = negative_vectors.mean(0)
        centered = F.normalize(own - mean)
        cosines = (centered.index_select(0, places) * F.normalize(neighbor_vectors - mean)).sum(1)
        before = F.normalize(unit_rows(self.before[nodes], own.device) - self.mean_before)
        total = anchor_loss + reverse_loss + self.homophily_weight * weights @ (1 - cosines)
        total = total + DISTILLATION_WEIGHT * (1 - (centered * before).sum(1)).sum()
        if self.teacher:
            soft_scores = TEACHER_SCALE * self.teacher.read(nodes) @ self.teacher.read(sampled).T
            soft_scores.view(-1).index_fill_(0, excluded, -1e4)
            total = total - TEACHER_WEIGHT * (soft_scores.softmax(1) * scores.log_softmax(1)).sum()
        if self.label_loss:
            total = total + self.label_loss(nodes, centered, sampled, negative_vectors - mean)
        # Only the gradient of the reverse loss has a meaning, so the reported value leaves it out.
        return (total - reverse_loss.detach()) / len(nodes)

    def _sample_negatives(self, rng: np.random.Generator) -> Nodes:
        """The negatives are returned in ascending order."""
        if len(self.candidates) <= MAX_NEGATIVES:
            return self.candidates
        return np.sort(rng.choice(self.candidates, MAX_NEGATIVES, replace=False))


def _false_negatives(nodes: Nodes, places: Nodes, neighbors: Nodes, negatives: Nodes) -> Nodes:
    """Find each node itself and its neighbors in a flattened [nodes, negatives] matrix."""
    rows = np.concatenate([places, np.arange(len(nodes))])
    excluded = np.concatenate([neighbors, nodes])
    columns, found = find_sorted(negatives, excluded)
    return np.asarray((rows * len(negatives) + columns)[found])
