"""Choose the node tables and the edge tables among some files."""

import re
from collections.abc import Sequence

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.files import SHARD, InputFile
from touchup_pipeline.sources.listing import list_matching
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.edges import find_ends
from touchup_pipeline.sources.tables.formats import open_table, open_tables
from touchup_pipeline.sources.tables.not_found import (
    build_ambiguous_table_error,
    build_missing_table_error,
)
from touchup_pipeline.sources.tables.profile import profile_columns
from touchup_pipeline.sources.tables.splits import SPLIT_WORDS, split_in_name
from touchup_pipeline.sources.tables.values import all_cells

_NAMES = {
    "nodes": {"node", "nodes", "nodelist", "vertices"},
    "edges": {"edge", "edges", "edgelist", "links"},
}
_ROLES = {"nodes": ("nodes",), "edges": ("edges", "interactions")}
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson"}
_FORMAT_SUFFIXES = {*_TABLE_SUFFIXES, ".txt", ".json", ".gz", ".bz2", ".xz", ".zst", ".snappy"}
_Files = tuple[InputFile, ...]
SPLIT_LIST_NAME = re.compile(
    rf"((nodes?|ids?|idx|splits?)[ _-]?)*({'|'.join(SPLIT_WORDS)})"
    r"([ _-]?(nodes?|ids?|idx|index|indices|list|set|split))*"
    r"(\.(txt|csv|tsv|parquet|pq|jsonl?|ndjson|ids|idx|index|lst))?(\.(gz|bz2|xz|zst))?",
    re.IGNORECASE,
)


def find_tables(part: str, files: Sequence[InputFile], settings: SourceSettings) -> _Files:
    """The tables of `part`, "nodes" or "edges": those so named, or else those with its columns."""
    named = [file for file in files if _part_in_name(file) == part]
    others = [file for file in files if _part_in_name(file) != part and not _plain_name(file)]
    for group in (named, others):
        families = {_kind(file) for file in group if _is_table_of(part, file, settings)}
        if families:  # a shard with the wrong columns is then refused, not left out
            tables = [file for file in group if _kind(file) in families]
            # test.csv beside edges.csv
            held_out = [f for f in others if not _family(f) and _role(f, settings) == part]
            return tuple(dict.fromkeys(tables + held_out))
    return tuple(named)


def choose_tables(
    files: Sequence[InputFile], settings: SourceSettings, nodes: _Files, edges: _Files
) -> tuple[_Files, _Files]:
    """The table of nodes and that of edges, each whole or in shards, unless already given."""
    if not nodes:
        nodes = _find_named_tables("nodes", files, settings)
        _reject_ambiguous_nodes(nodes, files, settings, edges)
    if not nodes and not edges:
        nodes = _catalog_among(find_tables("edges", files, settings), settings)
        files = [file for file in files if file not in nodes]
    if not edges:
        edges = _find_named_tables("edges", files, settings)
        if not _are_one_table(edges):
            raise build_ambiguous_table_error("edges", edges, files, settings)
    if not nodes:
        # A log may name its items, and a node table may list each node's neighbors.
        links = _columns(edges[0], settings) if edges else None
        if links and links.content() and (links.role() == "interactions" or _lists_nodes(links)):
            return edges, edges
        others = [file for file in files if file not in edges]
        nodes = tuple(f for f in others if (c := _columns(f, settings)) and _lists_nodes(c))
        _reject_ambiguous_nodes(nodes, files, settings, edges)
        if links and not others and _has_item_names(edges, links):
            return edges, edges
    if nodes and not edges and (catalog := _columns(nodes[0], settings)):
        edges = nodes if find_ends(open_table(nodes[0], settings), catalog, True) else ()
    if not nodes or not edges:
        raise build_missing_table_error(files, settings, nodes, edges)
    return nodes, edges


def _find_named_tables(part: str, files: Sequence[InputFile], settings: SourceSettings) -> _Files:
    return find_tables(part, files, settings) or _named_beside(part, files, settings)


def _reject_ambiguous_nodes(
    nodes: _Files, files: Sequence[InputFile], settings: SourceSettings, edges: _Files
) -> None:
    if not _are_one_table(nodes):
        edges = edges or find_tables("edges", files, settings)
        known_edges = edges if _are_one_table(edges) else ()
        raise build_ambiguous_table_error("nodes", nodes, files, settings, known_edges)


def _has_item_names(log: _Files, columns: Columns) -> bool:
    """Whether this is a log that identifies its items by words, which are then their text."""
    profiles = profile_columns(open_tables(log, columns.settings))
    items = columns.present("item_column")[:1] if columns.role() == "interactions" else []
    return any(profiles[item].is_text for item in items if item in profiles)


def _catalog_among(logs: _Files, settings: SourceSettings) -> _Files:
    """A catalog with a user or an order column looks like a log, but lists each item only once."""
    catalogs: list[_Files] = []
    for kind in dict.fromkeys(map(_kind, logs)) if not _are_one_table(logs) else ():
        shards = tuple(file for file in logs if _kind(file) == kind)
        if _has_content(shards[0], settings) and _role(shards[0], settings) == "interactions":
            tables = open_tables(shards, settings)
            items = list(all_cells(tables, tables[0].columns().present("item_column")[0]))
            if items and pl.concat(items).is_unique().all() and _are_one_table(shards):
                catalogs.append(shards)
    return catalogs[0] if len(catalogs) == 1 else ()


def _has_content(file: InputFile, settings: SourceSettings) -> bool:
    columns = _columns(file, settings)
    return bool(columns and columns.content())


def _is_table_of(part: str, file: InputFile, settings: SourceSettings) -> bool:
    """nodes.csv counts whatever its columns are, but node_years.csv needs the right ones."""
    if _plain_name(file) != part:
        return _role(file, settings) in _ROLES[part]
    # So does links.csv, which in MovieLens holds each film's ids on other sites.
    columns = _columns(file, settings) if file.stem == "links" else None
    return not (columns and columns.present("item_column") and not columns.role())


def _lists_nodes(columns: Columns) -> bool:
    """More lenient than `role`: any name of an id will do, but not that of an edge's own."""
    ids = columns.id_candidates()
    if columns.role() == "edges":
        return bool(ids) and ids[0] in columns.present("src_column") + columns.present("dst_column")
    return bool(ids and set(columns.content()) - {ids[0]})


def find_split_lists(files: Sequence[InputFile], settings: SourceSettings) -> _Files:
    """The files that are named after a split, and hold neither edges nor the nodes' content."""
    if _path_is_a_table(files, settings):
        folder = files[0].path.parent
        files = [InputFile(path) for path in sorted(folder.iterdir()) if path.is_file()]
    named = (file for file in files if SPLIT_LIST_NAME.fullmatch(file.location.name))
    return tuple(file for file in named if _holds_only_ids(file, settings))


def _holds_only_ids(file: InputFile, settings: SourceSettings) -> bool:
    try:
        columns = open_table(file, settings).columns()
    except SourceError:
        return True  # reported when the list is read, if it is
    # A listed id, such as `name` or `Content management`, may pass for a header.
    is_node_table = len(columns.header) > 1 and columns.id_candidates() and columns.content()
    return not is_node_table and columns.role() in (None, "nodes")


def names_both_tables(files: Sequence[InputFile]) -> bool:
    return set(map(_part_in_name, files)) >= _NAMES.keys()


def _named_beside(part: str, files: Sequence[InputFile], settings: SourceSettings) -> _Files:
    """If the path is one of the two tables, find the other by its name in the same folder."""
    if not _path_is_a_table(files, settings):
        return ()
    return tuple(list_matching(files[0].path.parent, f"{part}.*"))


def _path_is_a_table(files: Sequence[InputFile], settings: SourceSettings) -> bool:
    return len(files) == 1 and str(files[0]) == settings.path


def _plain_name(file: InputFile) -> str | None:
    """The part that is all of the file's name, but for a split or a shard's number."""
    name = "".join(_family(file)).strip("#")
    return next((part for part in _NAMES if name in _NAMES[part]), None)


def _part_in_name(file: InputFile) -> str | None:
    """By the file's name, or else its folder's, as in `edges/part-0` or `edges/test/part-0`."""
    words = [*re.findall("[a-z]+", file.stem), _folder(file)]
    return next((part for word in words for part in _NAMES if word in _NAMES[part]), None)


def _folder(file: InputFile) -> str:
    """The name of the folder that holds all of a table's splits and partitions."""
    above = file.location.parents[len(file.partitions) :]
    folders = (folder.name.partition(".")[0].lower() for folder in above)
    return next((name for name in folders if name not in SPLIT_WORDS), "")


def _role(file: InputFile, settings: SourceSettings) -> str | None:
    columns = _columns(file, settings)
    return columns.role() if columns else None


def _columns(file: InputFile, settings: SourceSettings) -> Columns | None:
    try:
        return open_table(file, settings).columns()
    except SourceError:
        if _TABLE_SUFFIXES.intersection(file.location.suffixes):
            raise  # it may be a damaged shard of the table that is looked for
        return None


def _kind(file: InputFile) -> tuple[str, ...]:
    """Like `_family`, but `shop.item` and `shop.inter` are two tables."""
    endings = (suffix for suffix in file.location.suffixes if suffix[1:].isalpha())
    return (*_family(file), *(e for e in endings if e.lower() not in _FORMAT_SUFFIXES))


def _are_one_table(files: Sequence[InputFile]) -> bool:
    """Whether these are shards or splits, rather than copies, versions or other tables."""
    places = {
        (re.sub(r"(\.[a-z]\w*)+$", "", f.location.name), split_in_name(f), *f.partitions.items())
        for f in files
    }
    return len(places) == len(files) and len(set(filter(None, map(_family, files)))) <= 1


def _family(file: InputFile) -> tuple[str, ...]:
    """A name without its split, and with # for a shard's number or Spark's UUID."""
    name = re.sub(r"[0-9a-f-]{32,}|(?<![v\d])\d+", "#", file.stem)
    if SHARD.match(file.stem):  # every table's shards have these names
        name = f"{_folder(file)} part {name}"
    return tuple(word for word in re.findall(r"[^\W_]+|#", name) if word not in SPLIT_WORDS)
