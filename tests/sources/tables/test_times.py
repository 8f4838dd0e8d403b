import random
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from tests.sources.support import followed, ingest, refusal, write
from tests.sources.tables.test_interactions import shop
from touchup_pipeline.sources.tables.times import infer_formats, parse_exact, parse_times

DRAW = random.Random(0)
START = datetime(2020, 11, 1, tzinfo=UTC)
MOMENTS = sorted(START + timedelta(minutes=n) for n in DRAW.sample(range(500_000), 30))
CHAIN = {tuple(sorted(pair)) for pair in pairwise(f"i{n}" for n in range(30))}


def abroad(moment):
    return moment.astimezone(timezone(timedelta(minutes=30 * (moment.minute % 45 - 22))))


def in_format(format):
    return lambda moment: moment.strftime(format)


def in_zone(zone, format):
    return lambda moment: moment.astimezone(ZoneInfo(zone)).strftime(format)


SPELLINGS = {
    **{
        format: in_format(format)
        for format in [
            "%Y-%m-%d %H:%M",
            "%Y-%m-%d %-H:%M",
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%Y-%m-%d %H:%M:%S,000",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y-%m-%d %I:%M %p",
            "%Y/%-m/%-d %-I:%M:%S%p",
            "%-m/%-d/%Y %-H:%M",
            "%-m/%-d/%y, %-I:%M %p",
            "%d/%m/%Y %H:%M:%S",
            "%d/%m/%y %H:%M",
            "%d.%m.%Y %H:%M",
            "%d-%b-%y %H:%M",
            "%d%b%Y:%H:%M:%S",
            "%A, %B %-d, %Y at %-I:%M %p",
            "%-d %B %Y %H:%M",
            "%a %b %e %H:%M:%S %Y",
            "%Y年%m月%d日 %H:%M",
            "%Y%m%d%H%M",
            "%Y%m%d%H%M%S",
            "%Y%m%dT%H%M%SZ",
        ]
    },
    "offsets": lambda moment: abroad(moment).isoformat(),
    "Shopify": lambda moment: abroad(moment).strftime("%Y-%m-%d %H:%M:%S %z"),
    "mail": lambda moment: format_datetime(abroad(moment)),
    "Go": lambda moment: abroad(moment).strftime("%Y-%m-%d %H:%M:%S %z IST"),
    "Apache": lambda moment: abroad(moment).strftime("%d/%b/%Y:%H:%M:%S %z"),
    "Twitter": lambda moment: abroad(moment).strftime("%a %b %d %H:%M:%S %z %Y"),
    "JavaScript": lambda moment: abroad(moment).strftime("%a %b %d %Y %H:%M:%S GMT%z (Far Time)"),
    "zone's name": lambda moment: (moment - timedelta(hours=8)).strftime("%Y-%m-%d %H:%M PST"),
    "abbreviation in parentheses": in_zone("Etc/GMT+8", "%Y-%m-%d %H:%M:%S (PST)"),
    "IANA zone": in_zone("Asia/Tokyo", "%Y-%m-%dT%H:%M:%S[Asia/Tokyo]"),
    "IANA zone with a sign": in_zone("Etc/GMT+8", "%Y-%m-%d %H:%M Etc/GMT+8"),
    "Java": in_zone("Europe/Paris", "%Y-%m-%dT%H:%M:%S%:z[Europe/Paris]"),
    "US zone": in_zone("America/New_York", "%m/%d/%Y %I:%M %p Eastern"),
    "date(1)": in_zone("America/Chicago", "%a %b %e %H:%M:%S %Z %Y"),
    "Excel": lambda moment: f"{25569 + moment.timestamp() / 86400:.10f}",
    "seconds": lambda moment: str(moment.timestamp()),
    "milliseconds": lambda moment: f"{moment.timestamp():.0f}000",
    "nanoseconds": lambda moment: f"{moment.timestamp():.0f}000000000",
}


def parse_column(*batches):
    column = [pl.Series(batch, dtype=pl.String) for batch in batches]
    (format,) = infer_formats(cells.drop_nulls() for cells in column)
    return [moment for cells in column for moment in parse_times(cells, format)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_moments_that_python_wrote(spelling):
    assert parse_column([*map(SPELLINGS[spelling], MOMENTS), None]) == [*MOMENTS, None]


@pytest.mark.parametrize(
    "date",
    [
        *("2024-02-13", "2024/2/13", "20240213", "20240213.0", "13 Feb 2024", "2/13/24"),
        *("February 13th, 2024", "13.02.2024", "45335"),
    ],
)
def test_documented_dates(date):
    assert parse_column([date]) == [datetime(2024, 2, 13, tzinfo=UTC)]


def test_clock_and_zone_may_vary_but_the_date_format_may_not():
    cells = ["Sept 4 2021", "Sep 4th, 2021 12 a.m.", "Sep 4 2021 1:00:00,5 +01", "2021-09-04", "x"]
    day = datetime(2021, 9, 4, tzinfo=UTC)
    assert parse_column(cells) == [day, day, day.replace(microsecond=500_000), None, None]


@pytest.mark.parametrize("units_per_second", [1, 10**3, 10**6, 10**9])
def test_epoch_unit_is_chosen_once_per_column(units_per_second):
    years = (1969, 1970, 1970, 1971, 1972, 1999, 2024)
    expected = [datetime(year, 2, 1, tzinfo=UTC) for year in years]
    cells = [str(int(time.timestamp()) * units_per_second) for time in expected]
    assert parse_column(cells[:3], cells[3:]) == expected


def test_placeholders_and_outliers_do_not_choose_the_epoch_unit():
    assert parse_column(["0", "0", "0", "1614816000000"])[-1].year == 2021
    times = parse_column(["1614816000", "1614816001", "1614816002", "1614816000000"])
    assert times[0].year == 2021 and times[-1] is None


def test_row_numbers_are_not_excel_dates():
    assert parse_column([str(number) for number in range(0, 80_000, 100)])[400].year == 1970


@pytest.mark.parametrize("format", ["%Y %j %Hh%M %Z", "%j %H:%M %Z %Y", "%Y-%jT%H:%M%Z"])
def test_zone_name_in_time_format_is_applied(format):
    cells = pl.Series(map(in_zone("America/Los_Angeles", format), MOMENTS))
    assert parse_exact(cells, format).to_list() == MOMENTS
    assert parse_exact(cells.str.replace("P.T", "Mars"), format).count() == 0


@pytest.mark.parametrize("zone", ["IST", "(Mars)", "[Asia/Atlantis]", "Lunar Standard Time"])
def test_unknown_zone_is_rejected(zone, tmp_path):
    rows = [("u", f"i{n}", f"2024-02-0{n + 1} 10:00 {zone}") for n in range(3)]
    assert "unknown time zone" in refusal(shop(tmp_path, rows, "user,item,paid"))


def test_excel_serial_dates_are_found_by_name_and_range(tmp_path):
    rows = [("u", f"i{n}", 45000 - n, 45717 + n) for n in range(30)]
    graph = ingest(shop(tmp_path, rows, "user,item,price,order_date"), window=1)
    assert graph.pairs == CHAIN
    times = pl.read_parquet(graph.files["interactions.parquet"])["time"]
    assert times.min() == datetime(2025, 3, 1)


def test_a_late_row_settles_whether_the_day_comes_first():
    assert parse_column(["01/02/2021"], ["13/02/2021"])[0].month == 2
    assert parse_column(["01/02/2021"], ["02/13/2021"])[0].month == 1
    dates = pl.Series(["24/03/01", "24/03/15", "24/04/28"])
    assert infer_formats([dates]) == ["%d/%m/%y", "%y/%m/%d"]


def test_counts_that_look_like_dates_keep_their_order():
    counts = ["20210101", "20210150", "20210201"]
    assert parse_column(counts[:1], counts[1:]) == [
        datetime.fromtimestamp(int(n), UTC) for n in counts
    ]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("bought", "%b %-d %Y %-I:%M %p"),
        ("when,birth_date", "%Y-%m-%d %H:%M,1980-01-%d"),
        ("ship_date,order_date", "2022-01-%d,%Y-%m-%d %H:%M"),
        ("year,month,day,hour", "%Y,%-m,%-d,%-H"),
        ("date,hour", "%Y-%m-%d,%H"),
        ("date,time", "%d/%m/%Y,%-I:%M %p"),
        ("ship_time,order_time,order_date", "00:%M,%H:%M:%S,%Y%m%d"),
    ],
)
def test_the_time_is_found_by_its_values(header, cells, tmp_path):
    moments = [START + timedelta(days=12, hours=5 * n, minutes=n * 37 % 60) for n in range(30)]
    rows = [("u", f"i{n}", moment.strftime(cells)) for n, moment in enumerate(moments)]
    assert ingest(shop(tmp_path, rows, f"user,item,{header}"), window=1).pairs == CHAIN


def test_a_setting_may_name_a_date_and_a_clock_time(tmp_path):
    rows = [("u", f"i{n}", f"{at:%F},{at:%H}:00,{at:%H:%M}") for n, at in enumerate(MOMENTS)]
    message = refusal(shop(tmp_path, rows, "user,item,when,length,clock"), window=1)
    assert "source.time_column=when+clock" in message
    assert followed(message)[1].pairs == CHAIN


def test_a_typed_column_keeps_its_zone(tmp_path):
    times = pl.Series(MOMENTS).dt.convert_time_zone("America/New_York")
    log = pl.DataFrame({"user": "u", "item": [f"i{n}" for n in range(30)], "paid": times})
    (shop(tmp_path, []) / "orders.csv").unlink()
    assert ingest(write(tmp_path, {"orders.parquet": log}), window=1).pairs == CHAIN


def test_dates_that_allow_two_readings_get_a_command_for_each(tmp_path):
    dates = ["1/3/2021 9:05", "2/1/2021 9:05", "3/2/2021 9:05"]
    message = refusal(shop(tmp_path, [("u", f"i{n}", d) for n, d in enumerate(dates)]), window=1)
    month_first, day_first, _ = followed(message)
    assert month_first.pairs == {("i0", "i1"), ("i1", "i2")}
    assert day_first.pairs == {("i0", "i2"), ("i1", "i2")}


@pytest.mark.parametrize(
    ("header", "cells"),
    [("release_date", "2020-01-0{}"), ("a,b", "2020-01-0{0},2021-01-0{0}"), ("n", "160000000{}")],
)
def test_a_doubtful_time_column_is_asked_about(header, cells, tmp_path):
    rows = [("u", f"i{n}", cells.format(n + 1)) for n in range(3)]
    message = refusal(shop(tmp_path, rows, f"user,item,{header}"), window=1)
    assert followed(message)[0].pairs == {("i0", "i1"), ("i1", "i2")}


def test_any_other_spelling_takes_a_format(tmp_path):
    shop(tmp_path, [("u", f"i{n}", f"{at:%Y %j %Hh%M}") for n, at in enumerate(MOMENTS)])
    assert "line 2: the time '2020 " in refusal(tmp_path)
    assert ingest(tmp_path, window=1, time_format="%Y %j %Hh%M").pairs == CHAIN
    assert "time_format cannot be used" in refusal(tmp_path, time_format="%Y %H")
