"""Score a graph's stored embeddings for homophily."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.evaluation.homophily import undirected_homophily
from touchup_pipeline.evaluation.verdict import verdict
from touchup_pipeline.graph.stored import EDGE_SPLITS, StoredGraph
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.storage.artifacts import read_embeddings
from touchup_pipeline.storage.outputs import Record, StageOutput


def measure_homophily(
    folder: Path, graph: StoredGraph, embeddings: StageOutput, with_verdict: bool
) -> Record:
    vectors = read_embeddings(embeddings.folder)
    readable = graph.has_content & vectors.any(axis=1)  # text that the model cannot read is zeros
    metrics: dict[str, float] = {}
    scores = []
    for split in ("train", "valid"):
        edges = graph.edges(split, readable)
        metrics[f"{split}_edges"] = edges.shape[1]
        if not math.isnan(
            score := undirected_homophily(vectors, edges, graph.edge_weights(split, readable))
        ):
            metrics[split] = score
            scores.append(f"{score:.3f} on {counted(edges.shape[1], f'{split} edge')}")
    tags = {"verdict": verdict(metrics.get("valid"), int(metrics["valid_edges"]))}
    return Record(metrics, tags if with_verdict else {}, summary=", ".join(scores) or "undefined")


def whole_graph_homophily(
    graph: StoredGraph, vectors: NDArray[Any], rows: NDArray[np.int64]
) -> tuple[float | None, int]:
    """The score, and its number of edges. `rows` has each node's row of `vectors`, or -1.

    A log's later periods repeat its pairs, so only its training graph counts.
    """
    usable = (rows >= 0) & np.asarray(vectors.any(axis=1))[rows]
    splits = EDGE_SPLITS[:1] if graph.log_info else EDGE_SPLITS
    edges = np.concatenate([graph.edges(split, usable) for split in splits], axis=1)
    weights = [w for split in splits if (w := graph.edge_weights(split, usable)) is not None]
    score = undirected_homophily(vectors, rows[edges], np.concatenate(weights) if weights else None)
    return None if math.isnan(score) else score, edges.shape[1]
