"""What the recommender knows of each item: its vector, its words and its links."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from touchup_pipeline.graph.cooccurrence import Cooccurrence, recency
from touchup_pipeline.graph.indexing import Edges, Nodes, Weights
from touchup_pipeline.graph.interactions import TEST, VALID
from touchup_pipeline.graph.stored import EDGE_SPLITS, StoredGraph
from touchup_pipeline.recommender.sparse import Sparse
from touchup_pipeline.recommender.words import BUCKETS, fit_tfidf

MAX_TEXTS_PER_WORD = 200
MAX_STEPS_PER_NODE = 300
PARTNERS_PER_ITEM = 100
MIN_MEAN_RUN_LENGTH = 4

Period = Literal["valid", "test", "future"]
"""What is to be predicted. Only the data from before it is used."""


class Arrays:
    """A dataclass of dense and sparse arrays, stored as `.npy` files and memory-mapped."""

    def save(self, folder: Path) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Sparse):
                for part in Sparse.PARTS:
                    _save(folder / f"{name}.{part}", _compact(getattr(value, part)))
            elif value is not None:
                _save(folder / name, value)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**{field.name: _load(folder / field.name) for field in fields(cls)})  # type: ignore[arg-type]


def _compact(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    fits = array.dtype == np.int64 and array.max(initial=0) < 2**31
    return array.astype(np.int32) if fits else array


def _save(stem: Path, array: NDArray[Any]) -> None:
    """An array with an entry for each hash bucket is mostly constant: store only its runs."""
    if array.shape in ((BUCKETS,), (BUCKETS + 1,)):
        is_run_start = np.append(True, array[1:] != array[:-1])
        if np.count_nonzero(is_run_start) * MIN_MEAN_RUN_LENGTH <= len(array):
            starts = is_run_start.nonzero()[0]
            lengths = _compact(np.diff(starts, append=len(array)))
            np.savez(f"{stem}.runs.npz", values=array[starts], lengths=lengths)
            return
    np.save(f"{stem}.npy", array)


def _load(stem: Path) -> Any:
    if Path(f"{stem}.npy").exists():
        return np.load(f"{stem}.npy", mmap_mode="c").view(np.ndarray)
    if Path(f"{stem}.runs.npz").exists():
        with np.load(f"{stem}.runs.npz") as runs:
            return runs["values"].repeat(runs["lengths"])
    if not Path(f"{stem}.width.npy").exists():
        return None
    return Sparse(*(_load(Path(f"{stem}.{part}")) for part in Sparse.PARTS))


@dataclass(frozen=True)
class Words(Arrays):
    tfidf: Sparse
    idf: NDArray[np.float32]
    postings: Sparse
    """For each word, the texts in which it weighs most."""

    @classmethod
    def of(cls, graph: StoredGraph) -> Self:
        tfidf, idf = fit_tfidf(graph.batches("text"))
        return cls(tfidf, idf, Sparse.of(tfidf.to_scipy().T.tocsr()).top(MAX_TEXTS_PER_WORD))


@dataclass(frozen=True)
class Links(Arrays):
    adjacency: Sparse
    """For a log, each item's strongest partners, with recent orders counting more."""
    transitions: Sparse
    """The probabilities of a random walk's step. A hub keeps only its likeliest."""
    popularity: NDArray[np.float32]
    """[N, 1] weighted degrees, or for a log [N, 3] sales: recent ones, the very latest, and all."""
    counts: Sparse | None = None
    """For a log, the plain number of groups that two items share."""
    fees: Nodes | None = None
    """For a log, the nodes that are never recommended."""

    @classmethod
    def of(cls, graph: StoredGraph, period: Period) -> Self:
        num_nodes, counts = graph.num_nodes, None
        if info := graph.log_info:
            log = graph.interactions
            if period != "future":
                log = log.before(VALID if period == "valid" else TEST)
            recent, count = recency(log), None if info.is_edge_table else PARTNERS_PER_ITEM
            decayed = Cooccurrence(log, num_nodes, info.window, recent).strongest_pairs(count)
            adjacency = symmetric(decayed.edges, decayed.weights, num_nodes)
            plain = Cooccurrence(log, num_nodes, info.window, shared=False).strongest_pairs(count)
            counts = Sparse.of(symmetric(plain.edges, plain.weights, num_nodes))
            sales = [
                np.bincount(log.items, weights, num_nodes) for weights in (recent, recent**6, None)
            ]
        else:
            splits = EDGE_SPLITS if period == "future" else EDGE_SPLITS[:1]
            parts = [symmetric(graph.edges(s), graph.edge_weights(s), num_nodes) for s in splits]
            adjacency = sum(parts[1:], parts[0])
            sales = [adjacency.sum(1)]
        links = Sparse.of(adjacency)
        transitions = links.normalized().top(MAX_STEPS_PER_NODE)
        fees = np.array(info.fees) if info and info.fees else None
        return cls(links, transitions, np.stack(sales, axis=1, dtype=np.float32), counts, fees)


def symmetric(edges: Edges, weights: Weights, num_nodes: int) -> csr_array:
    """The weighted adjacency matrix of undirected edges."""
    values = np.ones(edges.shape[1], np.float32) if weights is None else weights
    upper = csr_array((values, edges.astype(np.int32)), (num_nodes, num_nodes))
    return upper + upper.T
