"""Find the stored vectors nearest to some others, without a copy of them."""

import importlib
import math
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.graph.indexing import Nodes, Vectors
from touchup_pipeline.recommender.sparse import Sparse

Mask = NDArray[np.bool_]

LENGTHS_FILE = "lengths.npy"
FAISS_FILE = "vectors.faiss"
MAX_EXACT_NODES = 20_000
MAX_EXACT_ALLOWED = 5_000
"""A filter that no more nodes pass is searched exactly, in a graph of any size."""
CLUSTERS_SEARCHED = 64
NODES_PER_CLUSTER_SAMPLED = 30


def row_lengths(vectors: Vectors) -> Vectors:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))


def unit_length(vectors: Vectors) -> Vectors:
    """A zero vector stays zero."""
    return vectors * _inverse(row_lengths(vectors))[:, None]


@dataclass(frozen=True)
class VectorSearch:
    vectors: Vectors
    lengths: Vectors
    """0 for a node without content, which is near nothing."""
    approximate: Any = None
    """A faiss index, for more than `MAX_EXACT_NODES`."""

    @classmethod
    def of(cls, vectors: Vectors, has_content: Mask) -> Self:
        search = cls(vectors.view(np.ndarray), row_lengths(vectors) * has_content)
        return (
            replace(search, approximate=search._cluster())
            if np.count_nonzero(search.lengths) > MAX_EXACT_NODES
            else search
        )

    def save(self, folder: Path) -> None:
        """The vectors are not copied."""
        np.save(folder / LENGTHS_FILE, self.lengths)
        if self.approximate:
            _faiss().write_index(self.approximate, str(folder / FAISS_FILE))

    @classmethod
    def load(cls, vectors: Vectors, folder: Path) -> Self:
        file = folder / FAISS_FILE
        approximate = _faiss().read_index(str(file)) if file.exists() else None
        return cls(vectors.view(np.ndarray), np.load(folder / LENGTHS_FILE), approximate)

    def unit_rows(self, nodes: Nodes) -> Vectors:
        return self.vectors[nodes] * _inverse(self.lengths[nodes])[:, None]

    def nearest(self, queries: Vectors, count: int, allowed: Mask | None = None) -> Sparse:
        """Row i has the cosines of the `count` allowed nodes nearest to unit vector i."""
        nodes = self._search(queries, min(count, len(self.vectors)), allowed)
        found = Sparse.from_rows(nodes, len(self.vectors))
        # The search's own values are estimates, or depend on the number of queries.
        return found.with_data(self.cosines(queries, found))

    def cosines(self, queries: Vectors, pairs: Sparse) -> Vectors:
        """The cosine of unit vector i to each node in row i of `pairs`."""
        bounds = pairwise(pairs.indptr.tolist())
        products = [
            self.vectors.take(pairs.indices[start:end], axis=0) @ query
            for query, (start, end) in zip(queries, bounds, strict=True)
        ]
        return np.asarray(np.concatenate(products) * _inverse(self.lengths.take(pairs.indices)))

    def _search(self, queries: Vectors, count: int, allowed: Mask | None) -> Nodes:
        """Return [queries, count] nodes, with -1 where there are too few."""
        if self.approximate and allowed is None:
            return self._search_clusters(queries, count, None)
        usable = self.lengths > 0 if allowed is None else allowed & (self.lengths > 0)
        if not self.approximate:
            cosines = queries @ self.vectors.T * _inverse(self.lengths)
            return _best(cosines, np.where(usable, np.arange(len(usable)), -1), count)
        if np.count_nonzero(usable) > MAX_EXACT_ALLOWED:
            found = self._search_clusters(queries, count, usable)
            if found.min() >= 0:
                return found
        nodes = np.flatnonzero(usable)
        blocks = np.array_split(nodes, 1 + len(nodes) // 2**12)
        return _best(np.hstack([queries @ self.unit_rows(b).T for b in blocks]), nodes, count)

    def _search_clusters(self, queries: Vectors, count: int, allowed: Mask | None) -> Nodes:
        """The fewer nodes are allowed, the more clusters are searched."""
        options = _faiss().SearchParametersIVF(nprobe=CLUSTERS_SEARCHED)
        if allowed is not None:
            bitmap = np.packbits(allowed, bitorder="little")
            selector = _faiss().IDSelectorBitmap(bitmap)  # `options` does not keep these alive
            options.sel = selector
            options.nprobe = CLUSTERS_SEARCHED * len(allowed) // int(np.count_nonzero(allowed))
        return np.asarray(self.approximate.search(queries, count, params=options)[1])

    def _cluster(self) -> Any:
        faiss, nodes = _faiss(), np.flatnonzero(self.lengths)
        clusters = 2 * math.isqrt(len(nodes))
        width = self.vectors.shape[1]
        codes = width if width % 2 else width // 2  # of 4 bits each, which faiss scans in registers
        index = faiss.index_factory(
            width, f"IVF{clusters},PQ{codes}x4fs", faiss.METRIC_INNER_PRODUCT
        )
        index.cp.min_points_per_centroid = 1
        sample = np.random.default_rng(0).permutation(nodes)[: NODES_PER_CLUSTER_SAMPLED * clusters]
        index.train(self.unit_rows(np.sort(sample)))
        for block in np.array_split(nodes, 1 + len(nodes) // 2**16):
            index.add_with_ids(self.unit_rows(block), block)
        return index


def _best(cosines: Vectors, nodes: Nodes, count: int) -> Nodes:
    """`nodes` has the node of each column, or -1 to leave it out."""
    cosines[:, nodes < 0] = -np.inf
    first = max(0, len(nodes) - count)
    return nodes[cosines.argpartition(first, axis=1)[:, first:]]


def _faiss() -> Any:
    return importlib.import_module("faiss")  # small graphs do without the import


def _inverse(lengths: Vectors) -> Vectors:
    return np.asarray(np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0))
