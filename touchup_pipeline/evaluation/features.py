"""A feature set as the models read it. Of a large one, only the rows asked for leave the disk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.evaluation.ranking import unit_rows
from touchup_pipeline.graph.indexing import Nodes, Vectors
from touchup_pipeline.runtime.device import fits_on_gpu, to_device

MAX_ROWS_AVERAGED = 100_000
MAX_VALUES_HELD = 2**29


@dataclass
class Features:
    vectors: Vectors
    has_content: NDArray[np.bool_]
    device: torch.device
    allows_bf16: bool = False

    @property
    def width(self) -> int:
        return int(self.vectors.shape[1])

    def standardized(self, nodes: Nodes | None) -> Tensor:
        """Centred and of unit length, so that encoders compare; zero where there is no content."""
        if nodes is None:
            return self._all
        if self.vectors.size <= MAX_VALUES_HELD or fits_on_gpu(self.device, 4 * self.vectors.size):
            return self._all.index_select(0, to_device(nodes, self.device))
        return self._standardize(nodes)

    @cached_property
    def _all(self) -> Tensor:
        return self._standardize(np.arange(len(self.vectors)))

    @cached_property
    def _mean(self) -> Tensor:
        nodes = np.flatnonzero(self.has_content)
        return unit_rows(
            self.vectors[nodes[:: 1 + len(nodes) // MAX_ROWS_AVERAGED]], self.device
        ).mean(0)

    def _standardize(self, nodes: Nodes) -> Tensor:
        rows = unit_rows(self.vectors[nodes], self.device).sub_(self._mean)
        rows[to_device(np.flatnonzero(~self.has_content[nodes]), self.device)] = 0
        return F.normalize(rows, dim=1, out=rows)
