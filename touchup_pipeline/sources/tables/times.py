"""Choose one format for a time column, and parse its cells as UTC timestamps."""

import re
from collections.abc import Iterable
from zoneinfo import available_timezones

import polars as pl

DATE_ORDERS = {"%m/%d/%Y": "month", "%d/%m/%Y": "day", "%Y/%m/%d": "year"}
"""As `source.time_format`, each gives only the field order: any separator and clock are valid."""
YEAR_FIRST, EXCEL_DAYS = "%Y/%m/%d", "Excel days"

_DATE_FORMATS = (
    *("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%y/%m/%d"),
    *("%d/%B/%Y", "%B/%d/%Y", "%Y/%B/%d", "%d%B%Y", "%d/%B/%y", "%B/%d/%y", "%Y/%m"),
)
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")
_EPOCH_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_TIMESTAMP = pl.Datetime("us", "UTC")
_CELL = (
    r"^(?<date>.*?)(?:(?:^|[ t:_,])"
    r"(?<clock>\d\d?(?::\d\d){1,2}(?:\.\d+)?(?:[ap]m)?):?"
    r"(?<zone> ?[-+(\[a-z].*?)??(?<year> \d{4})?)?$"
)
_COMPACT_DATE = r"^((?:19|20)\d\d)(\d\d)(\d\d)"
_OFFSET = re.compile(r"[a-z]{0,4} ?([+-])(\d\d??):?(\d\d)?(?:[ (\[].*)?")
_ZONE_HOURS = {
    **dict.fromkeys(["", "z", "ut", "utc", "gmt", "wet"], 0),
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"bst": 1, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "jst": 9},
    **{"kst": 9, "aest": 10, "aedt": 11},
}


def infer_formats(batches: Iterable[pl.Series], order: str | None = None) -> list[str]:
    """Return the date format or numeric unit of a column, or several if it is ambiguous."""
    excluded = DATE_ORDERS.keys() - {order} if order else set()
    formats = [YEAR_FIRST, *(f for f in _DATE_FORMATS if f.replace("%y", "%Y") not in excluded)]
    is_ambiguous, median, excel_margin = False, 0.0, 0.0
    for cells in filter(len, batches):
        numbers = cells.cast(pl.Float64, strict=False)
        if 2 * numbers.count() > len(cells):
            if formats[0] == YEAR_FIRST and _are_compact_dates(cells.filter(numbers > 0)):
                continue
            # A sorted column may start near 1970, where its values do not determine the unit.
            median = max(median, numbers.abs().filter(numbers != 0).quantile(0.5) or 0)
            unit = next((u for u, scale in _EPOCH_UNITS.items() if median < 1e10 * scale), "ns")
            excel_margin += _count_recent(cells, EXCEL_DAYS) - 0.9 * len(cells)
            formats = [EXCEL_DAYS if excel_margin >= 0 else unit]
            if 2 * _count_recent(cells, unit) > len(cells):
                break
        elif "%" in formats[0]:
            dates = split_cells(cells.unique())["date"]
            parsed = pl.DataFrame({format: _parse_dates(dates, format) for format in formats})
            if not (max_count := max(column.count() for column in parsed)):
                continue
            formats = [format for format in formats if parsed[format].count() == max_count]
            spans = parsed.select(pl.col(formats).max() - pl.col(formats).min()).row(0)
            if formats[1:] and formats[-1] == "%y/%m/%d" and spans[-1] >= min(spans[:-1]):
                formats.pop()  # days parsed as years would spread the log over decades
            if len(formats) == 1:
                break
            is_ambiguous |= (parsed[formats[0]] != parsed[formats[-1]]).any()
    return formats if is_ambiguous else formats[:1]


def parse_times(cells: pl.Series, format: str) -> pl.Series:
    """Parse with a result of `infer_formats`. A cell that does not match becomes null."""
    if "%" not in format:
        numbers = cells.cast(pl.Float64, strict=False)
        if format == EXCEL_DAYS:  # day 25569 is 1970-01-01
            numbers = ((numbers - 25569) * 86400).round(3)
        micros = numbers * 1e6 / _EPOCH_UNITS.get(format, 1)
        is_valid = micros.is_between(-6e16, 2.5e17).fill_null(False)  # the years 68 to 9892
        return micros.set(~is_valid, None).round().cast(pl.Int64).cast(_TIMESTAMP)
    iso = re.match(r"\d{4}-..-..([ T])..:..(:[\d.]+)?(.?)", str(cells.drop_nulls().first()))
    if iso and format == YEAR_FIRST:
        clock_format = "%H:%M" + (":%S%.f" if iso[2] else "") + ("%#z" if iso[3] else "")
        times = parse_exact(cells, f"%Y-%m-%d{iso[1]}{clock_format}")
        if times.count() == cells.count():  # several times faster than the general case
            return times
    distinct = cells.drop_nulls().unique()
    parts = split_cells(distinct)
    clock = pl.col("clock").fill_null("0:00")
    clocks = pl.coalesce(clock.str.to_time(f, strict=False) for f in _CLOCK_FORMATS)
    durations = parts.select(clocks.cast(pl.Duration("us"))).to_series()
    times = _convert_to_utc(_parse_dates(parts["date"], format) + durations, parts["zone"])
    return cells.replace_strict(distinct, times, default=None).cast(_TIMESTAMP)


def parse_exact(cells: pl.Series, format: str) -> pl.Series:
    """Parse with a strftime format that matches the whole cell."""
    times = cells.str.to_datetime(format, time_unit="us", time_zone="UTC", strict=False)
    if "%Z" not in format or re.search("%[#:]*z", format):
        return times
    word_count = len(format.partition("%Z")[2].split())  # polars skips the text of %Z
    zones = cells.str.extract(rf"([^\s\d]*(?:[+-][\d:]+)?)(?:\s+\S+){{{word_count}}}$")
    return _convert_to_utc(times, zones.str.to_lowercase())


def split_cells(cells: pl.Series) -> pl.DataFrame:
    """Return `date`, with `/` between its fields, `clock` and `zone`, in lowercase."""
    text = (
        cells.str.to_lowercase()
        .str.replace_all(r"\s+", " ")
        .str.replace(rf"{_COMPACT_DATE}t?(\d\d)(\d\d)(\d\d)?(?:\.0$)?", "$1/$2/$3 $4:$5:$6")
        .str.replace(rf"{_COMPACT_DATE}(?:\.0$|\b)", "$1/$2/$3")
        .str.replace(r"(\d) ?([ap])\.?m\b\.?", "$1${2}m")
        .str.replace(r"(^| )(\d\d?)([ap]m)", "$1$2:00$3")
        .str.replace(r"(:\d\d:\d\d),(\d)", "$1.$2")
    )
    parts = text.str.extract_groups(_CELL).struct.unnest()
    return parts.with_columns(
        pl.concat_str("date", "year", ignore_nulls=True)
        .str.replace_all(r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|of)\b", "")
        .str.replace(r"(\d)(?:st|nd|rd|th)\b|\b(sep)t\b", "$1$2")
        .str.replace_all(r"[-/., 年月日]+", "/")
        .str.strip_chars("/")
    )


def are_epochs(cells: pl.Series) -> bool:
    """Whether all cells are Unix times from 1990 to 2040, in one unit."""
    return any(_count_recent(cells, unit) == len(cells) for unit in _EPOCH_UNITS)


def _count_recent(cells: pl.Series, unit: str) -> int:
    return int(parse_times(cells, unit).dt.year().is_between(1990, 2040).sum())


def _are_compact_dates(cells: pl.Series) -> bool:
    is_compact = len(cells) and cells.str.contains(_COMPACT_DATE).all()
    return bool(is_compact) and not parse_times(cells, YEAR_FIRST).has_nulls()


def _parse_dates(dates: pl.Series, format: str) -> pl.Series:
    has_year = dates.str.contains(r"\d{4}" if "%Y" in format else r"\d\d$").fill_null(False)
    return parse_exact(dates.set(~has_year, None), format)  # polars accepts 21 for %Y


def _convert_to_utc(local_times: pl.Series, zones: pl.Series) -> pl.Series:
    """Apply each row's offset, abbreviation or IANA zone, in lowercase. Others give null."""
    zones = zones.fill_null("").str.strip_chars(" ()[]")
    minutes = {zone: 60 * hours for zone, hours in _ZONE_HOURS.items()}
    for match in filter(None, map(_OFFSET.fullmatch, zones.unique())):
        minutes[match[0]] = int(f"{match[1]}1") * (60 * int(match[2]) + int(match[3] or 0))
    offsets = zones.replace_strict(minutes, default=None, return_dtype=pl.Int64) * 60_000_000
    times = local_times - offsets.cast(pl.Duration("us"))
    unknown = set(zones.unique()) - minutes.keys()
    for name in available_timezones() - {"localtime", "Factory"} if unknown else ():
        if aliases := list(unknown & {name.lower(), name.lower().removeprefix("us/")}):
            zoned = local_times.dt.replace_time_zone(
                name, ambiguous="earliest", non_existent="null"
            )
            times = zoned.dt.convert_time_zone("UTC").zip_with(zones.is_in(aliases), times)
    return times
