"""Prepare a static encoder's table for training, and update only the rows that a step used."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.both import find_static_encoder
from touchup_pipeline.encoders.static import StaticEncoder
from touchup_pipeline.encoders.static_model import TEXTS_PER_CHUNK, BigramKeys, StaticModel
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.graph.indexing import run_starts, subsample
from touchup_pipeline.runtime.distributed.ranks import Ranks

BIGRAMS_PER_NODE = 8
LOG_ROWS_PER_BIGRAM = 10
MAX_BIGRAMS = 250_000
MIN_TEXTS_PER_BIGRAM = 2
MAX_TEXTS_COUNTED = 200_000
MAX_TEXTS_MEASURED = 1_000
MIN_DROPOUT, MAX_DROPOUT = 0.15, 0.4
LOG_ROWS_PER_TEXT = 125
"""For the dropout, this many rows of a log count as one more linked text."""
LEARNING_RATE = 0.1
"""As a fraction of the root mean square of the table's values."""
SECOND_MOMENT_DECAY = 0.999
MAX_DECAY_PER_UPDATE = 0.1
DECAY_EDGES = 3_000
"""The weight decay is this divided by the number of training edges, and at most 1."""


@contextmanager
def extend_static_table(
    encoder: Encoder, items: Sequence[Any], graph: TrainingGraph, max_bigrams: int | None
) -> Iterator[Callable[[], object]]:
    """Give a static encoder a trainable copy of its table, with bigrams and token dropout.

    The original model is restored on exit, unless the yielded function has been called.
    """
    static = find_static_encoder(encoder)
    if static is None:
        yield lambda: None
        return
    with ExitStack() as undo:
        undo.callback(static.set_model, original := static.get_model())
        (nodes,) = subsample(np.flatnonzero(graph.adjacency.degrees)[None], MAX_TEXTS_COUNTED)
        linked_texts = list_texts([items[node] for node in nodes.tolist()])
        if max_bigrams == 0:
            model = replace(original, table=original.table.copy(), normalize=True)
        else:
            limit = max_bigrams or choose_bigram_limit(graph)
            model = original.with_bigrams(find_frequent_bigrams(original, linked_texts, limit))
        static.set_model(model, choose_token_dropout(original, linked_texts, graph))

        def keep_extension() -> None:
            undo.pop_all()
            static.set_model(static.get_model().with_stored_precision())

        yield keep_extension


def list_texts(items: Sequence[Any]) -> list[str]:
    """An item of an encoder of both modalities is a text and an image."""
    return [item if isinstance(item, str) else item[0] for item in items]


def choose_bigram_limit(graph: TrainingGraph) -> int:
    """More rows than the data can determine would only memorize it."""
    linked_count = int(np.count_nonzero(graph.adjacency.degrees))
    limit = max(BIGRAMS_PER_NODE * linked_count, graph.log_row_count // LOG_ROWS_PER_BIGRAM)
    return min(limit, MAX_BIGRAMS)


def find_frequent_bigrams(model: StaticModel, texts: Sequence[str], limit: int) -> BigramKeys:
    """Return at most `limit` bigrams: those that the most texts contain."""
    starts = range(0, len(texts), TEXTS_PER_CHUNK)
    keys = np.concatenate([model.list_bigrams(texts[i : i + TEXTS_PER_CHUNK]) for i in starts])
    keys.sort()
    firsts = run_starts(keys)
    counts = np.diff(firsts, append=len(keys))
    most_frequent = np.argsort(-counts, kind="stable")[:limit]
    return keys[firsts[most_frequent[counts[most_frequent] >= MIN_TEXTS_PER_BIGRAM]]]


def choose_token_dropout(
    model: StaticModel, linked_texts: Sequence[str], graph: TrainingGraph
) -> float:
    """Few and long texts are memorized soonest, so they get the most dropout."""
    sample = linked_texts[:: 1 + len(linked_texts) // MAX_TEXTS_MEASURED]
    mean_length = len(model.tokenize(sample)[0]) / len(sample)
    by_length = np.interp(mean_length, [15, 60], [MIN_DROPOUT, MAX_DROPOUT])
    data_size = max(len(linked_texts), graph.log_row_count / LOG_ROWS_PER_TEXT)
    by_count = np.interp(data_size, [5_000, 30_000], [MAX_DROPOUT, MIN_DROPOUT])
    return float(min(by_length, by_count))


class TableOptimizer:
    """RMSprop with one second moment per row, and a weight decay toward the initial table.

    It has no momentum, so a row without a gradient needs no update. Each row's step is damped by
    the mean over the rows, which keeps a rare token from memorizing its few texts.
    """

    def __init__(
        self,
        encoder: StaticEncoder,
        learning_rate: float | None,
        step_count: int,
        edge_count: int,
        ranks: Ranks,
    ) -> None:
        self.table, self.step_count, self.ranks = encoder.network, step_count, ranks
        self.weight = self.table.weight.detach()
        self.initial_weight = self.weight.clone()
        self.learning_rate = learning_rate or LEARNING_RATE
        self.weight_decay = min(1, DECAY_EDGES / edge_count) * min(self.learning_rate, 1)
        self.decay_interval = max(1, int(MAX_DECAY_PER_UPDATE / self.weight_decay))
        self.unit = self.table.unit
        self.second_moments = self.weight.new_zeros(len(self.weight))

    def update_rows(self, step: int, loss_scale: Tensor) -> None:
        """`loss_scale` is the factor by which the gradients were scaled."""
        indices, gradients = self._collect_gradients()
        remaining = 1 - step / self.step_count
        norms = gradients.norm(dim=1) / loss_scale
        self.second_moments *= SECOND_MOMENT_DECAY
        self.second_moments.index_add_(0, indices, norms.square(), alpha=1 - SECOND_MOMENT_DECAY)
        correction = (1 - SECOND_MOMENT_DECAY ** (step + 1)) * self.weight.shape[1]
        deviations = (self.second_moments.index_select(0, indices) / correction).sqrt()
        divisors = (deviations + deviations.mean()).clamp(min=1e-30) * loss_scale
        if step % self.decay_interval == 0:  # this reads the entire table, so it is done rarely
            decay = 1 - math.pow(1 - remaining * self.weight_decay, self.decay_interval)
            self.weight.lerp_(self.initial_weight, decay)
        gradients *= (-remaining * self.learning_rate * self.unit / divisors)[:, None]
        self.weight.index_add_(0, indices, gradients)

    def _collect_gradients(self) -> tuple[Tensor, Tensor]:
        """Return the rows that any rank used, and their gradients summed over the ranks."""
        empty: tuple[Any, Any] = (self.weight.new_zeros(0, dtype=torch.long), self.weight[:0])
        indices, gradients = self.table.row_gradients or empty
        self.table.row_gradients = None
        if self.ranks.world_size == 1:
            return indices, gradients
        is_used = self.weight.new_zeros(len(self.weight)).index_fill_(0, indices, 1)
        torch.distributed.all_reduce(is_used)
        union = is_used.nonzero().ravel()
        sums = self.weight.new_zeros(len(union), self.weight.shape[1])
        sums.index_copy_(0, torch.searchsorted(union, indices), gradients)
        torch.distributed.all_reduce(sums)
        return union, sums
