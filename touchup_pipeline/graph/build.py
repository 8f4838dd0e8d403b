"""Draw a graph's splits, and write its files."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from touchup_pipeline.encoders.settings import Modality
from touchup_pipeline.graph.derived import derive_edges
from touchup_pipeline.graph.duplicates import content_hashes
from touchup_pipeline.graph.edges import EdgeSet
from touchup_pipeline.graph.hashing import hash_ids
from touchup_pipeline.graph.indexing import Vectors
from touchup_pipeline.graph.interactions import TEST, TRAIN, VALID
from touchup_pipeline.graph.log import Log
from touchup_pipeline.graph.log_splits import SplitLog, require_times, split_log
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.graph.splits import DrawnSplits, cold_column
from touchup_pipeline.graph.stored import (
    ATTRIBUTES_FILE,
    CONTENT_IDENTITY,
    EDGE_SPLITS,
    EDGES_FILE,
    FEATURES_FILE,
    INTERACTIONS_FILE,
    MISSING_IMAGES_FILE,
    NODES_FILE,
    write_vectors,
)
from touchup_pipeline.graph.writing import (
    write_attributes,
    write_derived_edges,
    write_edges,
    write_interactions,
    write_nodes,
)


@dataclass(frozen=True)
class SourceGraph:
    """A source's nodes, and its edges or its log, before any split is drawn."""

    nodes: pl.DataFrame
    edges: EdgeSet | Log
    split_given: bool
    features: Iterable[Vectors] | None
    missing_images: pl.DataFrame
    dropped: dict[str, int]
    attributes: pl.DataFrame | None = None


def write_graph(
    graph: SourceGraph,
    split: SplitSettings,
    folder: Path,
    modality: Modality = "text",
    keep_items: Sequence[str] = (),
) -> dict[str, int]:
    """Write the graph's files into `folder`. Returns counts of what was kept and dropped.

    `keep_items` are the ids of items that must not be dropped from a log as fees.
    """
    nodes, edges = graph.nodes, graph.edges
    drawn = DrawnSplits(
        nodes["group"].fill_null(nodes["id"]),
        replace(split, cold=0) if graph.split_given else split,
        content_hashes(nodes, CONTENT_IDENTITY[modality]),
    )
    if nodes["split"].is_null().all():
        nodes = nodes.with_columns(split=drawn.of_nodes())
    links: EdgeSet | SplitLog
    if isinstance(edges, Log):
        id_hashes, keep_mask = hash_ids(nodes["id"], 0), nodes["id"].is_in(keep_items).to_numpy()
        links = split_log(edges, graph.split_given, split, drawn, id_hashes, keep_mask)
        cold, dropped = links.cold, graph.dropped | links.dropped
    else:
        if not graph.split_given:
            require_times(split)
        links, cold, dropped = edges, drawn.cold_halves(), graph.dropped
    nodes = nodes.with_columns(cold=cold_column(cold))

    with ThreadPoolExecutor(1) as beside:
        nodes_written = beside.submit(write_nodes, nodes, folder / NODES_FILE)
        if isinstance(links, SplitLog):
            sizes = _write_log(links, len(nodes), folder)
        else:
            by_split = write_edges(links, None if graph.split_given else drawn, folder / EDGES_FILE)
            sizes = _sizes("edges", by_split)
        if graph.features is not None:
            write_vectors(graph.features, len(nodes), folder / FEATURES_FILE)
        if graph.attributes is not None:
            write_attributes(graph.attributes, folder / ATTRIBUTES_FILE)
        nodes_written.result()
    if modality != "text" or len(graph.missing_images):
        graph.missing_images.write_parquet(folder / MISSING_IMAGES_FILE)

    return {
        "nodes": len(nodes),
        **sizes,
        "cold_nodes": nodes["cold"].count(),
        "nodes_without_text": int((nodes["text"] == "").sum()),
        **{f"dropped_{what}": count for what, count in dropped.items()},
    }


def _write_log(log: SplitLog, num_nodes: int, folder: Path) -> dict[str, int]:
    write_interactions(log.rows, log.info, folder / INTERACTIONS_FILE)
    edges = {TRAIN: derive_edges(log.rows.before(VALID), num_nodes, log.info)}
    for split in (VALID, TEST):
        edges[split] = derive_edges(log.rows, num_nodes, log.info, held_out=split)
    rows = np.bincount(log.rows.splits, minlength=len(EDGE_SPLITS)).tolist()
    return {
        **_sizes("edges", write_derived_edges(edges, folder / EDGES_FILE)),
        **_sizes("interactions", dict(zip(EDGE_SPLITS, rows, strict=True))),
    }


def _sizes(noun: str, by_split: dict[str, int]) -> dict[str, int]:
    parts = {f"{split}_{noun}": size for split, size in by_split.items()}
    return {noun: sum(by_split.values()), **parts}
