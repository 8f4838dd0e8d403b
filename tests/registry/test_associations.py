"""A log whose content contradicts the served index is blocked, and a later export is not."""

from datetime import timedelta

import polars as pl
import pytest

from tests.assets.test_order_logs import ITEMS, START, orders
from tests.recommender.support import write_index, write_log_graph
from touchup_pipeline.registry.shrinkage import shrinkage

TEXTS = [f"item {item}" for item in range(ITEMS)]
IDS = pl.Series([f"n{item}" for item in range(ITEMS)])
ROW_INDEX = pl.int_range(pl.len())
FAULTS = {
    "permuted ids": pl.col("item_id").replace(IDS, IDS.shuffle(seed=0)),
    "shuffled items": pl.col("item_id").shuffle(seed=0),
    "line ids": pl.when(ROW_INDEX < 200).then("order_id").otherwise(ROW_INDEX).alias("order_id"),
}
LOG = orders(days=300)


def select_window(first_day, last_day, has_times):
    start, end = (START + timedelta(days=day) for day in (first_day, last_day))
    window = LOG.filter(pl.col("time").is_between(start, end))
    return window if has_times else window.drop("time")


@pytest.fixture(scope="module", params=[True, False], ids=["with times", "without times"])
def has_times(request):
    return request.param


@pytest.fixture(scope="module")
def index(tmp_path_factory, has_times):
    root = tmp_path_factory.mktemp("served")
    return write_index(write_log_graph(root, select_window(0, 100, has_times), TEXTS))


@pytest.mark.parametrize("days", [(0, 100), (150, 250)])
@pytest.mark.parametrize("fault", FAULTS)
def test_corrupt_log_of_equal_size_is_blocked(index, has_times, fault, days, tmp_path):
    log = select_window(*days, has_times).with_columns(FAULTS[fault])
    loss = shrinkage(index, write_log_graph(tmp_path, log, TEXTS))
    assert loss.is_large and "strong item pairs" in loss.refusal("shop")


@pytest.mark.parametrize("days", [(0, 300), (10, 110), (80, 180), (150, 250)])
def test_sliding_or_growing_window_passes(index, has_times, days, tmp_path):
    graph = write_log_graph(tmp_path, select_window(*days, has_times), TEXTS)
    assert not shrinkage(index, graph).is_large


def test_new_season_with_other_pairs_passes(index, has_times, tmp_path):
    new_season = select_window(100.01, 150, has_times).with_columns(FAULTS["permuted ids"])
    log = pl.concat([select_window(50, 100, has_times), new_season])
    assert not shrinkage(index, write_log_graph(tmp_path, log, TEXTS)).is_large
