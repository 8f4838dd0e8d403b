"""Draw splits from the nodes' ids alone, so that they hold when the graph grows or rows move."""

from enum import IntEnum
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from touchup_pipeline.graph.duplicates import shared_by_duplicates
from touchup_pipeline.graph.hashing import Hashes, hash_ids, hash_pairs, uniform
from touchup_pipeline.graph.indexing import Nodes
from touchup_pipeline.graph.interactions import COLD, TEST, TRAIN, VALID, Codes
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.graph.stored import EDGE_SPLITS

_NODE_VALID_SHARE = _NODE_TEST_SHARE = 0.2


class _Draw(IntEnum):
    EDGE = 1
    NODE = 2
    COLD = 3
    COLD_HALF = 4
    GROUP = 5


class DrawnSplits:
    def __init__(
        self, keys: pl.Series, settings: SplitSettings, contents: pl.Series | None = None
    ) -> None:
        """Nodes with equal `keys` are always split alike.

        Nodes with equal `contents` are held out together, or an encoder would have seen them.
        """
        self._settings = settings
        self._hashes: Hashes = hash_ids(keys, settings.seed)
        self._node_hashes = self._hashes
        if contents is not None:
            self._node_hashes = shared_by_duplicates(self._hashes, contents)
        self._is_cold = uniform(self._node_hashes, _Draw.COLD) < settings.cold

    def of_edges(self, src: Nodes, dst: Nodes) -> Codes:
        draws = uniform(hash_pairs(self._hashes[src], self._hashes[dst]), _Draw.EDGE)
        codes = _divide(draws, self._settings.valid, self._settings.test)
        codes[self._is_cold[src] | self._is_cold[dst]] = COLD
        return codes

    def of_nodes(self) -> pl.Series:
        draws = uniform(self._node_hashes, _Draw.NODE)
        return _named(_divide(draws, _NODE_VALID_SHARE, _NODE_TEST_SHARE))

    def of_groups(self, groups: Hashes) -> Codes:
        seeded = hash_pairs(groups, hash_ids(pl.Series([""]), self._settings.seed))
        return _divide(uniform(seeded, _Draw.GROUP), self._settings.valid, self._settings.test)

    def cold_halves(self) -> Codes:
        """`VALID` or `TEST` for a cold node, and `TRAIN` for the others."""
        halves = _divide(uniform(self._node_hashes, _Draw.COLD_HALF), 0.5, 0.5)
        return np.where(self._is_cold, halves, TRAIN)

    @cached_property
    def content_classes(self) -> NDArray[np.intp]:
        """A number for each node, which is equal for those that are held out together."""
        return np.unique(self._node_hashes, return_inverse=True)[1]


def cold_column(halves: Codes) -> pl.Series:
    """`valid` or `test` for a cold node, and null for the others."""
    return _named(halves).scatter(np.flatnonzero(halves == TRAIN), None)


def _divide(draws: NDArray[np.float64], valid: float, test: float) -> Codes:
    # From opposite ends, so that changing one share leaves the other's members alone.
    return np.where(draws < test, TEST, np.where(draws >= 1 - valid, VALID, TRAIN))


def _named(codes: Codes) -> pl.Series:
    return pl.Series(EDGE_SPLITS).gather(codes)
