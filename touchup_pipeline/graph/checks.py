"""Check a stored graph and its embeddings. Each function counts the faults that it finds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.graph.cooccurrence import Cooccurrence
from touchup_pipeline.graph.indexing import Edges, find_sorted, pack, pack_undirected
from touchup_pipeline.graph.interactions import VALID, Interactions
from touchup_pipeline.graph.stored import EDGE_SPLITS, StoredGraph

ROWS_PER_BLOCK = 16_384


def held_out_edges_in_training(graph: StoredGraph) -> int:
    """Training edges that leak held-out data, or that touch a node with a cold node's content.

    In a log a pair may recur in a held-out period. What leaks there is an edge that the training
    rows do not support, or a training row from a held-out period.
    """
    train, late_rows = graph.edges("train"), 0
    if info := graph.log_info:
        rows = graph.interactions.before(VALID)
        leaks = ~_supported(train, rows, graph.num_nodes, info.window)
        if rows.times is not None and info.valid_from is not None:
            late_rows = int((rows.times >= info.valid_from).sum())
    else:
        held_out = np.sort(pack_undirected(*graph.joined_edges(*EDGE_SPLITS[1:])))
        _, leaks = find_sorted(held_out, pack_undirected(*train))
    cold = graph.filled("cold")
    cold |= np.isin(graph.content_keys, graph.content_keys[cold & graph.has_content])
    return int((leaks | cold[train].any(axis=0)).sum()) + late_rows


def _supported(edges: Edges, rows: Interactions, num_nodes: int, window: int) -> NDArray[np.bool_]:
    """Which edges join two items that share a group, within the window."""
    counts = np.bincount(rows.items, minlength=num_nodes)
    rarer, other = np.where(counts[edges[0]] <= counts[edges[1]], edges, edges[::-1])
    keys = pack(rarer, other)
    order = np.argsort(keys)
    keys, found = keys[order], np.zeros(len(keys), bool)
    pairs = Cooccurrence(Interactions(rows.groups, rows.items, rows.splits), num_nodes, window)
    for items in pairs.blocks(np.flatnonzero(np.bincount(rarer))):
        owners, partners = pairs.pairs(items).edges
        start, end = np.searchsorted(keys, pack(items[[0, -1]] + [0, 1], np.zeros(2, np.int64)))
        _, found[order[start:end]] = find_sorted(pack(items[owners], partners), keys[start:end])
    return found


def rows_not_finite(vectors: NDArray[Any]) -> int:
    starts = range(0, len(vectors), ROWS_PER_BLOCK)
    blocks = (vectors[start : start + ROWS_PER_BLOCK] for start in starts)
    return sum(int((~np.isfinite(block).all(axis=1)).sum()) for block in blocks)
