"""The one ranking protocol, shared by checkpoint selection, the benchmark and promotion."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from touchup_pipeline.evaluation.baskets import Baskets
from touchup_pipeline.evaluation.ranking import LinkRanking, PooledRanking
from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import (
    Edges,
    Nodes,
    both_directions,
    find_sorted,
    pack,
    subsample,
)
from touchup_pipeline.graph.interactions import Interactions
from touchup_pipeline.graph.stored import EDGE_SPLITS, StoredGraph

HeldOut = Literal["valid", "test"]

MIN_REPEAT_SHARE = 0.05
"""If this many of the validation edges repeat a training edge, a neighbor is a fair answer."""
MAX_TARGET_QUERIES = 300_000
NEW_TARGET_WEIGHT = 0.2
"""A drawn cold node has all its links held out, where another node has only a share of them."""


class Lineage(Protocol):
    """What an earlier encoder has trained on, which no comparison with it may use."""

    def has_edges(self, edges: Edges) -> NDArray[np.bool_]: ...

    def has_nodes(self, nodes: Nodes) -> NDArray[np.bool_]: ...

    def has_rows(self, rows: Interactions) -> NDArray[np.bool_] | None:
        """None if only its edges are known."""


@dataclass(frozen=True)
class Budget:
    """Limits that keep an evaluation from growing with the square of the graph."""

    max_queries: int
    max_scores: int
    """The most queries times negatives."""
    max_nodes: int
    """In a larger graph, targets are ranked against `num_sampled` fixed negatives."""
    num_sampled: int


ENCODER_VALIDATION = Budget(60_000, 2**29, 50_000, 50_000)
"""For choosing a checkpoint."""
MODEL_VALIDATION = Budget(4_000, 2**28, 200_000, 1_000)
"""For GNNs, which validate many times, and for comparing recommenders."""
TEST = Budget(60_000, 2**31, 300_000, 1_000)


def link_ranking(
    links: Edges,
    known: Edges,
    candidates: NDArray[np.bool_],
    budget: Budget = ENCODER_VALIDATION,
    both_ends: bool = True,
) -> LinkRanking | None:
    """Set up the filtered ranking of some held-out links.

    Args:
        links: The links to predict, of shape `[2, E]`.
        known: Other true edges. Neither these nor the links count as negatives.
        candidates: Which nodes may be negatives, of shape `[N]`.
        budget: How many links and negatives to use at most.
        both_ends: Whether each link is also predicted from its target.

    Returns:
        The ranking, or `None` if there are no links.

    Example:
        >>> ranking = link_ranking(np.array([[0], [1]]), np.array([[0], [2]]), np.ones(4, bool))
        >>> ranking.queries.tolist()
        [[0, 1], [1, 0]]
    """
    if not links.size:
        return None
    sampled, count = _negatives_and_count(candidates, budget)
    queries = (
        both_directions(subsample(links, count // 2)) if both_ends else subsample(links, count)
    )
    filtered = _neighbors_of(queries[0], np.concatenate([known, links], axis=1), len(candidates))
    return LinkRanking(queries, filtered, candidates, sampled, both_ends)


def held_out_ranking(
    graph: StoredGraph,
    split: HeldOut,
    budget: Budget = ENCODER_VALIDATION,
    cold: bool = False,
    lineage: Lineage | None = None,
) -> LinkRanking | None:
    """Rank a split's links from both ends, or with `cold` only from its cold nodes.

    Validation knows nothing of the test split. What the `lineage` has trained on is left out.
    """
    if not graph.log_info:
        return link_ranking(
            *_held_out_links(graph, split, cold, lineage), budget, both_ends=not cold
        )
    if budget is TEST:  # a top-20 list means something only among all items
        budget = replace(budget, max_nodes=graph.num_nodes)
    sampled, count = _negatives_and_count(graph.has_content, budget)
    baskets = _held_out_baskets(graph, split, cold, lineage, count)
    if not len(baskets.items):
        return None
    earlier = EDGE_SPLITS[: EDGE_SPLITS.index(split)]
    known = np.empty((2, 0), np.int64) if links_recur(graph) else graph.joined_edges(*earlier)
    filtered = _neighbors_of(baskets.items, known, graph.num_nodes)
    return LinkRanking(
        baskets.sample_pairs(), filtered, graph.has_content, sampled, baskets=baskets
    )


def encoder_validation(graph: StoredGraph) -> PooledRanking | None:
    """Cold links count too, since a new item has nothing but its vector and its words."""
    rankings = [held_out_ranking(graph, "valid", cold=cold) for cold in (False, True)]
    return PooledRanking(list(filter(None, rankings))) if rankings[0] else None


def validation_targets(graph: StoredGraph, lineage: Lineage | None = None) -> csr_array:
    """The weight of each validation link from each of its ends, for a ranker to learn from."""
    if graph.log_info:
        baskets = _held_out_baskets(graph, "valid", False, lineage, MAX_TARGET_QUERIES)
        sizes = np.diff(baskets.targets.indptr)
        links, weights = baskets.pairs, np.repeat(1 / sizes, sizes)
    else:
        warm, cold = (_held_out_links(graph, "valid", cold, lineage)[0] for cold in (False, True))
        links = np.concatenate([both_directions(warm), cold, cold[::-1]], axis=1)
        weights = np.ones(links.shape[1])
        weights[len(weights) - cold.shape[1] :] = NEW_TARGET_WEIGHT
    return csr_array((weights.astype(np.float32), links), (graph.num_nodes, graph.num_nodes))


def links_recur(graph: StoredGraph) -> bool:
    """Whether an item's existing neighbors are among the answers to predict."""
    if not graph.log_info or not graph.log_info.is_edge_table:
        return graph.log_info is not None
    _, repeats = find_sorted(np.sort(pack(*graph.edges("train"))), pack(*graph.edges("valid")))
    return bool(repeats.sum() >= MIN_REPEAT_SHARE * len(repeats))


def _held_out_links(
    graph: StoredGraph, split: HeldOut, cold: bool, lineage: Lineage | None
) -> tuple[Edges, Edges, NDArray[np.bool_]]:
    """The links to predict, the other known edges, and the candidates."""
    links = graph.cold_links(split) if cold else graph.edges(split, among=graph.has_content)
    candidates = graph.has_content
    if split == "test":
        known = graph.joined_edges(*EDGE_SPLITS)
    elif cold:
        known, candidates = links, candidates & ~graph.equals("cold", "test")
    else:
        known = graph.joined_edges("train", "valid")
    if lineage:
        others = graph.joined_edges("test", "cold")
        learned = others[:, lineage.has_edges(others)]
        known = np.concatenate([known, learned], axis=1)
        # A node is not new to an encoder that trained on any of its edges.
        links = links[:, ~(np.isin(links[0], learned) if cold else lineage.has_edges(links))]
    return links, known, candidates


def _held_out_baskets(
    graph: StoredGraph, split: HeldOut, cold: bool, lineage: Lineage | None, max_queries: int
) -> Baskets:
    code = np.uint8(EDGE_SPLITS.index(split))
    rows = graph.interactions.held_out(code)
    rows = rows[graph.has_content[rows.items]]
    is_target = rows.splits == code
    may_ask = graph.equals("cold", split) if cold else graph.has_content
    if not lineage:
        return Baskets.of(rows, is_target, may_ask, max_queries)
    if cold:
        may_ask = may_ask & ~lineage.has_nodes(np.arange(graph.num_nodes))
    if (seen := lineage.has_rows(rows)) is not None:
        return Baskets.of(rows, is_target & ~seen, may_ask, max_queries)
    baskets = Baskets.of(rows, is_target, may_ask, max_queries)
    return baskets.where(~lineage.has_edges(baskets.pairs))


def _negatives_and_count(candidates: NDArray[np.bool_], budget: Budget) -> tuple[Nodes | None, int]:
    """The sampled negatives, if any, and how many queries the budget allows."""
    sampled = None
    if len(candidates) > budget.max_nodes:
        sampled = np.random.default_rng(0).permutation(np.flatnonzero(candidates))
        sampled = sampled[: budget.num_sampled]
    negatives = len(candidates if sampled is None else sampled)
    return sampled, min(budget.max_queries, budget.max_scores // negatives)


def _neighbors_of(sources: Nodes, edges: Edges, num_nodes: int) -> Adjacency:
    is_source = np.bincount(sources, minlength=num_nodes) > 0
    outgoing = [side[:, is_source[side[0]]] for side in (edges, edges[::-1])]
    return Adjacency(np.concatenate(outgoing, axis=1), num_nodes, directed=True)
