"""Find fees: items such as shipping, which are added to many orders whatever those contain."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from touchup_pipeline.graph.indexing import Nodes
from touchup_pipeline.graph.interactions import Interactions
from touchup_pipeline.graph.log import has_pair

MIN_GROUPS = 100
"""Fewer groups cannot distinguish a fee from a best seller."""
MAX_SAMPLED_GROUPS = 50_000
MIN_GROUP_FRACTION = 0.2
MAX_UNDERSIZED_FRACTION = 0.01
"""Of the groups with a fee, how many may be smaller without it than every other group."""
MAX_SIZE_CORRELATION = 0.1
MAX_EXPLAINED_VARIANCE = 0.015
"""Of the variance of a fee's presence, the fraction that the other items may explain."""
MAX_FEES = 3
MIN_FREQUENCY_RATIO = 2
"""How many times as frequent the fees are as the next item that is independent of the others."""
TESTED_ITEMS = 10


def find_fees(log: Interactions, num_nodes: int) -> Nodes:
    """Return the sorted items that are in many groups, independently of the groups' other items.

    A best seller fails at least one of three tests: it is bought alone or completes a group of the
    minimum size, it is more frequent in large groups, or it is more frequent with certain items.
    """
    # Groups are sorted by hash, so the first ones are a random sample.
    log = log[: log.group_starts[: MAX_SAMPLED_GROUPS + 1][-1]]
    sizes, no_fees = np.diff(log.group_starts), np.empty(0, np.int64)
    if len(sizes) < MIN_GROUPS:
        return no_fees
    cells = (np.repeat(np.arange(len(sizes)), sizes), log.items)
    membership = csr_array((np.ones(len(log), np.bool_), cells), (len(sizes), num_nodes))
    fractions = membership.sum(0) / len(sizes)
    if fractions.max() < MIN_GROUP_FRACTION:
        return no_fees
    membership = membership.astype(np.float64)
    frequent_items = np.argsort(-fractions, kind="stable")[:TESTED_ITEMS]
    items = np.array(
        [item for item in frequent_items if fractions[item] and _is_independent(membership, item)],
        np.int64,
    )
    next_fractions = np.append(fractions[items], 0)[1:]
    is_cutoff = fractions[items] >= (MIN_FREQUENCY_RATIO * next_fractions).clip(MIN_GROUP_FRACTION)
    cutoffs = np.flatnonzero(is_cutoff[:MAX_FEES])
    if not cutoffs.size:
        return no_fees
    fees = np.sort(items[: cutoffs[-1] + 1])
    return fees if has_pair(log, ~np.isin(log.items, fees)) else no_fees


def _is_independent(membership: csr_array, item: int) -> bool:
    has_item = membership[:, [item]].toarray()[:, 0] > 0
    other_counts = membership.sum(1) - has_item
    min_size = other_counts[~has_item].min() if not has_item.all() else 1
    if np.mean(other_counts[has_item] < min_size) > MAX_UNDERSIZED_FRACTION:
        return False
    if has_item.all():
        return True
    return not (
        _depends_on_size(has_item, other_counts) or _depends_on_items(membership, item, has_item)
    )


def _depends_on_size(has_item: NDArray[np.bool_], other_counts: NDArray[np.float64]) -> bool:
    """Only a positive correlation counts, because large orders often ship for free."""
    log_sizes = np.log1p(other_counts)
    covariance = np.cov(has_item, log_sizes)[0, 1]
    max_correlation = max(MAX_SIZE_CORRELATION, 2 / np.sqrt(len(has_item)))
    return bool(covariance > max_correlation * has_item.std() * log_sizes.std() + 1e-12)


def _depends_on_items(membership: csr_array, item: int, has_item: NDArray[np.bool_]) -> bool:
    """Whether the item's rate varies among the other items by more than sampling explains."""
    totals, joint_counts = membership.sum(0), has_item @ membership
    is_partner = (totals > 0) & (np.arange(len(totals)) != item)
    totals, joint_counts = totals[is_partner], joint_counts[is_partner]
    rate = joint_counts.sum() / totals.sum()
    chi_squared = ((joint_counts - rate * totals) ** 2 / totals).sum() / (rate * (1 - rate))
    max_excess = max(MAX_EXPLAINED_VARIANCE * totals.sum(), 3 * np.sqrt(2 * len(totals)))
    return bool(chi_squared - len(totals) > max_excess)
