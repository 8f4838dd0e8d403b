"""Outlier times, bots and fees must not change what is learned from the rest of a log."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from tests.graph.test_logs import Built, baskets, day, plus
from touchup_pipeline.graph.cooccurrence import recency
from touchup_pipeline.graph.fees import find_fees
from touchup_pipeline.graph.interactions import Interactions

FEE = 199


def get_split_dates(built):
    return built.record.tags["valid_from"], built.record.tags["test_from"]


def build_interactions(orders):
    groups = np.repeat(np.arange(len(orders), dtype=np.uint64), list(map(len, orders)))
    items = np.concatenate(orders).astype(np.int32)
    return Interactions(groups, items, np.zeros(len(items), np.uint8))


def sample_orders(count=1500, sizes=(1, 7), weights=None):
    rng = np.random.default_rng(0)
    return [list(rng.choice(150, rng.integers(*sizes), False, weights)) for _ in range(count)]


def test_row_with_outlier_time_takes_time_of_its_order(tmp_path):
    time = pl.when(pl.int_range(pl.len()) == 50).then(datetime(2099, 1, 1)).otherwise("time")
    assert Built(tmp_path, baskets().with_columns(time=time)).files == (
        Built(tmp_path, baskets()).files
    )


@pytest.mark.parametrize("group", ["order_id", "user_id"])
@pytest.mark.parametrize(("year", "row_count"), [(2099, 1), (2025, 1), (2099, 600), (1970, 600)])
def test_outlier_times_move_neither_split_nor_weights(group, year, row_count, tmp_path):
    log = baskets(group=group)
    outliers = [(f"x{n}", "160", datetime(year, 1, 1)) for n in range(row_count)]
    clean, faulty = (Built(tmp_path, rows, cold=0) for rows in (log, plus(log, *outliers)))
    assert get_split_dates(faulty) == get_split_dates(clean)
    weights = recency(faulty.graph.interactions)
    is_regular = faulty.graph.interactions.items != 160
    np.testing.assert_allclose(weights[is_regular], recency(clean.graph.interactions))
    assert weights.max() == 1
    assert f"outlier time, such as {year}-01-01 for item '160'" in faulty.record.summary
    assert "outlier" not in clean.record.summary


def test_sales_after_long_pause_are_not_outliers(tmp_path):
    log = baskets().with_columns(
        time=pl.when(pl.col("time") < day(80))
        .then("time")
        .otherwise(pl.col("time").dt.offset_by("1y"))
    )
    built = Built(tmp_path, log)
    assert built.record.tags["test_from"] == "2025-03-31" and "outlier" not in built.record.summary


@pytest.mark.parametrize("group", ["order_id", "user_id"])
def test_bot_does_not_move_split_dates(group, tmp_path):
    log = baskets(group=group)
    bot_rows = [("bot", str(n % 150), day(99 + n / 10_000)) for n in range(5_000)]
    expected = get_split_dates(Built(tmp_path, log))
    assert get_split_dates(Built(tmp_path, plus(log, *bot_rows))) == expected


def test_repeated_rows_do_not_move_split_dates(tmp_path):
    log = baskets()
    repeats = [log.filter(pl.col("time") >= day(95))] * 10
    assert Built(tmp_path, pl.concat([log, *repeats])).files == Built(tmp_path, log).files


def test_fee_rows_are_dropped_and_reported(tmp_path):
    fee_rows = [(f"o{n}", str(FEE), day(n / 10)) for n in range(0, 1000, 2)]
    clean, faulty = Built(tmp_path, baskets()), Built(tmp_path, plus(baskets(), *fee_rows))
    assert faulty.files["edges"] == clean.files["edges"] and faulty.rows.equals(clean.rows)
    assert faulty.record.metrics["dropped_fee_interactions"] == 500
    assert f"'{FEE}'" in faulty.record.summary
    assert "recommendations.keep_items" in faulty.record.summary
    assert "fees" not in pl.read_parquet_metadata(clean.files["interactions"])["touchup.log"]


@pytest.mark.parametrize(
    "has_fee",
    [
        lambda index, order: index % 3 == 0,
        lambda index, order: True,
        lambda index, order: len(order) < 4 and index % 10 > 0,
    ],
    ids=["random orders", "all orders", "small orders"],
)
def test_fee_is_detected(has_fee):
    orders = [order + [FEE] * has_fee(n, order) for n, order in enumerate(sample_orders())]
    assert find_fees(build_interactions(orders), 200).tolist() == [FEE]


def test_two_fees_are_detected():
    orders = [o + [198] * (n % 2) + [FEE] * (n % 3 > 0) for n, o in enumerate(sample_orders())]
    assert find_fees(build_interactions(orders), 200).tolist() == [198, FEE]


def test_best_sellers_are_not_fees():
    weights = 1 / np.arange(1, 151) ** 1.2
    orders = sample_orders()
    logs = [
        *(
            sample_orders(sizes=s, weights=weights / weights.sum())
            for s in ((1, 7), (4, 5), (5, 20))
        ),
        [order + [FEE] * int(order[0] < 75) for order in orders],
        [[FEE] if n % 10 == 0 else order + [FEE] * (n % 2) for n, order in enumerate(orders)],
    ]
    for log in map(build_interactions, logs):
        assert np.bincount(log.items).max() > 0.4 * len(orders)
        assert not find_fees(log, 200).size
