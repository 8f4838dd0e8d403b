"""Accept the arrays that callers of the Python interface hold."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, issparse

from touchup_pipeline.graph.indexing import Edges

Array = ArrayLike | torch.Tensor


def as_numpy(array: Array) -> NDArray[Any]:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu()
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy()
    return np.asarray(array)


def as_sparse(array: Any) -> "csr_array | None":
    """None unless it is a sparse matrix of scipy or torch."""
    if isinstance(array, torch.Tensor) and array.layout != torch.strided:
        cells = array.detach().to_sparse_coo().coalesce()
        return csr_array((as_numpy(cells.values()), as_numpy(cells.indices())), tuple(array.shape))
    return csr_array(array) if issparse(array) else None


def as_weighted_edges(edge_index: Array, num_nodes: int) -> tuple[Edges, NDArray[Any] | None]:
    """A sparse adjacency matrix gives weights too."""
    if (adjacency := as_sparse(edge_index)) is None:
        return as_edges(edge_index, num_nodes), None
    if adjacency.shape != (num_nodes, num_nodes):
        raise ValueError(
            f"a sparse adjacency must have the shape {[num_nodes] * 2}, not {list(adjacency.shape)}"
        )
    cells = adjacency.tocoo()
    filled = cells.data != 0
    return np.stack(cells.coords, dtype=np.int64)[:, filled], cells.data[filled]


def as_edges(edge_index: Array, num_nodes: int) -> Edges:
    edges = as_numpy(edge_index)
    if edges.ndim != 2 or len(edges) != 2:
        raise ValueError(f"edge_index must have the shape [2, E], not {list(edges.shape)}")
    if edges.size and edges.dtype.kind not in "iu":
        raise ValueError(f"edge_index must hold whole numbers, not {edges.dtype}")
    if edges.size and not 0 <= edges.min() <= edges.max() < num_nodes:
        raise ValueError(
            f"edge_index names nodes {edges.min()} to {edges.max()}, but there are {num_nodes}"
        )
    return edges.astype(np.int64, copy=False)
