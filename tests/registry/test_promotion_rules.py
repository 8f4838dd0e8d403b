"""The promotion rules and their reasons, on a real registry and given comparisons."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from tests.assets.test_order_logs import ITEMS, orders
from tests.recommender.support import write_index, write_log_graph
from touchup_pipeline.graph.indexing import distinct
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.catalog import Words
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.registry.aliases import promote
from touchup_pipeline.registry.collapse import MeanCosines, compute_mean_cosine, is_collapsed
from touchup_pipeline.registry.lineage import EncoderLineage, StableKeys
from touchup_pipeline.registry.promotion import Comparison, Contender, compare, decide
from touchup_pipeline.registry.trained_edges import find_trained_edges
from touchup_pipeline.registry.versions import Versions
from touchup_pipeline.storage.home import Home

TIE = Comparison("version 1", "warm", "recommender", "mrr", 200, 0.211, 0.211, 0.029, 0.0, 0.1)
NORMAL_COSINES = MeanCosines(new=0.7, pretrained=0.85, champion=0.7)


@pytest.fixture
def versions(tmp_path, empty_store):
    home = Home(tmp_path / "home")
    home.mlflow.mkdir(parents=True)
    shutil.copy(empty_store, home.mlflow)
    versions = Versions.existing(home, "shop")
    promote(versions, versions.create(str(tmp_path), None, {}))
    return versions


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    texts = [f"item {item}" for item in range(ITEMS)]
    return write_log_graph(tmp_path_factory.mktemp("log"), orders(), texts)


def submit_version(versions, comparison, cosines=NORMAL_COSINES):
    """Return whether a new version is promoted, and the reason."""
    version = versions.create(str(versions.home.root), None, {})
    decide(versions, version, [comparison], cosines)
    return versions.get("champion").version == version.version, version.tags["reason"]


def test_rejection_reports_deciding_test(versions):
    by_rank = replace(TIE, new=0.204, log_rank_change=np.log(1.25), log_rank_margin=np.log(1.1))
    is_promoted, reason = submit_version(versions, by_rank)
    assert not is_promoted and "±" not in reason
    assert "1.250 times as high (geometric mean, 95% interval 1.136 to 1.375)" in reason
    is_promoted, reason = submit_version(versions, replace(TIE, new=0.15))
    assert not is_promoted and "0.150 against 0.211 ±0.029" in reason


def test_score_clearly_below_rejected_one_is_not_promoted(versions):
    submit_version(versions, replace(TIE, new=0.204, log_rank_change=0.2))
    submit_version(versions, replace(TIE, new=0.1))
    is_promoted, reason = submit_version(versions, replace(TIE, new=0.184))
    assert not is_promoted and "13% lower, and version 2 was rejected for 3%" in reason
    assert submit_version(versions, replace(TIE, new=0.203))[0]


@pytest.mark.parametrize("change", [{"num_links": 29}, {"margin": np.inf}])
def test_champion_stays_with_too_few_links_unless_collapsed(versions, change):
    comparison = replace(TIE, new=0.3, **change)
    is_promoted, reason = submit_version(versions, comparison)
    assert not is_promoted and "cannot be compared with version 1" in reason
    assert submit_version(versions, comparison, NORMAL_COSINES._replace(champion=0.998))[0]


def test_collapsed_encoder_is_rejected_without_champion(versions):
    versions.client.delete_registered_model_alias("shop", "champion")
    version = versions.get("1")
    decide(versions, version, [], NORMAL_COSINES._replace(new=0.998))
    assert versions.find("champion") is None and "collapsed" in version.tags["reason"]


@pytest.mark.parametrize(
    ("cosine", "pretrained_cosine", "expected"),
    [(0.998, 0.85, True), (0.98, 0.1, True), (0.7, 0.1, False), (0.98, 0.97, False)],
)
def test_collapse_is_relative_to_pretrained_encoder(cosine, pretrained_cosine, expected):
    vectors = np.hstack([np.full((50, 1), cosine), np.eye(50) * (1 - cosine)]) ** 0.5
    search = VectorSearch.of(vectors.astype(np.float32), np.arange(50) > 3)
    assert compute_mean_cosine(search) == pytest.approx(cosine, abs=1e-5)
    assert is_collapsed(cosine, pretrained_cosine) == expected


def test_equal_vectors_tie_if_only_one_side_trained_on_validation_pairs(graph, monkeypatch):
    monkeypatch.setattr("touchup_pipeline.recommender.training.STEPS", 20)
    builder, keys = RecommenderBuilder(graph, Words.of(graph)), StableKeys(graph)
    vectors = np.random.default_rng(0).normal(size=(ITEMS, 8)).astype(np.float32)
    search = VectorSearch.of(vectors, graph.has_content)
    lineage = EncoderLineage(keys, distinct(keys.of_edges(graph.edges("train"))))
    champion = Contender("version 1", search, builder.fit(search, lineage), lineage)
    new = Contender("new", search, builder.fit(search))
    (comparisons,) = compare(builder, [new], champion, torch.device("cpu"))
    assert comparisons and all(comparison.new == comparison.old for comparison in comparisons)


def test_edges_seen_in_training_are_found_whatever_their_split(versions, graph, tmp_path):
    index, edges = write_index(graph), pl.read_parquet(graph.edges_path)
    np.save(
        tmp_path / "trained_edges.npy", distinct(StableKeys(graph).of_edges(graph.edges("test")))
    )

    def find_splits(**tags):
        tags = {"dataset_fingerprint": "old", "index_graph": "new"} | tags
        mask = find_trained_edges(versions, versions.create(str(tmp_path), None, tags), index)
        return set(edges.filter(~mask)["split"])

    assert find_splits(index_graph="old") == {"valid", "test"}
    assert find_splits(index_graph="old", refit="on all periods") == set()
    assert find_splits(trained_rows=graph.log_info.test_from) == {"test"}
    assert find_splits() == {"valid"}
