"""Read a dump of any kind as nodes and edges."""

from collections.abc import Callable

import polars as pl

from touchup_pipeline.graph.build import SourceGraph
from touchup_pipeline.graph.edges import EdgeSet, collect_edges
from touchup_pipeline.graph.hashing import hash_ids
from touchup_pipeline.graph.ids import IdIndex
from touchup_pipeline.graph.log import Log, log_of_edges, log_of_groups
from touchup_pipeline.sources.amazon.reader import read_amazon
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.goodreads import read_goodreads
from touchup_pipeline.sources.inputs import ColumnUse
from touchup_pipeline.sources.nodes import canonical_nodes, with_all_columns, without_placeholders
from touchup_pipeline.sources.ogb.reader import read_ogb
from touchup_pipeline.sources.raw import RawGraph, RawLog
from touchup_pipeline.sources.refusals import (
    refuse_rewritten_ids,
    refuse_unused_filter,
    require_content,
    require_edges,
    require_pair,
)
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.snap import read_snap
from touchup_pipeline.sources.tables.attributes import in_node_order
from touchup_pipeline.sources.tables.reader import read_tables

READERS: dict[str, Callable[[Dump, SourceSettings], RawGraph]] = {
    "tables": read_tables,
    "amazon2014": read_amazon,
    "amazon2018": read_amazon,
    "amazon2023": read_amazon,
    "goodreads": read_goodreads,
    "ogbn-arxiv": read_ogb,
    "ogbn-products": read_ogb,
    "snap": read_snap,
}


def read_source(dump: Dump, settings: SourceSettings) -> tuple[SourceGraph, ColumnUse]:
    """Return the graph, and what each column of the user's tables was used for."""
    raw = READERS[dump.kind](dump, settings)
    return source_graph(raw, dump, settings), raw.columns


def source_graph(raw: RawGraph, dump: Dump, settings: SourceSettings) -> SourceGraph:
    nodes = with_all_columns(raw.nodes)
    nodes, placeholders = without_placeholders(nodes if raw.numbered else canonical_nodes(nodes))
    require_content(nodes, dump)
    refuse_unused_filter(raw, settings, dump)
    edges, dropped = _edges(raw, nodes["id"], dump, settings)
    dropped = {"repeated_ids": len(raw.nodes) - len(nodes), **dropped, **raw.dropped}
    attributes = None if raw.attributes is None else in_node_order(raw.attributes, nodes["id"])
    return SourceGraph(
        nodes, edges, raw.split_given, raw.features, placeholders, dropped, attributes
    )


def _edges(
    raw: RawGraph, ids: pl.Series, dump: Dump, settings: SourceSettings
) -> tuple[EdgeSet | Log, dict[str, int]]:
    if isinstance(raw.links, RawLog):
        rows, node_rows = raw.links.rows, IdIndex(ids).rows(raw.links.ids)
        rows = rows.with_columns(item=node_rows.gather(rows["item"]))
        log = log_of_groups(rows, settings.window)
        require_pair(log, dump)
        return log, {}
    edges = collect_edges(raw.links, None if raw.numbered else ids)
    if raw.handmade:
        refuse_rewritten_ids(edges, ids, dump)
    require_edges(edges, ids, dump, raw.no_edges_hint)
    if edges.timed is None:
        return edges, edges.dropped
    log = log_of_edges(edges.timed, hash_ids(ids, 0))
    return log, edges.dropped | {"repeated_edges": len(edges.timed) - len(log.rows) // 2}
