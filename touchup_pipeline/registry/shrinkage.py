"""Keep a graph that has lost much of what the champion serves from taking its place."""

from dataclasses import dataclass, replace

import numpy as np

from touchup_pipeline.errors import TouchupError
from touchup_pipeline.graph.hashing import Hashes
from touchup_pipeline.graph.indexing import Nodes, distinct, find_sorted
from touchup_pipeline.graph.stored import EDGE_SPLITS, StoredGraph
from touchup_pipeline.recommender.catalog import Links
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.registry.associations import measure_pair_retention
from touchup_pipeline.registry.lineage import StableKeys
from touchup_pipeline.registry.store import plain_errors
from touchup_pipeline.registry.versions import CHAMPION, INDEX_TAG, INDEXED_GRAPH_TAG, Versions

MAX_LOST_SHARE = 0.3
ACCEPTED_TAG = "accepted_graph"
"""The registered model's tag: the current graph's fingerprint, if its loss was accepted."""


@dataclass(frozen=True)
class Shrinkage:
    """How many of the served items and edges a graph lacks. New ones do not make up for them."""

    served_items: int = 0
    lost_items: int = 0
    served_edges: int = 0
    lost_edges: int = 0
    noun: str = "edges"
    tested_pairs: int = 0
    lost_pairs: int = 0
    """For a log, how many of the `tested_pairs` are no longer associated."""
    has_lost_pairs: bool = False
    """Whether that is more than a later export of the same log would lose."""

    @property
    def is_large(self) -> bool:
        return self.has_lost_pairs or self._has_lost_rows

    @property
    def _has_lost_rows(self) -> bool:
        return (
            self.lost_items > MAX_LOST_SHARE * self.served_items
            or self.lost_edges > MAX_LOST_SHARE * self.served_edges
        )

    def refusal(self, name: str) -> str:
        if self._has_lost_rows:
            loss = (
                f"{self.lost_items:,} of the {self.served_items:,} items and {self.lost_edges:,} "
                f"of the {self.served_edges:,} {self.noun} that the champion serves"
            )
            advice = "Mend the source"
        else:
            loss = (
                f"{self.lost_pairs:,} of {self.tested_pairs:,} strong item pairs that the "
                "champion serves"
            )
            advice = "Check that the log's item ids and order or user ids are still the same"
        return (
            f"The new graph lacks {loss}, so what is served was left as it is. {advice}. "
            "If the loss is meant, "
            "repeat the command once with --accept-smaller-graph, or launch the job "
            f"accept_smaller_graph for {name} in Dagster."
        )


@plain_errors()
def unaccepted_shrinkage(
    versions: Versions, graph: StoredGraph, fingerprint: str, accept: bool = False
) -> Shrinkage:
    """An acceptance holds for this graph alone, and ends when another graph comes."""
    champion = versions.find(CHAMPION)
    if champion is None or INDEX_TAG not in champion.tags:
        return Shrinkage()
    accepted = versions.model_tag(ACCEPTED_TAG)
    if accept:
        versions.set_model_tag(ACCEPTED_TAG, accepted := fingerprint)
    elif accepted not in (None, fingerprint):
        versions.client.delete_registered_model_tag(versions.name, ACCEPTED_TAG)
    if fingerprint in (accepted, champion.tags[INDEXED_GRAPH_TAG]):
        return Shrinkage()
    return shrinkage(Index(versions.index_folder(champion)), graph)


def refuse_shrinkage(versions: Versions, graph: StoredGraph, fingerprint: str) -> None:
    """Dagster lets an asset be materialized by itself, after the graph's check has failed."""
    if (lost := unaccepted_shrinkage(versions, graph, fingerprint)).is_large:
        raise TouchupError(lost.refusal(versions.name))


def shrinkage(index: Index, graph: StoredGraph) -> Shrinkage:
    """An item is also lost when it no longer has the content that the champion reads."""
    served = StableKeys(index.graph)
    new = StableKeys(replace(graph, modality=served.graph.modality))
    items = _served_and_lost(*(keys.ids[keys.graph.has_content] for keys in (served, new)))
    if graph.log_info:
        return _compare_logs(index, graph, _map_nodes(served.ids, new.ids), items)
    edges = (
        distinct(keys.of_edges(keys.graph.joined_edges(*EDGE_SPLITS))) for keys in (served, new)
    )
    return Shrinkage(*items, *_served_and_lost(*edges))


def _compare_logs(
    index: Index, graph: StoredGraph, node_map: Nodes, items: tuple[int, int]
) -> Shrinkage:
    """Old rows may expire, so new rows make up for them. The rows of fees count on neither side."""
    assert graph.log_info
    if not index.num_interactions:
        return Shrinkage(*items, noun="interactions")
    is_fee = np.isin(node_map, graph.log_info.fees)
    fee_rows = int(Links.load(index.folder).popularity[is_fee, -1].sum())
    served_rows = index.num_interactions - fee_rows
    retention = measure_pair_retention(index, graph, np.where(is_fee, -1, node_map))
    return Shrinkage(
        *items,
        served_edges=served_rows,
        lost_edges=max(0, served_rows - len(graph.interactions)),
        noun="interactions",
        tested_pairs=retention.pair_count,
        lost_pairs=retention.pair_count - retention.retained_count,
        has_lost_pairs=retention.is_too_low,
    )


def _map_nodes(served_ids: Hashes, new_ids: Hashes) -> Nodes:
    """Return the index in `new_ids` of each of `served_ids`, or -1."""
    order = np.argsort(new_ids)
    positions, is_present = find_sorted(new_ids[order], served_ids)
    return np.where(is_present, order.take(positions, mode="clip"), -1)


def _served_and_lost(before: Hashes, after: Hashes) -> tuple[int, int]:
    return len(before), int(np.isin(before, after, assume_unique=True, invert=True).sum())
