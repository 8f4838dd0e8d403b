"""An order log as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.graph.indexing import Nodes, run_starts

TRAIN, VALID, TEST, COLD = np.arange(4, dtype=np.uint8)
Codes = NDArray[np.uint8]
"""Splits, as positions in `EDGE_SPLITS`."""

HISTORY = 5
"""How many of a user's earlier items are paired with those of a held-out period."""
LOG_KEY = "touchup.log"


@dataclass(frozen=True)
class LogInfo:
    """How the graph was derived. It is stored as JSON in the interactions' parquet metadata."""

    window: int
    is_edge_table: bool
    """Whether each group is one of the user's own timed edges, which are all kept."""
    valid_from: int | None = None
    """Where the split is by time, when the held-out rows begin. Every training row is earlier."""
    test_from: int | None = None
    fees: Sequence[int] = ()
    """The nodes whose rows were dropped as fees. They are never recommended."""


@dataclass(frozen=True)
class Interactions:
    """A row for each item of each group, which is an order, a user or a timed edge.

    Rows are sorted by group, and within a group by split and then by time.
    """

    groups: NDArray[np.uint64]
    """A hash of the group's id."""
    items: NDArray[np.int32]
    splits: Codes
    times: NDArray[np.int64] | None = None
    """Microseconds since 1970."""
    weights: NDArray[np.float32] | None = None
    """The user's own, for an edge table."""

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: NDArray[np.bool_] | Nodes | slice) -> Self:
        columns = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    @cached_property
    def group_starts(self) -> Nodes:
        """Group g has the rows from `group_starts[g]` to `group_starts[g + 1]`."""
        return np.append(run_starts(self.groups), len(self))

    def group_bounds(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """For each row, the first row of its group and the one after the last."""
        starts = self.group_starts.astype(np.int32)
        return np.repeat(starts[:-1], np.diff(starts)), np.repeat(starts[1:], np.diff(starts))

    def before(self, split: np.uint8) -> Self:
        """What is known when that split's period begins."""
        return self[self.splits < split]

    def held_out(self, split: np.uint8) -> Self:
        """That split's rows, after the last few earlier rows of the groups that have any."""
        is_own = self.splits == split
        kept = is_own.copy()
        for step in range(1, HISTORY + 1):
            same_group = self.groups[:-step] == self.groups[step:]
            kept[:-step] |= is_own[step:] & same_group & (self.splits[:-step] < split)
        return self[kept]
