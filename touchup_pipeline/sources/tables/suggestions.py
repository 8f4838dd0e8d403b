"""Suggest the column settings that the values support. A suggestion only appears in a message."""

import re
from collections.abc import Sequence

import polars as pl

from touchup_pipeline.sources.tables.columns import Options
from touchup_pipeline.sources.tables.profile import ColumnProfile, profile_columns
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.usual_names import (
    GROUP_WORDS,
    PANDAS_INDEX,
    is_group_name,
    words,
)

MIN_MATCH_FRACTION = 0.5
_MIN_NUMERIC_MATCH_FRACTION = 0.9
_MIN_ITEM_COUNT = 5


def find_id_profiles(tables: Sequence[Table]) -> list[ColumnProfile]:
    """Return the columns that could identify the table's rows, the likeliest first."""
    profiles, columns = _get_profiles(tables), tables[0].columns()
    named = [profiles[name] for name in columns.id_candidates() if name in profiles]
    if columns.settings.id_column:
        return named
    others = [p for p in profiles.values() if p.can_identify and p.name not in columns.content()]
    others.sort(key=lambda profile: (-profile.distinct_count, profile.is_text))
    return [p for p in {p.name: p for p in named + others}.values() if p.is_mostly_distinct]


def suggest_node_columns(
    tables: Sequence[Table], id_profile: ColumnProfile | None
) -> dict[str, str] | None:
    """Return the settings that give a table ids and content, or None if it lacks either."""
    if id_profile is None:
        return None
    columns = tables[0].columns()
    is_default = columns.id_candidates()[:1] == [id_profile.name]
    settings = {} if is_default else {"id_column": id_profile.name}
    if columns.content():
        return settings
    texts = [p for p in _get_profiles(tables).values() if p.is_text and not p.is_categorical]
    return settings | _select_text(texts, id_profile) if texts else None


def suggest_log_columns(tables: Sequence[Table]) -> dict[str, str] | None:
    """Return the settings that make a log its own table of items, or None if it has no text."""
    profiles, columns = _get_profiles(tables), tables[0].columns()
    texts = [p for p in profiles.values() if p.is_text and not is_group_name(p.name)]
    items = [profiles[name] for name in columns.present("item_column") if name in profiles] or [
        profile
        for profile in sorted(texts, key=lambda profile: -profile.distinct_count)
        if profile.distinct_count >= _MIN_ITEM_COUNT and not profile.is_contiguous
    ][:1]
    for item in items[:1]:
        titles = [
            p for p in texts if item.determines(p) and p.distinct_count > item.distinct_count / 2
        ]
        if titles and (group := find_group_profile(tables, item)):
            return {"user_column": group.name, "item_column": item.name} | _select_text(
                titles, item
            )
    return None


def suggest_link_columns(
    tables: Sequence[Table], node_ids: pl.Series, is_node_table: bool = False
) -> Options:
    """Return the ways in which a table's values could link these nodes."""
    profiles, columns = _get_profiles(tables), tables[0].columns()
    matches = [
        profile
        for profile in profiles.values()
        if _can_reference_nodes(profile, node_ids, is_node_table)
        and profile.get_match_fraction(node_ids) >= MIN_MATCH_FRACTION
    ]
    matches.sort(key=lambda profile: (not profile.has_id_name, -profile.distinct_count))
    # Users are often numbered as items are, so that their ids match the nodes by chance.
    items = [profile for profile in matches if not words(profile.name) & GROUP_WORDS]
    items.sort(key=lambda profile: profile.name not in columns.present("item_column"))
    has_groups = any(map(is_group_name, profiles)) and not is_node_table
    ends = matches if not items else [] if has_groups else items
    options = {}
    for first in ends[:1]:
        for second in [p for p in ends[1:] if not _are_equal(first, p)][:1]:
            src, dst = sorted([first.name, second.name], key=list(profiles).index)
            options[f"If {src!r} and {dst!r} are both nodes"] = {
                "src_column": src,
                "dst_column": dst,
            }
    for item in items:
        if (not options or item.is_numeric) and (group := find_group_profile(tables, item)):
            condition = f"If {group.name!r} is a user or an order, and {item.name!r} a node"
            return options | {condition: {"user_column": group.name, "item_column": item.name}}
    return options


def find_group_profile(tables: Sequence[Table], item: ColumnProfile) -> ColumnProfile | None:
    """Return the likeliest column of orders or users: a complete one, by name, then the finest."""
    groups = [
        p for p in _get_profiles(tables).values() if p.name != item.name and p.can_group(item)
    ]
    return max(
        groups,
        key=lambda group: (
            len(group.join(item)) > len(item.rows) / 2,
            is_group_name(group.name),
            group.distinct_count,
        ),
        default=None,
    )


def _can_reference_nodes(profile: ColumnProfile, node_ids: pl.Series, is_node_table: bool) -> bool:
    """Small numbers, such as a position or a stock level, match numbered nodes by chance."""
    if profile.has_id_name or not profile.is_numeric:
        return profile.can_identify
    covers_nodes = profile.distinct_count > len(node_ids) / 2
    has_range = covers_nodes or profile.is_contiguous or not profile.is_categorical
    is_complete = profile.get_match_fraction(node_ids) >= _MIN_NUMERIC_MATCH_FRACTION
    return profile.can_identify and has_range and is_complete and not is_node_table


def _are_equal(first: ColumnProfile, second: ColumnProfile) -> bool:
    pairs = first.join(second)
    return (pairs["value"] == pairs["other"]).sum() > len(pairs) / 2


def _select_text(texts: Sequence[ColumnProfile], id_profile: ColumnProfile) -> dict[str, str]:
    def get_rank(profile: ColumnProfile) -> tuple[bool, int]:
        return profile.name != id_profile.name, int(profile.values.unique().str.len_chars().sum())

    return {"text_columns": max(texts, key=get_rank).name.replace(",", " ")}


def _get_profiles(tables: Sequence[Table]) -> dict[str, ColumnProfile]:
    """Empty if the header may be a row, which a suggested command would then lose."""
    columns = tables[0].columns()
    if columns.note and any(re.search(r"\d", name) for name in columns.header):
        return {}
    return {name: p for name, p in profile_columns(tables).items() if name not in PANDAS_INDEX}
