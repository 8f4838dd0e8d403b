"""The edges that a log implies."""

import numpy as np

from touchup_pipeline.graph.cooccurrence import Cooccurrence, WeightedEdges, recency
from touchup_pipeline.graph.interactions import Interactions, LogInfo

MAX_PARTNERS = 20


def derive_edges(
    log: Interactions, num_nodes: int, info: LogInfo, held_out: np.uint8 | None = None
) -> WeightedEdges:
    """Link each item to its strongest partners in these rows; an edge table keeps every pair.

    With `held_out`, only pairs that have a row of that split count, however recent it is.
    """
    if held_out is None:
        weights = recency(log)
    else:
        log = log.held_out(held_out)
        weights = (log.splits == held_out).astype(np.float32)
    pairs = Cooccurrence(log, num_nodes, info.window, weights)
    return pairs.strongest_pairs(None if info.is_edge_table else MAX_PARTNERS)
