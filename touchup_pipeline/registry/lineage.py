"""What an encoder has trained on, in a form that outlasts row numbers and split settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.graph.hashing import Hashes, hash_ids, hash_pairs
from touchup_pipeline.graph.indexing import Edges, Nodes, find_sorted
from touchup_pipeline.graph.interactions import TEST, VALID, Interactions
from touchup_pipeline.graph.stored import StoredGraph

NO_EDGES: Hashes = np.empty(0, np.uint64)
ROWS_TAG = "trained_rows"
"""For a log: `hashed`, or the time in microseconds before which all its training rows lie."""


@dataclass(frozen=True)
class StableKeys:
    """Hashes of a graph's parts that depend on ids alone."""

    graph: StoredGraph

    @cached_property
    def ids(self) -> Hashes:
        return hash_ids(pl.read_parquet(self.graph.nodes_path, columns=["id"])["id"], seed=0)

    def of_edges(self, edges: Edges) -> Hashes:
        return hash_pairs(self.ids[edges[0]], self.ids[edges[1]])

    def of_labels(self, nodes: NDArray[np.bool_]) -> Hashes:
        return hash_pairs(self.ids[nodes], self.ids[nodes])

    def of_rows(self, rows: Interactions) -> Hashes:
        return hash_pairs(rows.groups, self.ids[rows.items])


@dataclass(frozen=True)
class EncoderLineage:
    keys: StableKeys
    trained: Hashes
    """The sorted keys of all that it trained on."""
    rows: str | None = None
    """Its `ROWS_TAG`."""

    def has_edges(self, edges: Edges) -> NDArray[np.bool_]:
        return self._has(self.keys.of_edges(edges))

    def has_nodes(self, nodes: Nodes) -> NDArray[np.bool_]:
        """Only a log's items are recorded."""
        return self._has(self.keys.ids[nodes])

    def has_rows(self, rows: Interactions) -> NDArray[np.bool_] | None:
        if self.rows == "hashed":
            return self._has(self.keys.of_rows(rows))
        return None if self.rows is None or rows.times is None else rows.times < int(self.rows)

    def has_held_out_data(self) -> bool:
        graph = self.keys.graph
        cold = graph.filled("cold")
        if self._has(self.keys.of_labels(cold | ~graph.equals("split", "train"))).any():
            return True
        if not graph.log_info:
            return bool(self.has_edges(graph.joined_edges("valid", "test", "cold")).any())
        rows = graph.interactions
        seen = self.has_rows(rows[(rows.splits == VALID) | (rows.splits == TEST)])
        if seen is None:
            return bool(self.trained.size)
        return bool(seen.any() or self.has_nodes(np.flatnonzero(cold)).any())

    def _has(self, keys: Hashes) -> NDArray[np.bool_]:
        return find_sorted(self.trained, keys)[1]


@dataclass(frozen=True)
class JointLineage:
    """What any of several encoders has trained on."""

    parts: Sequence[EncoderLineage]

    def has_edges(self, edges: Edges) -> NDArray[np.bool_]:
        return np.asarray(np.any([part.has_edges(edges) for part in self.parts], axis=0))

    def has_nodes(self, nodes: Nodes) -> NDArray[np.bool_]:
        return np.asarray(np.any([part.has_nodes(nodes) for part in self.parts], axis=0))

    def has_rows(self, rows: Interactions) -> NDArray[np.bool_] | None:
        known = [seen for part in self.parts if (seen := part.has_rows(rows)) is not None]
        return np.asarray(np.any(known, axis=0)) if len(known) == len(self.parts) else None


def joint_lineage(lineages: Sequence[EncoderLineage]) -> JointLineage | None:
    trained = [lineage for lineage in lineages if lineage.trained.size]
    return JointLineage(trained) if trained else None


def training_keys(graph: StoredGraph, training: TrainingGraph) -> tuple[Hashes, dict[str, str]]:
    """The keys of what an encoder trains on, and the tags that go with them."""
    keys, tags = StableKeys(graph), {}
    parts = [keys.of_edges(training.edges)]
    if training.labels is not None:
        parts.append(keys.of_labels(training.labels >= 0))
    if info := graph.log_info:
        parts.append(keys.ids[training.usable])
        tags[ROWS_TAG] = "hashed" if info.valid_from is None else str(info.valid_from)
        if info.valid_from is None:
            parts.append(keys.of_rows(graph.interactions.before(VALID)))
    return np.concatenate(parts), tags
