"""Work out what a source is, and which of its files hold the graph."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.amazon.locate import find_reviews
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.listing import folder_of, list_files
from touchup_pipeline.sources.ogb.locate import find_set, find_text, refuse_other_sets
from touchup_pipeline.sources.published import fetch_preset
from touchup_pipeline.sources.recognize import recognize
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.locate import (
    choose_tables,
    find_split_lists,
    find_tables,
    names_both_tables,
)
from touchup_pipeline.sources.tables.splits import SPLIT_WORDS

_NODE_COLUMNS = ("id_column", "text_columns", "image_column", "label_column", "split_column")
_PUBLISHED_NAMES = ("meta_", "goodreads_books")


def locate_dump(settings: SourceSettings, downloads: Path) -> Dump:
    """Reads only the start of each file. A preset without a path is first downloaded, once."""
    path = settings.path or str(fetch_preset(settings, downloads))
    settings = replace(settings, path=path)
    files = list_files(path)
    dump = _choose_files(path, files, settings)
    used = {*dump.nodes, *dump.links, *dump.splits}
    return replace(dump, unused=tuple(file for file in files if file not in used))


def _choose_files(path: str, files: Sequence[InputFile], settings: SourceSettings) -> Dump:
    folder = folder_of(path)
    nodes, edges = (
        tuple(list_files(p, folder)) if p else () for p in (settings.nodes, settings.edges)
    )
    if ogb_set := find_set(files):
        kind, graph_files = ogb_set
        return Dump(kind, nodes or find_text(kind, files, folder), graph_files)
    if not (nodes or edges or any(file.stem == "nodes" for file in files)):
        refuse_other_sets(files)
    files = [file for file in files if file not in nodes + edges]
    if not _are_own_tables(files, edges, settings) and (dump := _published_records(nodes or files)):
        for name in _NODE_COLUMNS:
            if getattr(settings, name) is not None:
                raise SourceError(
                    f"{path}: this {dump.kind} dump has fixed fields; unset source.{name}"
                )
        if edges and not dump.kind.startswith("amazon"):
            raise SourceError(f"{path}: a {dump.kind} dump has its own links; unset source.edges")
        if dump.kind == "amazon2023" and not edges:
            edges = find_reviews(dump.nodes, [f for f in files if f not in dump.nodes], settings)
        return replace(dump, links=edges)
    lists = find_split_lists(files, settings)
    # train_nodes.txt is no table of nodes, but test.csv may be a shard that lacks its header.
    files = [file for file in files if file not in lists or file.stem in SPLIT_WORDS]
    nodes, edges = choose_tables(files, settings, nodes, edges)
    return Dump("tables", nodes, edges, tuple(file for file in lists if file not in nodes + edges))


def _are_own_tables(
    files: Sequence[InputFile], edges: Sequence[InputFile], settings: SourceSettings
) -> bool:
    """Whether the settings or file names say that these are the user's own tables."""
    if settings.id_column or settings.text_columns:
        return bool(edges or find_tables("edges", files, settings))
    return names_both_tables(files)


def _published_records(files: Sequence[InputFile]) -> Dump | None:
    by_kind: dict[str, list[InputFile]] = {}
    for file in files:
        if kind := recognize(file):
            by_kind.setdefault(kind, []).append(file)
    if len(by_kind) > 1:
        found = " and ".join(f"{group[0]} ({kind})" for kind, group in by_kind.items())
        raise SourceError(f"{found} are different dumps. Give the path of one, or a glob.")
    for file in by_kind.get("amazon3m", ()):
        raise file.error("only the text of ogbn-products. Give the path of products.zip beside it.")
    dump = next((Dump(kind, tuple(group)) for kind, group in by_kind.items()), None)
    if dump:
        _refuse_lookalikes(dump, files)
    return dump


def _refuse_lookalikes(dump: Dump, files: Sequence[InputFile]) -> None:
    """A failed download of one category must not pass for some other file in the folder."""
    first = dump.nodes[0]
    starts = tuple(filter(first.stem.startswith, _PUBLISHED_NAMES))
    for file in files:
        if file.stem.startswith(starts) and file not in dump.nodes:
            raise file.error(f"named like {first}, but it starts with no {dump.kind} record", 1)
