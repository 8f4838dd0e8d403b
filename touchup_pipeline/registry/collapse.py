"""Detect an encoder that maps all items to nearly the same direction."""

from typing import NamedTuple

import numpy as np

from touchup_pipeline.recommender.nearest import VectorSearch

MAX_SAMPLED_ITEMS = 2_000
MIN_COLLAPSED_COSINE = 0.95
MIN_CONTRACTION = 4
"""How many times smaller than the pretrained encoder's the mean cosine distance must be."""


class MeanCosines(NamedTuple):
    """The mean pairwise cosine of each encoder in a promotion."""

    new: float
    pretrained: float
    champion: float = 0.0


def compute_mean_cosine(search: VectorSearch) -> float:
    """Return the mean pairwise cosine of the items with content, or 0 for fewer than two."""
    nodes = np.flatnonzero(search.lengths)
    if len(nodes) < 2:
        return 0.0
    nodes = np.sort(np.random.default_rng(0).permutation(nodes)[:MAX_SAMPLED_ITEMS])
    total = search.unit_rows(nodes).sum(axis=0, dtype=np.float64)
    return float((total @ total - len(nodes)) / (len(nodes) * (len(nodes) - 1)))


def is_collapsed(mean_cosine: float, pretrained_mean_cosine: float) -> bool:
    """A high cosine alone is no collapse: some pretrained models have one on any catalog.

    Example:
        >>> is_collapsed(0.998, 0.85), is_collapsed(0.97, 0.96), is_collapsed(0.8, 0.1)
        (True, False, False)
    """
    distance, pretrained_distance = 1 - mean_cosine, 1 - pretrained_mean_cosine
    is_contracted = MIN_CONTRACTION * max(distance, 1e-6) < pretrained_distance
    return mean_cosine > MIN_COLLAPSED_COSINE and is_contracted
