"""A log's held-out baskets as queries: each item is asked for the basket's other items."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from touchup_pipeline.graph.indexing import Edges, Nodes, distinct, ragged_range
from touchup_pipeline.graph.interactions import Interactions

TOP_K = 20
MAX_BASKET = 50
"""A larger basket is a wholesale order or a binge, and is left out."""
MIN_QUERIES = 1_000
"""Where leaving out the large baskets leaves fewer queries than this, they are cut up instead."""


@dataclass(frozen=True)
class Baskets:
    items: Nodes
    """Each query's item."""
    targets: csr_array
    """[queries, N]: 1 for the other items of the query's basket."""
    groups: Nodes
    """Each query's basket, numbered from 0."""

    @classmethod
    def of(
        cls,
        rows: Interactions,
        is_target: NDArray[np.bool_],
        may_ask: NDArray[np.bool_],
        max_queries: int,
    ) -> Self:
        """`is_target` marks the rows to predict, and `may_ask` the items that may be queries."""
        first, end = (bound.astype(np.int64) for bound in rows.group_bounds())
        is_query, is_small = may_ask[rows.items] & (end - first > 1), end - first <= MAX_BASKET
        if ((end - first > 1) & is_small).sum() >= MIN_QUERIES:
            is_query &= is_small
        first += (np.arange(len(rows)) - first) // MAX_BASKET * MAX_BASKET
        end = np.minimum(end, first + MAX_BASKET)
        # Groups are in the order of their hashes, so the first ones are a random sample.
        queries = np.flatnonzero(is_query)[:max_queries]
        owners, offsets = ragged_range((end - first)[queries])
        others, items = first[queries][owners] + offsets, rows.items[queries].astype(np.int64)
        kept = is_target[others] & (rows.items[others] != items[owners])
        pairs = (owners[kept], rows.items[others[kept]])
        targets = csr_array((np.ones(kept.sum(), np.float32), pairs), (len(queries), len(may_ask)))
        return cls(items, targets, rows.groups[queries].view(np.int64)).where(None)

    def where(self, is_kept: NDArray[np.bool_] | None) -> Self:
        """Keep these entries of `targets`, and the queries that still have one."""
        targets = self.targets.copy()
        targets.data *= True if is_kept is None else is_kept
        targets.eliminate_zeros()
        asked = np.flatnonzero(np.diff(targets.indptr))
        return type(self)(
            self.items[asked], targets[asked], np.unique(self.groups[asked], return_inverse=True)[1]
        )

    @property
    def pairs(self) -> Edges:
        """The query's item and the target, for each entry of `targets`."""
        return np.stack([np.repeat(self.items, np.diff(self.targets.indptr)), self.targets.indices])

    def sample_pairs(self) -> Edges:
        """One target for each query, so that a large basket does not count quadratically."""
        draws = np.random.default_rng(0).integers(np.diff(self.targets.indptr))
        return np.stack([self.items, self.targets.indices[self.targets.indptr[:-1] + draws]])

    def list_metrics(self, lists: Nodes, num_candidates: int) -> dict[str, NDArray[np.float64]]:
        r"""Score each query's top-20 list.

        .. math::
            \mathrm{NDCG} = \frac{\sum_{r \le 20} h_r / \log_2(r + 1)}
            {\sum_{r \le \min(T, 20)} 1 / \log_2(r + 1)}, \quad
            \mathrm{Recall} = \frac{\sum_{r \le 20} h_r}{T}

        Here h is 1 where the list has a target, and T is the number of targets.

        Args:
            lists: The recommended items, of shape `[queries, 20]`, with -1 for an empty place.
            num_candidates: The size of the catalog.

        Returns:
            Each query's NDCG and recall, and the share of the catalog that is in any list.
        """
        queries = np.repeat(np.arange(len(lists)), TOP_K)
        hits = self.targets[queries, lists.clip(min=0).ravel()].reshape(lists.shape) * (lists >= 0)
        counts, discounts = np.diff(self.targets.indptr), 1 / np.log2(np.arange(TOP_K) + 2)
        return {
            "recall_at_20": hits.sum(1) / counts,
            "ndcg_at_20": hits @ discounts / discounts.cumsum()[np.minimum(counts, TOP_K) - 1],
            "coverage_at_20": np.full(
                len(lists), len(distinct(lists[lists >= 0])) / num_candidates
            ),
        }
