"""Refuse a source that reads well but does not make the graph that its owner expects."""

import numpy as np
import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.graph.edges import EdgeSet
from touchup_pipeline.graph.log import Log, has_pair
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.files import names
from touchup_pipeline.sources.raw import FILTERED, RawGraph
from touchup_pipeline.sources.settings import SourceSettings

_THOUSANDS = r"^[1-9]\d{0,2}([,.'\s]\d{3})+$"


def require_content(nodes: pl.DataFrame, dump: Dump) -> None:
    if nodes.is_empty():
        raise SourceError(f"{names(dump.nodes)}: there are no rows")
    if (nodes["text"] == "").all() and nodes["image"].is_null().all():
        raise SourceError(
            f"{names(dump.nodes)}: no text and no image in any of the {len(nodes):,} records, "
            "so an encoder would have nothing to read"
        )


def require_edges(edges: EdgeSet, ids: pl.Series, dump: Dump, hint: str) -> None:
    if edges:
        return
    if unknown := edges.dropped["links_to_unknown_ids"]:
        cause = (
            f"{unknown:,} links name an id that matches no node, such as "
            f"{edges.unknown_ids[0]!r}, where the nodes' ids look like {ids[0]!r}"
        )
    elif edges.dropped["self_loops"]:
        cause = "every link joins a node to itself"
    else:
        cause = "there are no links"
    files = names(dump.links or dump.nodes)
    raise SourceError(f"{files}: the graph has no edges: {cause}. {hint}".rstrip())


def require_pair(log: Log, dump: Dump) -> None:
    if not has_pair(log.rows):
        raise SourceError(
            f"{names(dump.links)}: the graph has no edges: no order or user has two of the items. "
            "NULL, guest and the like are no user."
        )


def refuse_unused_filter(raw: RawGraph, settings: SourceSettings, dump: Dump) -> None:
    if settings.where and FILTERED not in raw.dropped:
        raise SourceError(
            f"{names(dump.nodes)}: source.where filters the rows of a log or an edge table, and "
            f"this {dump.kind} dump has neither. Unset it."
        )


def refuse_rewritten_ids(edges: EdgeSet, ids: pl.Series, dump: Dump) -> None:
    """Links to an absent `7`, while `007` has none, tell of a damaged file."""
    if edges.unknown_ids.is_empty():
        return
    isolated = np.ones(len(ids), bool)
    for src, dst, _ in edges.batches():
        isolated[src] = isolated[dst] = False
    id = pl.col("id")
    ungrouped = pl.when(id.str.contains(_THOUSANDS)).then(id.str.replace_all(r"\D", ""))
    value = ungrouped.otherwise(id).cast(pl.Float64, strict=False)
    number = pl.when(value.abs() < 2**53).then(value)  # larger whole numbers share a float
    links, nodes = (
        side.to_frame("id").with_columns(number=number)
        for side in (edges.unknown_ids, ids.filter(isolated))
    )
    for link, _, node in links.join(nodes, on="number", maintain_order="left").head(1).iter_rows():
        raise SourceError(
            f"{names(dump.links)}: no node has the id {link!r}, but one has {node!r}. Ids are "
            "compared as text, and a spreadsheet or pandas may have rewritten these as numbers. "
            "Save both tables with their ids as text."
        )
