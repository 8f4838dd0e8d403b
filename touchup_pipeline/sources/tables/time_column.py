"""Find and read the column, or the date and clock columns, with the time of a log's rows."""

import re
from collections.abc import Sequence
from functools import cached_property

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.tables import times, usual_names
from touchup_pipeline.sources.tables.cells import MISSING
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.usual_names import simplified, words
from touchup_pipeline.sources.tables.values import all_cells, are_numbers, sample

_NULL_TIMES = [*MISSING, "nat", "0", "00000000", "0000-00-00", "0000-00-00 00:00:00"]
_IGNORE_TIMES = {"To do without times": {"time_column": ""}}
_DATE_FIELDS = ("year", "month", "day")
_SAMPLE_SIZE = 200


def time_columns(tables: Sequence[Table], samples: dict[str, pl.Series]) -> dict[str, str]:
    """Map `time`, or `year`, `month` and `day`, and optionally `time_of_day`, to columns.

    `samples` has the columns that are not yet in use.
    """
    columns = tables[0].columns()
    setting = columns.settings.time_column
    if setting == "":
        return {}
    date, _, clock = (setting or "").partition("+")
    if setting and clock and not columns.named(setting) and all(map(columns.named, (date, clock))):
        return {"time": columns.named(date)[0], "time_of_day": columns.named(clock)[0]}
    named = columns.all("time_column")
    samples = sample(tables, [c for c in named if c not in samples]) | samples
    samples = {column: cells.head(_SAMPLE_SIZE) for column, cells in samples.items()}
    clocks = [c for c, cells in samples.items() if _holds_clocks(cells)]
    clocks = clocks or [c for c in samples if simplified(c) == "hour" and are_numbers(samples[c])]
    fields = {name: c for name in _DATE_FIELDS for c in columns.named(name) if c in samples}
    if not setting and len(fields) == len(_DATE_FIELDS) and set(named) <= set(clocks):
        return fields | ({"time_of_day": clocks[0]} if clocks else {})
    dates = [c for c, cells in samples.items() if _holds_dates(c, cells)]
    time = next((column for column in named if column not in clocks), None)
    if time and dates and not setting and time not in dates:  # it may be an hour or a duration
        if time in samples and are_numbers(samples[time]):
            raise _build_choice_error(columns, [*dates, time])
        time = time if time in samples else None
    time = time or _choose_event_column(columns, dates, samples)
    if not time and not named and columns.settings.time_format:
        raise columns.refusal("source.time_format is set, so set source.time_column too.")
    if not time:
        return {"time": named[0]} if named else {}
    if not clocks or time not in dates or not _are_midnights(samples[time]):
        return {"time": time}
    subjects = {c: re.sub("date|day|time|hour", "", simplified(c)) for c in (time, *clocks)}
    clocks = [c for c in clocks if subjects[c] == subjects[time] or c == setting] or clocks
    if len(clocks) > 1:
        raise _build_choice_error(columns, [f"{time}+{clock}" for clock in clocks])
    return {"time": time, "time_of_day": clocks[0]}


class TimeReader:
    """Parses the columns that `time_columns` found, in batches, with one format for all shards."""

    def __init__(self, tables: Sequence[Table], column_mapping: dict[str, str]) -> None:
        self._tables, self._column = tables, column_mapping.get("time")
        self._setting = tables[0].settings.time_format

    def moments(self, table: Table, batch: pl.DataFrame) -> pl.Series:
        if not self._column:
            fields = pl.col(_DATE_FIELDS).str.strip_suffix(".0")
            batch = batch.with_columns(time=pl.concat_str(fields, separator="/"))
        if self._setting and self._setting not in times.DATE_ORDERS:
            try:
                parsed = times.parse_exact(batch["time"], self._setting)
            except pl.exceptions.PolarsError as error:
                raise table.file.error(f"source.time_format cannot be used: {error}") from error
        elif len(self._formats) == 1:
            parsed = times.parse_times(batch["time"], self._formats[0])
        else:
            orders = (format.replace("%y", "%Y") for format in self._formats)
            raise table.columns().refusal(
                f"the dates in column {self._column!r} can be read in more than one way.",
                {f"If the {times.DATE_ORDERS[o]} comes first": {"time_format": o} for o in orders}
                | _IGNORE_TIMES,
            )
        _validate_parsed(table, batch, "time", parsed.is_null())
        if "time_of_day" not in batch.columns:
            return parsed
        clocks = batch["time_of_day"].str.replace(r"^(\d\d?)(\.0)?$", "$1:00")
        with_clock = times.parse_times(parsed.dt.strftime("%F ") + clocks, times.YEAR_FIRST)
        _validate_parsed(table, batch, "time_of_day", with_clock.is_null() & parsed.is_not_null())
        return (with_clock + (parsed - parsed.dt.truncate("1d"))).fill_null(parsed)

    @cached_property
    def _formats(self) -> list[str]:
        batches = all_cells(self._tables, self._column) if self._column else ()
        return times.infer_formats(batches, self._setting)


def _validate_parsed(table: Table, batch: pl.DataFrame, key: str, failed: pl.Series) -> None:
    table.refuse(
        batch.filter(failed),
        ~pl.col(key).str.to_lowercase().is_in(_NULL_TIMES),
        f"the time {{{key}}} is invalid, has an unknown time zone, or differs in format from the "
        "rest of its column. Correct it, or set source.time_format, such as %d.%m.%Y %Hh%M.",
        _IGNORE_TIMES,
    )


def _holds_clocks(cells: pl.Series) -> bool:
    return 2 * len(times.split_cells(cells).filter(date="").drop_nulls("clock")) > len(cells)


def _holds_dates(column: str, cells: pl.Series) -> bool:
    format = times.infer_formats([cells])[0]
    if not are_numbers(cells):  # an invalid clock or zone is reported when the column is read
        dates = times.parse_times(times.split_cells(cells)["date"], format)
        return "%" in format and 2 * dates.count() > len(cells)
    if format == times.EXCEL_DAYS:  # prices and postal codes have the same range
        return bool(usual_names.TIME_WORDS & words(column))
    is_id = usual_names.ID_SUFFIX.search(column) or simplified(column) == "id"
    return not is_id and (format == times.YEAR_FIRST or times.are_epochs(cells))


def _are_midnights(cells: pl.Series) -> bool:
    parsed = times.parse_times(cells, times.infer_formats([cells])[0])
    return (parsed == parsed.dt.truncate("1d")).all()


def _choose_event_column(
    columns: Columns, dates: list[str], samples: dict[str, pl.Series]
) -> str | None:
    """Exclude birth and release dates, and numbers whose column name does not denote a time."""
    candidates = [
        column
        for column in dates
        if not usual_names.OTHER_DATE_WORDS.search(simplified(column))
        and (usual_names.TIME_WORDS & words(column) or not are_numbers(samples[column]))
    ]
    if len(candidates) > 1:
        candidates = [c for c in candidates if usual_names.EVENT_WORDS.search(simplified(c))]
    if dates and len(candidates) != 1:
        raise _build_choice_error(columns, dates)
    return next(iter(candidates), None)


def _build_choice_error(columns: Columns, candidates: Sequence[str]) -> SourceError:
    return columns.refusal(
        "it is unclear which column says when a row happened.",
        {f"If it is {name!r}": {"time_column": name} for name in candidates[:4]} | _IGNORE_TIMES,
    )
