"""The errors for a source in which no table, or more than one, fits a role."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import combinations

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.command import file_setting, offered_commands
from touchup_pipeline.sources.files import InputFile, names
from touchup_pipeline.sources.inputs import listed
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.columns import Options
from touchup_pipeline.sources.tables.formats import describe_layout, open_table, open_tables
from touchup_pipeline.sources.tables.profile import ColumnProfile, profile_columns
from touchup_pipeline.sources.tables.suggestions import (
    MIN_MATCH_FRACTION,
    find_id_profiles,
    suggest_link_columns,
    suggest_log_columns,
    suggest_node_columns,
)
from touchup_pipeline.sources.tables.table import PLACE, Table
from touchup_pipeline.sources.tables.usual_names import GROUP_WORDS, is_group_name, words
from touchup_pipeline.sources.tables.values import all_cells, share

_MAX_FILES_SHOWN = 6
_MAX_TABLES_COMPARED = 12
_MAX_ID_COLUMNS = 3
_VERSION_MARK = re.compile(r"(?i)(?<![a-z])(v\d|neg|old|new|copy|backup|final|sample)")
_Files = Sequence[InputFile]
_Candidate = tuple[dict[str, str], list[Table]]
"""The shards of a table, after the setting that selects them."""


def build_missing_table_error(
    files: _Files, settings: SourceSettings, nodes: _Files, edges: _Files
) -> SourceError:
    """List each file's columns, and suggest a command if their values support one."""
    descriptions = []
    for file in files[:_MAX_FILES_SHOWN]:
        try:
            header = open_table(file, settings).columns().header
            descriptions.append(f"{file} has the columns {listed(header)}")
        except SourceError as error:
            descriptions.append(str(error).rstrip("."))
    if remaining_files := files[_MAX_FILES_SHOWN:]:
        descriptions.append(f"then {names(remaining_files)}")
    requirement = (
        "edges (a file named edges.csv, or with the columns src and dst, or a log with one row for "
        "each order and item). Name the file with source.edges"
        if nodes
        else "nodes (a file named nodes.csv, or with the columns id, and text or image). Add a "
        "table of the items with their text, or name it with source.nodes"
    )
    layout, has_columns = describe_layout(files, settings)
    options = _suggest_tables(files, files, settings, nodes, edges) if has_columns else {}
    message = (
        f"{settings.path}: not a dump that touchup knows, and it has no table of {requirement}. "
        f"Found: {'; '.join(descriptions) or 'no data files'}."
    )
    return SourceError(
        " ".join(filter(None, [message, layout, offered_commands(settings, options)]))
    )


def build_ambiguous_table_error(
    part: str, candidates: _Files, files: _Files, settings: SourceSettings, edges: _Files = ()
) -> SourceError:
    """`candidates` could each be the table of `part`. `files` are all those of the source."""
    if part == "nodes":
        options = _suggest_tables(candidates, files, settings, (), edges)
    else:
        tables = _group_shards(part, candidates, files, settings)
        # A table with text may be the catalog.
        without_text = [table for table in tables if not table[1][0].columns().content()]
        options = {
            f"To use {names([t.file for t in shards])}": s for s, shards in without_text or tables
        }
    advice = (
        "Unpack the zip first." if candidates[0].member else offered_commands(settings, options)
    )
    return SourceError(
        f"{names(candidates)}: each could be the table of {part}. Choose with source.{part}, "
        f"which may be a glob. {advice}".rstrip()
    )


def _suggest_tables(
    node_files: _Files, files: _Files, settings: SourceSettings, nodes: _Files, edges: _Files
) -> Options:
    """Return the options for the two tables whose ids match best, or for a log on its own."""
    with suppress(SourceError):
        node_tables: list[_Candidate] = (
            [({}, open_tables(nodes, settings))]
            if nodes
            else _group_shards("nodes", node_files, files, settings)
        )
        link_tables: list[_Candidate] = (
            [({}, open_tables(edges, settings))]
            if edges
            else _group_shards("edges", files, files, settings)
        )
        matches = [match for table in node_tables for match in _match_links(table, link_tables)]
        if matches:
            return max(matches, key=lambda match: match[0])[1]
        for file_choice, shards in () if nodes or node_files != files else link_tables:
            if columns := suggest_log_columns(shards):
                return {"Judging by the values": file_choice | columns}
    return {}


def _match_links(
    node_table: _Candidate, link_tables: Sequence[_Candidate]
) -> Iterator[tuple[tuple[float, ...], Options]]:
    """Yield a score and the options for each table whose values reference `node_table`."""
    nodes_choice, node_shards = node_table
    for id_profile in find_id_profiles(node_shards)[:_MAX_ID_COLUMNS]:
        if (node_columns := suggest_node_columns(node_shards, id_profile)) is None:
            continue
        ids = pl.concat(all_cells(node_shards, id_profile.name))
        for edges_choice, shards in link_tables:
            columns, profiles = shards[0].columns(), profile_columns(shards)
            is_same_table = shards[0].file == node_shards[0].file
            is_log = columns.role() == "interactions"
            if is_same_table and columns.role() in ("edges", "interactions"):
                continue
            if is_log and any(_lists_groups(table.file, id_profile) for table in node_shards):
                continue
            references = columns.present("item_column")[:1] if is_log else columns.ends().values()
            options: Options = {"Judging by the values": {}}
            if not references:
                options = suggest_link_columns(shards, ids, is_same_table)
                references = [
                    c for o in options.values() for s, c in o.items() if s != "user_column"
                ]
            fractions = [profiles[c].get_match_fraction(ids) for c in references if c in profiles]
            if fractions and min(fractions) >= MIN_MATCH_FRACTION:
                choice = nodes_choice | node_columns | edges_choice
                is_named_alike = id_profile.name in references
                score = (
                    columns.role() is not None,
                    not is_same_table,
                    is_named_alike,
                    min(fractions),
                )
                yield score, {condition: {**choice, **more} for condition, more in options.items()}


def _lists_groups(file: InputFile, id_profile: ColumnProfile) -> bool:
    """A table of customers or orders is no table of items, even if its numbers match theirs."""
    last_word = re.split(r"[\W_]", file.stem)[-1].removesuffix("s")
    is_generic = words(id_profile.name) == {"id"}
    return is_group_name(id_profile.name) or (is_generic and last_word in GROUP_WORDS)


def _group_shards(
    part: str, candidates: _Files, files: _Files, settings: SourceSettings
) -> list[_Candidate]:
    """Group the files that have equal columns, since one of them alone may be only a shard."""
    by_header: dict[frozenset[str], list[Table]] = {}
    for file in candidates:
        with suppress(SourceError):
            if not file.member:  # no setting names a file in a zip
                table = open_table(file, settings)
                by_header.setdefault(frozenset(table.columns().header), []).append(table)
    groups = []
    for shards in list(by_header.values())[:_MAX_TABLES_COMPARED]:
        # users.csv and products.csv may both have the columns id and name.
        if part == "nodes" and len({table.file.stem[:3] for table in shards}) > 1:
            groups += [[table] for table in shards[:_MAX_TABLES_COMPARED]]
        groups.append(shards)
    patterns = [_find_glob(shards, files, settings) for shards in groups]
    return [({part: p}, shards) for p, shards in zip(patterns, groups, strict=True) if p]


def _find_glob(shards: Sequence[Table], files: _Files, settings: SourceSettings) -> str | None:
    """Return a pattern for exactly these files, or None if they may be copies or versions."""
    paths = [file_setting(table.file, settings) for table in shards]
    if len(paths) == 1:
        return paths[0]
    prefix = os.path.commonprefix(paths)  # noqa: RUF071
    endings = [path.removeprefix(prefix) for path in paths]
    pairs = combinations(shards[:_MAX_FILES_SHOWN], 2)
    if any(map(_VERSION_MARK.search, paths)) or any(_have_common_rows(*pair) for pair in pairs):
        return None
    initials = "".join(sorted({ending[:1] for ending in endings}))
    all_paths = [file_setting(file, settings) for file in files]
    for pattern in (f"{glob.escape(prefix)}*", f"{glob.escape(prefix)}[{initials}]*"):
        if {path for path in all_paths if fnmatchcase(path, pattern)} == set(paths):
            return pattern
    return None


def _have_common_rows(first: Table, second: Table) -> bool:
    """Whether most of the first rows of one table are among those of the other."""
    rows, other_rows = (
        pl.concat(table.sample.values()).group_by(PLACE).agg("value")["value"].list.join("\0")
        if table.sample
        else pl.Series(dtype=pl.String)
        for table in (first, second)
    )
    return (
        max(share(a.is_in(b.implode())) for a, b in ((rows, other_rows), (other_rows, rows))) > 0.5
    )
