"""Collective operations for the ranks of a job. A single process runs the same code."""

import math
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.runtime.device import Device, to_device

PREPARATION_TIMEOUT = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1
    store: dist.Store | None = None

    @property
    def is_rank_zero(self) -> bool:
        """Only rank 0 writes files and reports progress."""
        return self.rank == 0

    @property
    def local_rows(self) -> slice:
        """The rows of any array that this rank works on."""
        return slice(self.rank, None, self.world_size)

    def wait_until_prepared(self) -> None:
        """A rank may spend hours decoding its images, for which no collective would wait."""
        if self.store is not None:
            self.store.set(f"prepared/{self.rank}", "")
            everyone = [f"prepared/{rank}" for rank in range(self.world_size)]
            self.store.wait(everyone, PREPARATION_TIMEOUT)

    def all_gather(self, local: Tensor, rows: int) -> Tensor:
        """Assemble the whole [rows, D] matrix from every rank's `local_rows`."""
        if self.world_size == 1:
            return local
        local = F.pad(local, (0, 0, 0, math.ceil(rows / self.world_size) - len(local)))
        parts = local.new_empty(self.world_size, *local.shape)
        dist.all_gather(list(parts), local)
        return parts.transpose(0, 1).flatten(0, 1)[:rows]

    def all_gather_numpy(
        self, local: NDArray[np.float32], rows: int, device: Device
    ) -> NDArray[np.float32]:
        if self.world_size == 1:
            return local
        return self.all_gather(to_device(local, device.target), rows).cpu().numpy()

    def broadcast(self, number: int, device: Device) -> int:
        """Return rank 0's number on every rank."""
        if self.world_size == 1:
            return number
        dist.broadcast(tensor := torch.tensor(number, device=device.target), src=0)
        return int(tensor)

    def describe(self, device: Device) -> str:
        return f"{self.world_size} × {device}" if self.world_size > 1 else str(device)


SINGLE_PROCESS = Ranks()
