"""Every node's latest unit vector."""

import numpy as np
import torch
from torch import Tensor

from touchup_pipeline.evaluation.ranking import unit_rows
from touchup_pipeline.graph.indexing import Nodes, Vectors
from touchup_pipeline.runtime.device import fits_on_gpu, to_device

ROWS_PER_BLOCK = 65_536


class MemoryBank:
    """For a GPU it is kept in fp16, and on the host if it would crowd the GPU's memory."""

    def __init__(self, embeddings: Vectors, device: torch.device) -> None:
        self.device = device
        dtype = torch.float32 if device.type == "cpu" else torch.float16
        on_host = device.type == "cuda" and not fits_on_gpu(
            device, embeddings.size * dtype.itemsize
        )
        self.vectors = torch.empty(
            embeddings.shape, dtype=dtype, device="cpu" if on_host else device
        )
        for start in range(0, len(embeddings), ROWS_PER_BLOCK):
            block = slice(start, start + ROWS_PER_BLOCK)
            self.vectors[block] = unit_rows(embeddings[block], self.vectors.device)

    def read(self, nodes: Nodes) -> Tensor:
        rows = self.vectors.index_select(0, to_device(nodes, self.vectors.device))
        return rows.to(self.device, non_blocking=True).float()

    def write(self, nodes: Nodes, vectors: Tensor) -> None:
        self.vectors.index_copy_(0, to_device(nodes, self.vectors.device), vectors.to(self.vectors))

    def mean(self, nodes: Nodes) -> Tensor:
        blocks = np.array_split(nodes, 1 + len(nodes) // ROWS_PER_BLOCK)
        return torch.stack([self.read(block).sum(0) for block in blocks]).sum(0) / len(nodes)
