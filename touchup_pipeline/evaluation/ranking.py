"""Rank held-out links."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.encoders.prepacking import PrepackedLinear
from touchup_pipeline.evaluation.baskets import TOP_K, Baskets
from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import Edges, Nodes, Vectors, distinct
from touchup_pipeline.runtime.device import to_device
from touchup_pipeline.runtime.memory import reusing_memory

SCORES_PER_BLOCK = 2**22
QUERIES_PER_BLOCK = (64, 512)
MIN_SCORES_BY_ROW = 8_192
"""On a CPU, longer rows are compared one at a time, which keeps them in the cache."""

Values = NDArray[np.float64]
Scorer = Callable[[Nodes, Nodes | None], Tensor]
"""Scores each source against each of some nodes, or with None against all: [Q, C]."""


def mean_rank(positives: Tensor, negatives: Tensor, rows: Nodes | None = None) -> Tensor:
    r"""Rank each positive among its negatives, as OGB's evaluator does.

    .. math::
        \mathrm{rank} = 1 + |\{n : s_n > s_p\}| + |\{n : s_n = s_p\}| / 2

    Args:
        positives: The scores of the targets, of shape `[Q]`.
        negatives: The scores of their negatives, of shape `[Q, R]`.
        rows: Each target's row of `negatives`, if several targets share one.

    Returns:
        The ranks, of shape `[Q]`.

    Example:
        >>> mean_rank(torch.tensor([0.5]), torch.tensor([[0.9, 0.5, 0.5, 0.1]]))
        tensor([3.])
    """
    rows = np.arange(len(positives)) if rows is None else rows
    if negatives.is_cpu and negatives.shape[1] >= MIN_SCORES_BY_ROW:
        scores, count = negatives.numpy(), np.count_nonzero
        pairs = zip(rows.tolist(), positives.numpy(), strict=True)
        return (
            1 + torch.tensor([count(scores[r] > p) + count(scores[r] >= p) for r, p in pairs]) / 2
        )
    own = negatives.index_select(0, to_device(rows, negatives.device))
    return 1 + (own.sub_(positives[:, None]).sign_().sum(1) + negatives.shape[1]) / 2


def rank_metrics(ranks: Values) -> dict[str, Values]:
    return {"mrr": 1 / ranks} | {f"hits_at_{k}": (ranks <= k).astype(np.float64) for k in (1, 10)}


def unit_rows(vectors: NDArray[np.float32], device: torch.device) -> Tensor:
    """Vectors whose dot product is the cosine."""
    rows = to_device(np.array(vectors, np.float32), device)
    return F.normalize(rows, dim=1, out=rows)


def dot_product(vectors: Tensor, nodes: Nodes | None = None) -> Scorer:
    """`vectors` has a row for each of the sorted `nodes`, by default all."""
    if not vectors.sum().isfinite():
        raise ValueError("cannot rank vectors that are not finite")

    def rows(wanted: Nodes) -> Tensor:
        places = wanted if nodes is None else np.searchsorted(nodes, wanted)
        return vectors.index_select(0, to_device(places, vectors.device))

    with_every_row = cache(partial(_product_with, vectors))

    def score(sources: Nodes, columns: Nodes | None) -> Tensor:
        if columns is None or columns is nodes:
            return with_every_row()(rows(sources))
        return _product_with(rows(columns))(rows(sources))

    return score


def _product_with(targets: Tensor) -> Callable[[Tensor], Tensor]:
    """Torch's usual fp32 product has half of oneDNN's speed on AMD processors."""
    if targets.is_cpu and torch.backends.mkldnn.is_available():
        return PrepackedLinear(targets, None, QUERIES_PER_BLOCK[0])
    return partial(F.linear, weight=targets)


def _cells(scores: Tensor, rows: Nodes, columns: Nodes) -> Tensor:
    return to_device(rows * scores.shape[1] + columns, scores.device)


def _filter_out(scores: Tensor, rows: Nodes, columns: Nodes) -> None:
    """A column of -1 is passed over."""
    cells = _cells(scores, rows[columns >= 0], columns[columns >= 0])
    scores.put_(cells, scores.new_full(cells.shape, -torch.inf))


@dataclass(frozen=True)
class LinkRanking:
    """From the source of each query, rank its target among the negatives.

    The source itself and its `known` neighbors, which include the target, are filtered out.
    """

    queries: Edges
    known: Adjacency
    candidates: NDArray[np.bool_]
    sampled: Nodes | None = None
    """A fixed sample of the candidates to use as negatives, in place of all of them."""
    both_ends: bool = False
    """Whether the second half of the queries is the first half reversed."""
    baskets: Baskets | None = None
    """For a log. Each query's target is then one of the others in its basket."""

    @property
    def num_links(self) -> int:
        return len(self.queries[0]) // (2 if self.both_ends else 1)

    @property
    def clusters(self) -> Nodes:
        """Equal for queries that are not independent: those of one basket, edge or source."""
        if self.baskets:
            return self.baskets.groups
        if self.both_ends:
            return np.tile(np.arange(self.num_links), 2)
        return np.unique_inverse(self.queries[0]).inverse_indices

    @cached_property
    def nodes(self) -> Nodes:
        """The nodes that a scorer is asked about, in ascending order."""
        if self.sampled is None:
            return np.arange(len(self.candidates))
        return distinct(np.append(self.sampled, self.queries))

    @torch.no_grad()
    @reusing_memory()
    def evaluate(self, scorer: Scorer) -> dict[str, Values]:
        """Return each metric's value for each query. A log also gets those of top-20 lists."""
        order, ranks, lists = zip(*self._ranked_blocks(scorer), strict=True)
        back = np.argsort(np.concatenate(order))
        metrics = rank_metrics(torch.cat(ranks).cpu().numpy()[back].astype(np.float64))
        if self.baskets is None or self.sampled is not None:
            return metrics
        top = torch.cat(lists).cpu().numpy()[back]
        return metrics | self.baskets.list_metrics(top, int(self.candidates.sum()))

    def _ranked_blocks(self, scorer: Scorer) -> Iterator[tuple[Nodes, Tensor, Tensor]]:
        """Yield the queries' numbers, ranks and top lists. None of it makes a GPU wait."""
        listed = TOP_K if self.baskets is not None and self.sampled is None else 0
        for queries, rows, positives, scores, columns in self._blocks(scorer):
            best, nodes = scores.topk(min(listed, scores.shape[1]))
            lists = F.pad(
                nodes.masked_fill(best == -torch.inf, -1), (0, listed - nodes.shape[1]), value=-1
            )
            # A target is no negative of its own query, though it may be one of the source's others.
            own = scores.take(_cells(scores, rows, columns.clip(min=0)))
            own = own.masked_fill(to_device(columns < 0, own.device), -torch.inf)
            ranks = mean_rank(positives, scores, rows) - mean_rank(positives, own[:, None]) + 1
            yield queries, ranks, lists.index_select(0, to_device(rows, scores.device))

    def _blocks(self, scorer: Scorer) -> Iterator[tuple[Nodes, Nodes, Tensor, Tensor, Nodes]]:
        """Score the queries in the order of their sources, so that each is scored about once.

        Yields the queries' numbers, their rows of the scores, the targets' scores, the negatives'
        scores with −∞ where filtered, and the targets' columns among those or -1.
        """
        negatives = self.nodes if self.sampled is None else self.sampled
        # With few negatives, each block scores only its own targets beside them.
        columns = self.nodes if len(self.nodes) <= 2 * len(negatives) else negatives
        column_of = np.full(len(self.candidates), -1)
        column_of[columns] = np.arange(len(columns))
        excluded = np.flatnonzero(~(self.candidates[columns] & np.isin(columns, negatives)))
        by_source = np.argsort(self.queries[0], kind="stable")
        size = np.clip(SCORES_PER_BLOCK // len(columns), *QUERIES_PER_BLOCK)
        for start in range(0, self.queries.shape[1], size):
            queries = by_source[start : start + size]
            anchors, targets = self.queries[:, queries]
            sources, rows = np.unique(anchors, return_inverse=True)
            if columns is self.nodes:
                scores = scorer(sources, None if self.sampled is None else columns)
                positives = scores.take(_cells(scores, rows, column_of[targets]))
            else:
                scores = scorer(sources, np.concatenate([columns, targets]))
                positives = scores.take(_cells(scores, rows, len(columns) + np.arange(len(rows))))
                scores = scores[:, : len(columns)]
            for row, node in (self.known.neighbors(sources), (np.arange(len(sources)), sources)):
                _filter_out(scores, row, column_of[node])
            scores.index_fill_(1, to_device(excluded, scores.device), -torch.inf)
            yield queries, rows, positives, scores, column_of[targets]

    def mrr(self, scorer: Scorer) -> float:
        return float(self.evaluate(scorer)["mrr"].mean())

    def cosine(self, vectors: Vectors, device: torch.device) -> Scorer:
        """`vectors` has a row for each node of the graph, or only for each of `nodes`."""
        rows = vectors if len(vectors) == len(self.nodes) else vectors[self.nodes]
        return dot_product(unit_rows(rows, device), self.nodes)

    def cosine_mrr(self, vectors: Vectors, device: torch.device) -> float:
        return self.mrr(self.cosine(vectors, device))


@dataclass(frozen=True)
class PooledRanking:
    """Several rankings of one graph, in which every link counts the same."""

    parts: list[LinkRanking]

    @property
    def num_links(self) -> int:
        return sum(part.num_links for part in self.parts)

    @cached_property
    def nodes(self) -> Nodes:
        return distinct(np.concatenate([part.nodes for part in self.parts]))

    def cosine_mrr(self, vectors: Vectors, device: torch.device) -> float:
        if len(vectors) == len(self.nodes):
            rows = [np.searchsorted(self.nodes, part.nodes) for part in self.parts]
        else:
            rows = [part.nodes for part in self.parts]
        mrrs = [p.cosine_mrr(vectors[r], device) for p, r in zip(self.parts, rows, strict=True)]
        return float(np.average(mrrs, weights=[part.num_links for part in self.parts]))


Validation = LinkRanking | PooledRanking
