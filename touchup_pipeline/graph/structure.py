"""What a graph's structure alone says of a link."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import Nodes, distinct


def resource_allocation(
    adjacency: Adjacency, sources: Nodes, columns: Nodes | None
) -> NDArray[np.float32]:
    """Sum one over the degree of each neighbor that a source shares with a column, or any node."""
    shares = _rows(adjacency, sources)
    shares.data /= adjacency.degrees[shares.indices]
    if columns is None:
        between = distinct(shares.indices.astype(np.int64))
        return np.asarray((shares[:, between] @ _rows(adjacency, between)).toarray())
    return np.asarray((shares @ _rows(adjacency, columns).T).toarray())


def _rows(adjacency: Adjacency, nodes: Nodes) -> csr_array:
    _, neighbors = adjacency.neighbors(nodes)
    starts = np.concatenate([[0], np.cumsum(adjacency.degrees[nodes])])
    return csr_array(
        (np.ones(len(neighbors), np.float32), neighbors, starts), (len(nodes), adjacency.num_nodes)
    )
