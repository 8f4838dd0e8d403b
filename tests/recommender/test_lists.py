"""What the lists of an order log contain, and which reasons they give."""

import numpy as np
import polars as pl
import pytest

from tests.assets.test_order_logs import ITEMS, orders
from tests.recommender.support import write_index, write_log_graph
from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.export import export_index
from touchup_pipeline.recommender.settings import TableSettings

BLANK, FEE = f"n{ITEMS}", f"n{ITEMS + 1}"
TEXTS = [*(f"item {item}" for item in range(ITEMS)), "", "item shipping", *["item unsold"] * 3]


@pytest.fixture(scope="module")
def log():
    fee_rows = orders().unique("order_id", maintain_order=True).gather_every(3)
    return pl.concat([orders(), fee_rows.with_columns(item_id=pl.lit(FEE))])


@pytest.fixture(scope="module")
def index(tmp_path_factory, log):
    return write_index(write_log_graph(tmp_path_factory.mktemp("lists"), log, TEXTS))


def get_results(index, item_id, selection):
    return index.recommender.for_nodes(index.items.rows_of([item_id]), selection)


@pytest.mark.parametrize("count", [5, 350])
@pytest.mark.parametrize("stride", [1, 7])
def test_item_without_content_or_sales_gets_best_sellers(index, count, stride):
    sales = index.recommender.retriever.links.popularity[:, 0]
    allowed = (np.arange(len(sales)) % stride == 0) & (sales > 0)
    results = get_results(index, BLANK, Selection(count, allowed=allowed if stride > 1 else None))
    assert [sales[r.node] for r in results] == pytest.approx(
        sorted(sales[allowed], reverse=True)[:count]
    )
    assert {result.reason for result in results} == {"popular"}


def test_reasons_distinguish_new_items_from_popular_ones(index):
    sales = index.recommender.retriever.links.popularity[:, 0]
    results = [r for n in range(0, ITEMS, 20) for r in get_results(index, f"n{n}", Selection(500))]
    assert {result.reason for result in results if not sales[result.node]} == {"new item"}
    assert all(result.reason != "new item" for result in results if sales[result.node])
    popular_sales = [sales[result.node] for result in results if result.reason == "popular"]
    assert min(popular_sales) > np.quantile(sales, 0.4)


def test_fee_is_in_no_list_unless_kept(index, log, tmp_path):
    (fee,) = index.items.rows_of([FEE])
    for item_id in ("n0", BLANK):
        nodes = {result.node for result in get_results(index, item_id, Selection(500))}
        assert fee not in nodes and len(nodes) >= ITEMS
    settings = TableSettings(keep_items=(FEE,))
    index = write_index(write_log_graph(tmp_path, log, TEXTS, recommendations=settings))
    assert fee in {result.node for result in get_results(index, "n0", Selection(20))}


def test_export_merges_pair_that_was_trained_on_in_several_splits(index, tmp_path):
    stored = pl.read_parquet(index.graph.edges_path)
    _, file = export_index(index, "models:/shop/1", tmp_path, np.ones(len(stored), np.bool_))
    expected = stored.with_columns(split=pl.lit("train")).group_by("src", "dst", "split").max()
    assert len(expected) < len(stored)
    assert pl.read_parquet(file).sort("src", "dst").equals(expected.sort("src", "dst"))
