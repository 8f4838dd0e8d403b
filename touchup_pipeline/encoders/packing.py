"""The layout of a packed sequence, which holds the tokens of several texts without padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..runtime.device import to_device


@dataclass(frozen=True)
class PackedLayout:
    """Sizes and indices are computed on the host, so that no call waits for the GPU."""

    lengths: NDArray[np.int64]
    """The number of tokens in each text, in descending order."""
    target: torch.device

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def mask(self) -> Tensor:
        """The attention mask for `padded`, of shape [texts, max_seqlen]."""
        return to_device(np.arange(self.lengths[0]) < self.lengths[:, None], self.target)

    def indices(self, texts: slice, width: int) -> NDArray[np.int64]:
        """Index into the sequence, as [texts, width]. A text's last token repeats as padding."""
        within = np.minimum(np.arange(width), self.lengths[texts, None] - 1)
        return np.asarray(self.starts[texts, None] + within)

    def padded(self, row: Tensor) -> Tensor:
        """Unpack [tokens, …] into [texts, max_seqlen, …]."""
        if self.lengths[0] != self.lengths[-1]:
            indices = self.indices(slice(None), self.lengths[0])
            row = row.index_select(0, to_device(indices.ravel(), self.target))
        return row.view(len(self.lengths), -1, *row.shape[1:])

    def segments(self, row: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """As `padded` and `mask`, for runs of similar length. Padding at most doubles each run."""
        layouts, rest = [], self.lengths
        while len(rest):
            count = np.count_nonzero(2 * rest >= rest[0])
            layouts.append(PackedLayout(rest[:count], self.target))
            rest = rest[count:]
        parts = row.split([int(layout.lengths.sum()) for layout in layouts])
        for layout, part in zip(layouts, parts, strict=True):
            yield layout.padded(part), layout.mask

    def cumsum(self, counted: Tensor) -> Tensor:
        """A cumulative sum that restarts with each text."""
        firsts = to_device(np.repeat(self.starts, self.lengths), self.target)
        totals = counted.cumsum(0)
        return totals - (totals - counted.long())[firsts]
