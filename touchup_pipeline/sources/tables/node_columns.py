"""What the columns of a node table mean, by their names and by their values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.tables.cells import as_known_ids, without_point
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.parent_rows import find_parent_columns, inherit_parent_values
from touchup_pipeline.sources.tables.profile import profile_columns
from touchup_pipeline.sources.tables.splits import split_by_values, split_columns
from touchup_pipeline.sources.tables.suggestions import (
    MIN_MATCH_FRACTION,
    find_id_profiles,
    suggest_log_columns,
    suggest_node_columns,
)
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.usual_names import (
    OUTCOME_WORDS,
    PANDAS_INDEX,
    simplified,
    words,
)
from touchup_pipeline.sources.tables.values import all_cells, are_numbers

# Any column of numbers matches some ids by chance, so another must match nearly all the rest.
_MAX_UNMATCHED_FRACTION = 0.1


class NodeColumns:
    """Values are sampled once, so that all the shards of a table are read alike."""

    def __init__(self, tables: Sequence[Table], from_log: bool, id_column: str | None) -> None:
        """`id_column` replaces the column that the names suggest."""
        self._tables, self.from_log, self._id_column = tables, from_log, id_column
        self._profiles = profile_columns(tables)
        self._found_split: dict[str, str] | None = None

    def wanted(self, columns: Columns, has_split: bool) -> dict[str, str]:
        """`id`, and any of `text0`, `text1` and so on, `image`, `label` and a split's columns."""
        ids = columns.all("item_column") if self.from_log else columns.possible_ids()
        ids = [self._id_column] if self._id_column and self._id_column in columns.header else ids
        texts, image = columns.all("text_columns"), columns.optional("image_column")
        if not texts and not image and columns.settings.text_columns is None:
            texts = [
                c
                for c in (ids[:1] if self.from_log else columns.named("label"))
                if self._holds_names(c)
            ]
        if not ids or not (texts or image):
            cause = (
                "no text or image column. Name one with source.text_columns or source.image_column."
                if ids
                else "no id column. Name it in the header or with source.id_column."
            )
            if self.from_log:
                settings = suggest_log_columns(self._tables)
            else:
                id_profile = next(iter(find_id_profiles(self._tables)), None)
                settings = suggest_node_columns(self._tables, id_profile)
            raise columns.refusal(cause, {"Judging by the values": settings} if settings else {})
        wanted = {"id": ids[0]} | {f"text{n}": column for n, column in enumerate(texts)}
        if image:
            wanted["image"] = image
        for column in columns.all("label_column"):
            if columns.settings.label_column or self._holds_classes(column, columns, wanted):
                wanted.setdefault("label", column)
        if self.from_log:
            return wanted
        if (own := split_columns(columns, "split_column")) or has_split:
            return wanted | own
        if self._found_split is None:
            unused = {c: p.values for c, p in self._profiles.items() if c not in wanted.values()}
            self._found_split = split_by_values(self._tables, unused, "split_column")
        return wanted | {key: c for key, c in self._found_split.items() if c in columns.header}

    def inherit_product_values(self, wanted: dict[str, str]) -> None:
        """Give each variant of a product the text that only one of the product's rows has."""
        for key in self._profiles.values():
            if key.has_id_name and key.name != wanted["id"] and key.distinct_count < len(key.rows):
                parent_columns = find_parent_columns(self._tables[0], key)
                if wanted.get("text0") in parent_columns:
                    inherited = {*parent_columns, wanted.get("image", "")} & self._profiles.keys()
                    inherit_parent_values(self._tables, key.name, inherited - {wanted["id"]})
                    return

    def has_other_id(self, id_column: str) -> bool:
        """Whether a likelier id column exists, so that `id_column` may be an optional code."""
        columns = self._tables[0].columns()
        defaults = replace(columns, settings=replace(columns.settings, id_column=None))
        others = {
            *defaults.id_candidates()[:1],
            *columns.named("handle"),
            *columns.named("url_handle"),
        }
        return bool(others - {id_column, *PANDAS_INDEX, *columns.content()})

    def is_html(self, column: str) -> bool:
        profile = self._profiles.get(column)
        return "html" in words(column) or (profile is not None and profile.is_html)

    def _holds_names(self, column: str) -> bool:
        """Whether a log's items, or a `label` as Gephi writes it, are names and not codes."""
        if (profile := self._profiles.get(column)) is None:
            return False
        return (
            profile.is_text
            if self.from_log
            else profile.is_mostly_distinct and not profile.is_numeric
        )

    def _holds_classes(self, column: str, columns: Columns, wanted: dict[str, str]) -> bool:
        if column in wanted.values() or (self.from_log and words(column) & OUTCOME_WORDS):
            return False
        profile = self._profiles.get(column)
        if simplified(column) != "y" or profile is None or not profile.is_numeric:
            return True
        has_x = any(self._profiles[x].is_numeric for x in columns.named("x") if x in self._profiles)
        return not (has_x or profile.is_fractional)


def find_referenced_id_column(
    tables: Sequence[Table], id_column: str, node_ids: pl.Series, link_ids: pl.Series
) -> str:
    """Return the column that the links reference, and raise if that is ambiguous.

    Numbers from two columns often overlap, so the wrong column would still give a graph.
    """
    columns, profiles = tables[0].all_columns(), profile_columns(tables)
    link_ids = as_known_ids(link_ids, node_ids)
    match_count = int(link_ids.is_in(node_ids.implode()).sum())
    candidates = [*columns.possible_ids(), *(c for c, p in profiles.items() if p.has_id_name)]
    if id_column in PANDAS_INDEX:  # only a last resort, so any column that matches as well competes
        candidates += [c for c in columns.header if c and c not in columns.familiar()]
        required_count = max(match_count, 1.0)
    elif match_count == len(link_ids):
        return id_column
    elif match_count:
        required_count = len(link_ids) - (len(link_ids) - match_count) * _MAX_UNMATCHED_FRACTION
    else:
        required_count = len(link_ids) * MIN_MATCH_FRACTION if are_numbers(link_ids) else 1
    counts = {
        name: int(link_ids.is_in(_read_ids(tables, name).implode()).sum())
        for name in dict.fromkeys(candidates)
        if name != id_column and (name not in profiles or profiles[name].is_mostly_distinct)
    }
    best = max(counts, key=lambda name: counts[name], default=id_column)
    if counts.get(best, 0) < required_count:
        return id_column
    if not match_count and id_column not in PANDAS_INDEX:
        return best
    raise columns.refusal(
        f"of {len(link_ids):,} ids in the first links, {match_count:,} are in column {id_column!r} "
        f"and {counts[best]:,} in column {best!r}.",
        {
            f"If {c!r} holds the ids": {"id_column": c}
            for c in (best, id_column)[: 1 + bool(match_count)]
        },
    )


def _read_ids(tables: Sequence[Table], column: str) -> pl.Series:
    batches = [pl.Series("cell", dtype=pl.String)]
    with suppress(SourceError):  # a column of vectors, say, which holds no ids
        batches += all_cells(tables, column)
    return without_point(pl.concat(batches))
