"""A loss on a log's groups, which uses the pairs that the pruned graph drops."""

from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.errors import EncoderError
from touchup_pipeline.finetuning.contrastive import ContrastiveObjective, compute_inclusion
from touchup_pipeline.finetuning.objective import TrainingGraph, sample_by_weight
from touchup_pipeline.graph.cooccurrence import recency
from touchup_pipeline.graph.indexing import Nodes, distinct, ragged_range
from touchup_pipeline.runtime.device import to_device

SCALE = 10.0
ROWS_PER_ITEM_RANGE, LOSS_WEIGHT_RANGE = (80, 300), (0.2, 30.0)
"""The more rows an item has, the more pairs the graph drops, and the more this loss counts."""
MAX_SPAN = 128
"""A larger group contributes this many consecutive rows at a time."""
ROWS_PER_PASS = 12
"""Groups share their popular items, so a step reads more rows than it encodes nodes."""


class _Sample(NamedTuple):
    """An entry for each sampled row, sorted by group."""

    groups: Nodes
    items: Nodes
    is_query: NDArray[np.bool_]


class GroupObjective:
    r"""The loss on edges, plus one in which half of a group's items predict the other half, T.

    .. math::
        L = \frac{1}{|T|} \sum_{j \in T}
        \log \left(1 + e^{-s(q, j)} \sum_n \frac{e^{s(q, n)}}{\pi_n}\right)

    q is the normalized sum of the first half. The inner sum is over the step's nodes outside the
    group, each of which is sampled with the probability π. The edges teach what goes with one
    item, and the groups what goes with a basket or a history.
    """

    def __init__(self, graph: TrainingGraph, edge_objective: ContrastiveObjective) -> None:
        if graph.groups is None:
            raise EncoderError("finetune.objective=groups needs a log of orders or users.")
        self.edge_objective, self.log = edge_objective, graph.groups
        self.passes_per_step = edge_objective.passes_per_step
        self.state: dict[str, Tensor] = {}

        rows_per_item = len(self.log) / np.count_nonzero(graph.usable)
        log_weight = np.interp(rows_per_item, ROWS_PER_ITEM_RANGE, np.log(LOSS_WEIGHT_RANGE))
        self.loss_weight = float(np.exp(log_weight))

        starts = self.log.group_starts
        sizes = np.diff(starts)
        spans = np.minimum(sizes, MAX_SPAN)
        row_weights = recency(self.log) * np.repeat(sizes > 1, sizes)
        self.cumulative_weights = row_weights.cumsum(dtype=np.float64)
        probabilities = np.add.reduceat(row_weights, starts[:-1], dtype=np.float64)
        probabilities /= probabilities.sum()
        row_count = ROWS_PER_PASS * self.passes_per_step
        self.group_count = max(
            1, min(int(row_count / (probabilities @ spans)), self.passes_per_step // 2)
        )
        row_probabilities = np.repeat(probabilities * spans / sizes, sizes)
        draws = self.group_count * np.bincount(self.log.items, row_probabilities, len(graph.usable))
        self.inclusion = compute_inclusion(draws + edge_objective.expected_draws)

    def nodes(self, step: int, rng: np.random.Generator) -> Nodes:
        self._edge_nodes = self.edge_objective.nodes(step, rng)
        self._sample = self._sample_groups(rng)
        return distinct(np.concatenate([self._edge_nodes, self._sample.items]))

    def loss(self, nodes: Nodes, vectors: Tensor, rng: np.random.Generator) -> Tensor:
        edge_rows = to_device(nodes.searchsorted(self._edge_nodes), vectors.device)
        edge_loss = self.edge_objective.loss(
            self._edge_nodes, vectors.index_select(0, edge_rows), rng
        )
        return edge_loss + self.loss_weight * self._compute_group_loss(nodes, F.normalize(vectors))

    def _compute_group_loss(self, nodes: Nodes, vectors: Tensor) -> Tensor:
        device = vectors.device
        groups, items, is_query = self._sample
        columns = nodes.searchsorted(items)
        cells = groups * len(nodes) + columns
        offsets = to_device(groups[is_query].searchsorted(np.arange(self.group_count)), device)
        queries = F.embedding_bag(
            to_device(columns[is_query], device), vectors, offsets, mode="sum"
        )
        odds = ((SCALE * F.normalize(queries)) @ vectors.T).exp().flatten()
        positives = odds.index_select(0, to_device(cells[~is_query], device))
        negatives = odds.index_fill(0, to_device(cells, device), 0).view(self.group_count, -1)
        partitions = negatives @ to_device(1 / self.inclusion[nodes].astype(np.float32), device)

        target_groups = groups[~is_query]
        losses = (partitions.index_select(0, to_device(target_groups, device)) / positives).log1p()
        weights = 1 / np.bincount(target_groups).astype(np.float32)[target_groups]
        return to_device(weights, device) @ losses / self.group_count

    def _sample_groups(self, rng: np.random.Generator) -> _Sample:
        """Each query has a row drawn by recency, and its group is cut to a span around it."""
        anchors = sample_by_weight(self.cumulative_weights, self.group_count, rng)
        numbers = self.log.group_starts.searchsorted(anchors, "right") - 1
        starts, ends = self.log.group_starts[numbers], self.log.group_starts[numbers + 1]
        spans = np.minimum(ends - starts, MAX_SPAN)
        groups, offsets = ragged_range(spans)
        rows = np.clip(anchors - rng.integers(spans), starts, ends - spans)[groups] + offsets
        is_query = (rng.random(len(rows)) < 0.5) | (rows == anchors[groups])
        return _Sample(groups, self.log.items[rows].astype(np.int64), is_query)
