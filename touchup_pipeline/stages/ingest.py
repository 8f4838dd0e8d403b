"""From a source to the stored graph."""

import os
from pathlib import Path

import numpy as np
import polars as pl

from touchup_pipeline.config import Dataset
from touchup_pipeline.encoders.settings import Modality
from touchup_pipeline.errors import SourceError
from touchup_pipeline.graph.build import write_graph
from touchup_pipeline.graph.interactions import LogInfo
from touchup_pipeline.graph.outliers import find_time_outliers
from touchup_pipeline.graph.periods import as_date
from touchup_pipeline.graph.stored import ATTRIBUTES_FILE, MISSING_IMAGES_FILE, StoredGraph
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.files import names
from touchup_pipeline.sources.inputs import ColumnUse, describe_inputs
from touchup_pipeline.sources.raw import FILTERED
from touchup_pipeline.sources.readers import read_source
from touchup_pipeline.stages.images import settle_images
from touchup_pipeline.storage.artifacts import ATTRIBUTES, IMAGE_STATS, INPUTS
from touchup_pipeline.storage.fingerprint import files_fingerprint, fingerprint
from touchup_pipeline.storage.outputs import CONTENT, Record


def dump_fingerprint(dump: Dump) -> str:
    """Folders within the dump count too, since one may name a split or a label."""
    root = os.path.commonpath([file.parent for file in dump.files])
    folders = [str(file.parent.relative_to(root)) for file in dump.files]
    return fingerprint(dump.kind, files_fingerprint(dump.files), folders)


def describe_dump(folder: Path, dump: Dump, content: str) -> Record:
    megabytes = sum(file.stat().st_size for file in dump.files) / 1e6
    files = counted(len(dump.files), "file")
    return Record(
        metrics={"files": len(dump.files), "megabytes": round(megabytes, 3)},
        tags={"kind": dump.kind, CONTENT: content},
        summary=f"{dump.kind}, {files}, {megabytes:,.1f} MB",
    )


def build_graph(
    folder: Path, dump: Dump, expected_content: str, dataset: Dataset, image_cache: Path
) -> Record:
    source, columns = read_source(dump, dataset.source)
    modality = _modality(source.nodes, dataset.encoder.modality, dump)
    tags = {
        "modality": str(modality),
        "kind": dump.kind,
        "edge_split": "given" if source.split_given else "drawn",
        INPUTS: _inputs(dump, columns),
    }
    if modality != "text":
        source, tags[IMAGE_STATS] = settle_images(source, dump, dataset.source, image_cache, folder)
    keep_items = dataset.recommendations.keep_items or ()
    counts = write_graph(source, dataset.split, folder, modality, keep_items)
    # Otherwise this graph would be filed, and later reused, as the earlier dump's.
    if dump_fingerprint(dump) != expected_content:
        raise SourceError(f"{dump.files[0].parent} has changed since raw_dump read it. Run again.")
    summary = f"{counts['nodes']:,} nodes, {counts['edges']:,} edges"
    graph = StoredGraph(folder, modality)
    if info := graph.log_info:
        tags |= _period_tags(info)
        summary += _log_summary(info, counts, tags)
        summary += _describe_fees(graph, info) + _describe_time_outliers(graph)
    if counts.get(f"dropped_{FILTERED}") == 0:
        summary += "; every row meets source.where"
    if dropped := _listed(counts, "dropped_"):
        summary += f"; dropped {dropped}"
    if modality != "text":
        counts["images"] = source.nodes["image"].count()
        for problem, count in sorted(source.missing_images["problem"].value_counts().rows()):
            counts[f"missing_images_{problem.replace(' ', '_')}"] = count
        summary += f"; {counts['images']:,} images"
        if missing := _listed(counts, "missing_images_"):
            summary += f", missing: {missing}"
    counts["nodes_without_content"] = int((~graph.has_content).sum())
    if empty := counts["nodes_without_content"]:
        summary += f"; {empty:,} nodes have no content"
    # A new price or stock level is no reason to train again.
    not_learned = (MISSING_IMAGES_FILE, ATTRIBUTES_FILE)
    files = [file for file in sorted(folder.glob("*.*")) if file.name not in not_learned]
    tags |= {
        ATTRIBUTES: files_fingerprint(folder.glob(ATTRIBUTES_FILE)),
        CONTENT: fingerprint(modality, files_fingerprint(files)),
        "node_content": graph.content_fingerprint,
    }
    return Record(metrics=dict(counts), tags=tags, summary=summary)


def _period_tags(info: LogInfo) -> dict[str, str]:
    starts = {"valid_from": info.valid_from, "test_from": info.test_from}
    dates = {name: as_date(start) for name, start in starts.items() if start is not None}
    return {"edge_split": "time", **dates} if dates else {}


def _log_summary(info: LogInfo, counts: dict[str, int], tags: dict[str, str]) -> str:
    source = "" if info.is_edge_table else f" from {counts['interactions']:,} interactions"
    if tags["edge_split"] == "given":
        return f"{source}; split as given"
    if tags["edge_split"] == "drawn":
        return f"{source}; split by {'pair' if info.is_edge_table else 'whole orders or users'}"
    periods = (("validation", "valid_from"), ("test", "test_from"))
    dates = ", ".join(f"{period} from {tags[tag]}" for period, tag in periods if tag in tags)
    return f"{source}; split by time: {dates}"


def _describe_fees(graph: StoredGraph, info: LogInfo) -> str:
    if not info.fees:
        return ""
    ids = ", ".join(map(repr, graph.column("id", np.array(info.fees))))
    return (
        f"; excluded from the recommendations as a fee, which is in many orders whatever else they "
        f"contain: {ids} (to keep an item, add its id to recommendations.keep_items)"
    )


def _describe_time_outliers(graph: StoredGraph) -> str:
    rows = graph.interactions
    if rows.times is None or not (outliers := np.flatnonzero(find_time_outliers(rows.times))).size:
        return ""
    row = outliers[rows.times[outliers].argmax()]
    (item_id,) = graph.column("id", rows.items[[row]].astype(np.int64))
    return (
        f"; the split dates and recency weights ignore {counted(len(outliers), 'row')} with an "
        f"outlier time, such as {as_date(int(rows.times[row]))} for item {item_id!r}"
    )


def _inputs(dump: Dump, columns: ColumnUse) -> str:
    uses = {file: columns.describe(file) for file in dump.nodes + dump.links + dump.splits}
    if dump.kind != "tables":
        uses = {file: use or f"the fixed fields of {dump.kind}" for file, use in uses.items()}
    unused = [*(file for file, use in uses.items() if not use), *dump.unused]
    return "\n".join(describe_inputs({file: use for file, use in uses.items() if use}, unused))


def _modality(nodes: pl.DataFrame, asked: Modality | None, dump: Dump) -> Modality:
    has = {name: bool((nodes[name] != "").any()) for name in ("text", "image")}
    for name, other in (("text", "image"), ("image", "text")):
        if asked in (name, "both") and not has[name]:
            raise SourceError(
                f"{names(dump.nodes)}: encoder.modality is {asked}, but no node has any {name}. "
                f"Set it to {other}."
            )
    return asked or ("text" if has["text"] else "image")


def _listed(counts: dict[str, int], prefix: str) -> str:
    return ", ".join(
        f"{count:,} {name.removeprefix(prefix).replace('_', ' ')}"
        for name, count in counts.items()
        if name.startswith(prefix) and count
    )
