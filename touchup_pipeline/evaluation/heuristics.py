"""The simple recommenders that a team could use in place of an encoder."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from touchup_pipeline.evaluation.protocol import MODEL_VALIDATION, held_out_ranking, links_recur
from touchup_pipeline.evaluation.ranking import Scorer
from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.cooccurrence import Cooccurrence, recency
from touchup_pipeline.graph.indexing import Nodes, find_sorted
from touchup_pipeline.graph.interactions import TEST, VALID, Interactions
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.graph.structure import resource_allocation

MAX_EASE_ITEMS = 10_000
EASE_PENALTIES = (50.0, 500.0, 5_000.0)
KNN_SHRINKAGE = 10.0

Rows = Callable[[Nodes], NDArray[np.floating]]
"""Scores some sources against all nodes."""


def heuristics(graph: StoredGraph) -> dict[str, Callable[[], Scorer]]:
    """Each builds a scorer that knows only what comes before the test split."""
    if graph.log_info and not graph.log_info.is_edge_table:
        return _of_log(graph, graph.log_info.window)
    edges = graph.joined_edges("train", "valid") if graph.log_info else graph.edges("train")
    adjacency = Adjacency(edges, graph.num_nodes)
    models = {
        "popularity": lambda: _constant(adjacency.degrees),
        "resource_allocation": lambda: (
            lambda *nodes: torch.from_numpy(resource_allocation(adjacency, *nodes))
        ),
    }
    if graph.log_info and links_recur(graph):
        return models | {"counts": _of_log(graph, graph.log_info.window)["counts"]}
    return models


def sparse_cosine(vectors: csr_array) -> Scorer:
    """`vectors` has rows of unit length."""
    transposed = vectors.T.tocsr()

    def score(sources: Nodes, columns: Nodes | None) -> torch.Tensor:
        targets = transposed if columns is None else vectors[columns].T
        return torch.from_numpy((vectors[sources] @ targets).toarray())

    return score


def _of_log(graph: StoredGraph, window: int) -> dict[str, Callable[[], Scorer]]:
    log, num_nodes = graph.interactions.before(TEST), graph.num_nodes
    recent = Cooccurrence(log, num_nodes, window, recency(log))
    plain = partial(Cooccurrence, log, num_nodes, window, shared=False)
    scorer = partial(_with_tie_break, sellers=recent.totals)
    models = {
        "best_sellers": lambda: _constant(recent.totals),
        "counts": lambda: scorer(partial(_counts, plain())),
        "decayed_counts": lambda: scorer(partial(_counts, recent)),
    }
    if np.count_nonzero(recent.totals) <= MAX_EASE_ITEMS:
        return models | {"ease": lambda: scorer(_ease(log, num_nodes, _best_penalty(graph)))}
    return models | {
        "item_knn": lambda: scorer(
            partial(_item_cosines, plain(), np.bincount(log.items, minlength=num_nodes))
        )
    }


def _constant(scores: NDArray[np.number]) -> Scorer:
    row = torch.from_numpy(scores.astype(np.float32))
    return lambda sources, columns: (row if columns is None else row[columns]).repeat(
        len(sources), 1
    )


def _with_tie_break(rows: Rows, sellers: NDArray[np.number] | float = 0.0) -> Scorer:
    """Where a model has nothing to say, best sellers fill its list."""
    nudge = 1e-9 * sellers / max(np.max(sellers), 1e-30)

    def score(sources: Nodes, columns: Nodes | None) -> torch.Tensor:
        scores = rows(sources) + nudge
        return torch.from_numpy(scores if columns is None else scores[:, columns])

    return score


def _counts(pairs: Cooccurrence, sources: Nodes) -> NDArray[np.floating]:
    scores = np.zeros((len(sources), pairs.num_nodes))
    for block in pairs.blocks(sources):
        (rows, partners), weights, _ = pairs.pairs(block)
        scores[np.searchsorted(sources, block)[rows], partners] = weights
    return scores


def _item_cosines(pairs: Cooccurrence, sales: Nodes, sources: Nodes) -> NDArray[np.floating]:
    return np.asarray(
        _counts(pairs, sources)
        / (np.outer(np.sqrt(sales[sources]), np.sqrt(sales)) + KNN_SHRINKAGE)
    )


def _ease(log: Interactions, num_nodes: int, penalty: float) -> Rows:
    """EASE (Steck 2019): with P = (XᵀX + λI)⁻¹, item i scores j by −P[i, j] / P[j, j]."""
    sold, columns = np.unique(log.items, return_inverse=True)
    x = csr_array((np.ones(len(log), np.float32), columns, log.group_starts))
    gram = torch.from_numpy((x.T @ x).toarray())
    gram.diagonal().add_(penalty)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).contiguous().numpy()
    weights = np.divide(inverse, -inverse.diagonal(), out=inverse)

    def rows(sources: Nodes) -> NDArray[np.floating]:
        scores = np.zeros((len(sources), num_nodes))
        positions, was_sold = find_sorted(sold.astype(np.int64), sources)
        scores[np.flatnonzero(was_sold)[:, None], sold] = weights[positions[was_sold]]
        return scores

    return rows


def _best_penalty(graph: StoredGraph) -> float:
    if not (validation := held_out_ranking(graph, "valid", MODEL_VALIDATION)):
        return EASE_PENALTIES[1]
    fit = partial(_ease, graph.interactions.before(VALID), graph.num_nodes)
    return max(EASE_PENALTIES, key=lambda penalty: validation.mrr(_with_tie_break(fit(penalty))))
