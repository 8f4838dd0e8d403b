"""What a column's name and first values say about it. Every guess about a column starts here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import polars as pl

from touchup_pipeline.sources.tables.cells import FALSE, TRUE, as_items, as_known_ids
from touchup_pipeline.sources.tables.table import PLACE, Table
from touchup_pipeline.sources.tables.usual_names import (
    ID_SUFFIX,
    ID_WORDS,
    MEASURE_WORDS,
    is_group_name,
    words,
)
from touchup_pipeline.sources.tables.values import are_numbers, sample_rows, share

_HTML_TAG = r"(?i)</(?:p|div|span|li|h[1-6]|b|i|a|strong|em|td)>|<br ?/?>"
# A word among other tokens, or a single token without digits that is no URL, path or address.
_NATURAL_LANGUAGE = r"\p{L}{3}.*\s|\s.*\p{L}{3}|\p{Lo}{2}|^[^\d/@.]*\p{L}{3}[^\d/@.]*$"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE_OR_CLOCK = (
    rf"(?i)^(?:[a-z]{{3,9}},? )?(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}(?:\D|$)|\d\d?:\d\d"
    rf"|\d\d?(?:st|nd|rd|th)?\W{_MONTH}\W+\d\d|{_MONTH}\W+\d\d?(?:st|nd|rd|th)?\W+\d\d)"
    rf"|^(?:{_MONTH}\W\d{{4}}|(?:mon|tues|wednes|thurs|fri|satur|sun)day)$"
)


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    rows: pl.DataFrame
    """The first non-missing cells as `value`, with their row numbers. Never empty."""

    @property
    def values(self) -> pl.Series:
        return self.rows["value"]

    @cached_property
    def distinct_count(self) -> int:
        return self.values.n_unique()

    @property
    def is_mostly_distinct(self) -> bool:
        return self.distinct_count > len(self.rows) / 2

    @property
    def is_categorical(self) -> bool:
        """Whether there are too few distinct values to identify or to describe an entity."""
        return self.distinct_count < isqrt(len(self.rows))

    @property
    def is_contiguous(self) -> bool:
        """Whether equal values are mostly adjacent, as the rows of an order are."""
        return len(self.values.rle()) <= 1.2 * self.distinct_count

    @cached_property
    def is_numeric(self) -> bool:
        return are_numbers(self.values)

    @property
    def is_fractional(self) -> bool:
        return self.is_numeric and (self.values.cast(pl.Float64) % 1 != 0).any()

    @property
    def is_flag(self) -> bool:
        return self.values.str.to_lowercase().is_in([*TRUE, *FALSE, "-1"]).all()

    @cached_property
    def is_temporal(self) -> bool:
        return share(self.values.str.contains(_DATE_OR_CLOCK)) > 0.5

    @property
    def is_html(self) -> bool:
        return share(self.values.str.contains(_HTML_TAG)) > 0.5

    @cached_property
    def is_text(self) -> bool:
        """Whether the values are words that an encoder can read, and not codes or dates."""
        has_words = share(self.values.str.contains(_NATURAL_LANGUAGE)) > 0.5
        return has_words and not self.is_flag and not self.is_temporal

    @property
    def has_id_name(self) -> bool:
        return bool(ID_SUFFIX.search(self.name) or words(self.name) & ID_WORDS)

    @cached_property
    def can_identify(self) -> bool:
        """Whether the values could be ids: not flags, measurements or times."""
        if self.has_id_name or is_group_name(self.name):
            return not self.is_fractional and not (self.is_flag and not self.is_numeric)
        is_measure = self.is_fractional or words(self.name) & MEASURE_WORDS
        return not (is_measure or self.is_flag or self.is_temporal)

    def get_ids(self, node_ids: pl.Series) -> pl.Series:
        """Return the distinct values as ids, with each list expanded."""
        lists = as_items(self.values, node_ids, split_plain_text=not self.is_numeric)
        return as_known_ids(lists.explode().drop_nulls(), node_ids).unique()

    def get_match_fraction(self, node_ids: pl.Series) -> float:
        return share(self.get_ids(node_ids).is_in(node_ids.implode()))

    def join(self, other: ColumnProfile) -> pl.DataFrame:
        """Return `value` and `other` for the rows that both samples contain."""
        return self.rows.join(other.rows.rename({"value": "other"}), PLACE).drop(PLACE)

    def determines(self, other: ColumnProfile) -> bool:
        """Whether `other` is nearly constant for each value, as a title is for an item id."""
        pairs = self.join(other)
        value_count = pairs["value"].n_unique()
        return pairs.n_unique() - value_count <= (len(pairs) - value_count) / 5

    def can_group(self, item: ColumnProfile) -> bool:
        """Whether the values could be the orders or the users of the rows' `item`."""
        pairs = self.join(item).unique()
        if not self.can_identify or not pairs["value"].is_duplicated().any():
            return False
        # If no item recurs in two groups, this is an attribute of the items, such as a category.
        if not pairs["other"].is_duplicated().any():
            return is_group_name(self.name) and not item.is_mostly_distinct
        if is_group_name(self.name):  # a bare `order` may be a position within the group
            return self.name.lower() != "order" or self.is_contiguous or not self.is_categorical
        is_code = self.has_id_name or not (self.is_numeric or self.is_text)
        return not self.is_categorical and (is_code or self.is_contiguous)


def profile_columns(tables: Sequence[Table]) -> dict[str, ColumnProfile]:
    """Profile each column that has text or numbers, once for all the shards of a table."""
    return {name: ColumnProfile(name, rows) for name, rows in sample_rows(tables).items()}
