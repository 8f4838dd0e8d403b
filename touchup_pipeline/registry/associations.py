"""Test whether the item pairs that a served index knows are still associated in a new log.

Strong pairs are ranked by the cosine of their counts. Plain counts would not do: best sellers are
every item's most frequent partners even in a shuffled log.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from touchup_pipeline.graph.cooccurrence import Cooccurrence
from touchup_pipeline.graph.indexing import Edges, Nodes, pack, pack_undirected
from touchup_pipeline.graph.outliers import find_inlier_range
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.catalog import Links
from touchup_pipeline.recommender.index import Index

MAX_SAMPLED_ITEMS = 1_000
SERVED_PARTNERS, NEW_PARTNERS = 5, 20
"""One of an item's top `SERVED_PARTNERS` is retained if it is among its top `NEW_PARTNERS` now."""
MAX_PARTNER_FRACTION = 0.25
"""In a small catalog, `NEW_PARTNERS` is reduced to this fraction of the items."""
MIN_PAIRS = 30
"""With fewer served pairs in the overlap, two periods count as disjoint."""
MIN_REQUIRED_PAIRS = 8
"""If fewer retained pairs are required, their absence can be chance."""
MIN_RETAINED_IN_OVERLAP, MIN_RETAINED_WITHOUT_TIMES = 0.4, 0.1
"""Fractions of the pairs that chance would not retain."""
MIN_RETAINED_OF_RECURRING = 0.25


@dataclass(frozen=True)
class PairRetention:
    pair_count: int = 0
    retained_count: int = 0
    min_fraction: float = 0.0

    @property
    def is_too_low(self) -> bool:
        required_count = self.min_fraction * self.pair_count
        return required_count >= MIN_REQUIRED_PAIRS and self.retained_count < required_count


def measure_pair_retention(index: Index, graph: StoredGraph, node_map: Nodes) -> PairRetention:
    """Count how many of the index's strongest pairs are strong in the log of `graph`.

    The required fraction depends on which served rows the new log can be expected to contain:

    - If the periods overlap, only the pairs that were seen in the overlap are tested.
    - Without times, any row may have expired, so the required fraction is lower.
    - If the periods are disjoint, it depends on how often the served pairs recurred before.

    Args:
        index: The served index, which was built from a log.
        graph: The new graph, which has a log.
        node_map: Each served node's row in `graph`, or -1 if it is not to be tested.
    """
    assert graph.log_info
    log, edges = graph.interactions, pl.read_parquet(index.graph.edges_path)
    pairs = _sample_served_pairs(Links.load(index.folder), node_map >= 0)
    is_sold = np.bincount(log.items, minlength=graph.num_nodes) > 0
    chance = min(NEW_PARTNERS / is_sold.sum(), MAX_PARTNER_FRACTION)
    max_rank = max(SERVED_PARTNERS, round(chance * is_sold.sum()))
    logs, min_fraction = [log], chance + (1 - chance) * MIN_RETAINED_WITHOUT_TIMES
    if log.times is not None and "time" in edges.columns:
        edge_times = edges["time"].to_physical().to_numpy()
        start, end = _find_period(log.times)[0], _find_period(edge_times)[1]
        recent_edges = pack(edges["src"].to_numpy(), edges["dst"].to_numpy())[edge_times >= start]
        is_recent = np.isin(pack_undirected(*pairs), recent_edges)
        if is_recent.sum() >= MIN_PAIRS:
            pairs = pairs[:, is_recent]
            min_fraction = chance + (1 - chance) * MIN_RETAINED_IN_OVERLAP
            logs.append(log[log.times <= end])  # many newer rows can displace any pair
        else:
            pairs = pairs[:, is_sold[node_map[pairs]].all(axis=0)]
            min_fraction = MIN_RETAINED_OF_RECURRING * _measure_recurrence(index.graph)
    for rows in logs:
        cooccurrence = Cooccurrence(rows, graph.num_nodes, graph.log_info.window, shared=False)
        retained_count = _count_strong_pairs(node_map[pairs], cooccurrence, max_rank)
        retention = PairRetention(pairs.shape[1], retained_count, float(min_fraction))
        if not retention.is_too_low:
            break
    return retention


def _find_period(times: NDArray[np.int64]) -> tuple[int, int]:
    """Return when the rows begin and end, apart from outliers and the earliest 2% of them."""
    start, end = find_inlier_range(times)
    inliers = times[(times >= start) & (times <= end)]
    return int(np.quantile(inliers, 0.02)), int(inliers.max())


def _measure_recurrence(graph: StoredGraph) -> float:
    """Return the fraction of the held-out edges that are also training edges."""
    held_out = pack(*graph.joined_edges("valid", "test"))
    return float(np.isin(held_out, pack(*graph.edges("train"))).sum() / max(len(held_out), 1))


def _sample_served_pairs(links: Links, is_tested: NDArray[np.bool_]) -> Edges:
    assert links.counts is not None
    items = np.flatnonzero(is_tested & (links.counts.sizes > 0))
    items = np.random.default_rng(0).permutation(items)[:MAX_SAMPLED_ITEMS]
    counts = links.counts.take(items)
    counts = counts.where(is_tested[counts.indices])
    scores = counts.data / np.sqrt(links.popularity[counts.indices, -1])
    strongest = counts.with_data(scores).top(SERVED_PARTNERS)
    return np.stack([items[strongest.rows], strongest.indices])


def _count_strong_pairs(pairs: Edges, cooccurrence: Cooccurrence, max_rank: int) -> int:
    """Count the `pairs` whose second item ranks up to `max_rank` among the first one's partners."""
    sales = np.bincount(cooccurrence.log.items)
    keys, strong_count = pack(*pairs), 0
    for items in cooccurrence.blocks(np.unique(pairs[0])):
        (owners, partners), counts, _ = cooccurrence.pairs(items)
        scores = pl.DataFrame({"owner": owners, "score": counts / np.sqrt(sales[partners])})
        ranks = scores.select(pl.col("score").rank("min", descending=True).over("owner"))
        is_strong = ranks.to_series().to_numpy() <= max_rank
        strong_count += int(np.isin(keys, pack(items[owners], partners)[is_strong]).sum())
    return strong_count
