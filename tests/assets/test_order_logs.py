"""Order logs, through the whole pipeline."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.support import cosines, topic_graph
from touchup_pipeline import feature_homophily, load_encoder, load_recommender
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.registry.versions import Versions
from touchup_pipeline.storage.artifacts import read_graph

START, ITEMS = datetime(2024, 1, 1), 400
DATES = ("split.valid_from=2024-03-01", "split.test_from=2024-03-21")


def orders(days=100, topics=8, seed=0):
    """Twelve orders a day, each of up to six items of one topic."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"o{n}", f"n{item}", START + timedelta(days=n / 12))
        for n in range(12 * days)
        for item in rng.choice(np.arange(n % topics, ITEMS, topics), rng.integers(2, 7), False)
    ]
    return pl.DataFrame(rows, ["order_id", "item_id", "time"], orient="row")


@pytest.fixture
def shop(pipeline, tables):
    def shop(log):
        nodes = {"id": [f"n{item}" for item in range(ITEMS)], "text": topic_graph(ITEMS)[0]}
        pl.DataFrame(nodes).write_csv(tables / "nodes.csv")
        log.write_csv(tables / "edges.csv")
        return pipeline.set("benchmark.tasks=link,cold")

    return shop


def summary(pipeline):
    return pl.read_parquet(pipeline.file("gnn_benchmarks", "summary.parquet"))


def graph_of(pipeline):
    return read_graph(pipeline.home.outputs("shop").latest("graph"))


def served(pipeline):
    return Index(Versions.existing(pipeline.home, "shop").champion_index())


@pytest.mark.parametrize("columns", [3, 2], ids=["with times", "without"])
def test_random_baskets_leave_every_model_at_chance(shop, columns):
    pipeline = shop(orders(topics=1)[:, :columns]).set(
        "benchmark.models=sage", "benchmark.steps=10"
    )
    pipeline.run_until("gnn_benchmarks")
    found = summary(pipeline).filter(task="link", metric="mrr")
    assert {"recommender", "sage", "best_sellers", "counts", "ease"} <= set(found["model"])
    assert found["mean"].max() < 0.03


@pytest.mark.slow
def test_the_test_period_changes_no_weight(shop):
    def weights(log):
        pipeline = shop(log).set(*DATES, "finetune.checkpoint=best", "finetune.epochs=2")
        pipeline.run_until("ranker")
        ranker = pipeline.file("ranker", "refreshed_embeddings/ranker.json").read_text()
        return pipeline.record("finetuned_encoder").tags["weights_digest"], ranker

    is_test = pl.col("time") >= datetime(2024, 3, 21)
    before = orders().filter(~is_test)
    altered = pl.concat([before, orders(days=120, topics=1, seed=1).filter(is_test)])
    assert weights(orders()) == weights(altered) == weights(before)
    assert weights(orders(seed=1)) != weights(before)


def test_the_reported_list_metrics_agree_with_a_plain_loop(shop):
    pipeline = shop(log := orders()).set(*DATES, "split.cold=0")
    pipeline.run_until("gnn_benchmarks")
    ids, vectors = np.array(graph_of(pipeline).column("id")), pipeline.vectors("refreshed")
    lists = {
        item: [other for other in ids[np.argsort(-cosines(vectors, own[None]))] if other != item]
        for item, own in zip(ids, vectors, strict=True)
    }
    future = log.filter(pl.col("time") >= datetime(2024, 3, 21)).group_by("order_id").agg("item_id")
    discounts, gains = 1 / np.log2(np.arange(2, 22)), []
    for basket in future["item_id"].to_list():
        for item in basket:
            hits, targets = np.isin(lists[item][:20], basket), len(basket) - 1
            gains.append((hits @ discounts / discounts[:targets].sum(), hits.sum() / targets))
    rows = summary(pipeline).filter(task="link", model="none", features="refreshed")
    found = [rows.filter(metric=name)["mean"].item() for name in ("ndcg_at_20", "recall_at_20")]
    assert found == pytest.approx(np.mean(gains, axis=0), rel=2e-3) and found[0] > 0.05


@pytest.mark.slow
def test_what_is_served_knows_the_latest_orders(shop):
    day = START + timedelta(days=99)
    latest = [(f"late{n}", item, day) for n in range(30) for item in ("n0", "n1")]
    log = orders()
    # Pairs that keep selling together teach the ranker that counts matter.
    favorites = [
        (f"pair{n}-{days}", f"n{item}", START + timedelta(days=days))
        for n in range(2, 60, 2)
        for days in range(n, 100, 3)
        for item in (n, n + 1)
    ]
    pipeline = shop(pl.concat([log, pl.DataFrame(favorites + latest, log.schema, orient="row")]))
    pipeline.set(*DATES).run_until("report")
    index = served(pipeline)
    # The two are of different topics, and were first bought together on the last day.
    best, *_ = load_recommender("models:/shop@champion").recommend("n0")["results"]
    assert (best["id"], best["linked"], best["reason"]) == ("n1", True, "bought together")
    vectors = load_encoder("models:/shop@champion").encode(index.graph.column("text"))
    assert cosines(vectors, index.vectors).min() > 0.999
    assert cosines(vectors, pipeline.vectors("refreshed")).mean() < 0.999
    assert "NDCG@20" in pipeline.record("report").tags["headline"]


def test_a_log_without_times_is_refitted_on_its_held_out_rows(shop):
    pipeline = shop(orders()[:, :2]).set("finetune.epochs=null", "split.cold=0.2")
    pipeline.run()
    assert "refit" in pipeline.registry.get_model_version("shop", "1").tags
    graph = graph_of(pipeline)
    edges = graph.edges("test")
    cold_links = edges[:, graph.filled("cold")[edges].any(axis=0)]
    refitted, evaluated = (
        feature_homophily(vectors, cold_links)
        for vectors in (served(pipeline).vectors, pipeline.vectors("refreshed"))
    )
    assert refitted > evaluated + 0.02


@pytest.mark.slow
def test_a_champion_is_not_compared_on_a_period_that_it_trained_on(shop):
    pipeline = shop(orders()).set(*DATES)
    pipeline.run()
    pipeline.set("split.valid_from=2024-02-01", "split.test_from=2024-02-25").run()
    assert pipeline.aliases == {"champion": 1, "challenger": 2}
    assert "no validation link left" in pipeline.record("registered_encoder").summary

    shop(orders(days=130)).set("split.valid_from=2024-04-01", "split.test_from=2024-04-21").run()
    metrics = pipeline.record("registered_encoder").metrics
    assert "warm_recommender_ndcg_at_20_over_version_1" in metrics
