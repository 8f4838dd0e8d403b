import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow.artifacts import download_artifacts

from tests.support import SMALL_BERT, cosines
from touchup_pipeline import load_encoder
from touchup_pipeline.cli.aliases import promote, rollback
from touchup_pipeline.cli.clean import clean
from touchup_pipeline.cli.lookup import show_similar
from touchup_pipeline.cli.status import show_status
from touchup_pipeline.errors import RegistryError, TouchupError
from touchup_pipeline.evaluation.protocol import held_out_ranking
from touchup_pipeline.registry.lineage import NO_EDGES, EncoderLineage, StableKeys
from touchup_pipeline.registry.promotion import Comparison, paired_test
from touchup_pipeline.stages.watch import changed_state
from touchup_pipeline.storage.artifacts import read_graph

GOOD = ("finetune.epochs=4", "finetune.learning_rate=null", "split.cold=0.2")
UNTOUCHED = ("finetune.epochs=0", "split.cold=0.2")
HARMFUL = ("finetune.epochs=1", "finetune.learning_rate=1", "split.cold=0.2")


@pytest.fixture
def pipeline(pipeline):
    """A high learning rate ruins a transformer. A static encoder's weight decay prevents that."""
    return pipeline.set(f"encoder.model={SMALL_BERT}")


@pytest.fixture
def similar(capsys):
    def similar(node_id):
        capsys.readouterr()
        show_similar("shop", "champion", True, ids=[node_id], k=5)
        return json.loads(capsys.readouterr().out)

    return similar


def add_node(tables):
    with (tables / "nodes.csv").open("a") as file:
        file.write("new,a fresh tiger,0\n")


def test_the_pretrained_encoder_is_champion_until_one_beats_it(pipeline):
    pipeline.set(*HARMFUL).run()
    assert pipeline.aliases == {"challenger": 1, "champion": 2}
    assert (
        "worse than the pretrained"
        in pipeline.registry.get_model_version("shop", "1").tags["reason"]
    )
    assert pipeline.record("registered_encoder").tags["model_uri"] == "models:/shop/1"
    champion, pretrained = (
        load_encoder(ref).encode(["kite"]) for ref in ("models:/shop@champion", SMALL_BERT)
    )
    np.testing.assert_array_equal(champion, pretrained)
    assert pipeline.set(*GOOD).run().success and pipeline.aliases["champion"] == 3


@pytest.mark.slow
def test_a_worse_encoder_is_not_promoted_and_the_champion_serves_new_nodes(
    pipeline, tables, similar
):
    pipeline.set(*GOOD).run()
    add_node(tables)
    pipeline.set(*UNTOUCHED).run()
    assert pipeline.aliases == {"champion": 1, "challenger": 2}
    assert "worse than version 1" in pipeline.record("registered_encoder").summary
    assert pipeline.computed() == []
    shutil.rmtree(pipeline.home.root / "outputs")
    found = similar("new")
    assert (found["model_uri"], found["ranked_by"]) == ("models:/shop/1", "the learned ranker")
    vectors = load_encoder("models:/shop/1").encode(["a fresh tiger", found["results"][0]["text"]])
    assert found["results"][0]["cosine"] == pytest.approx(
        cosines(vectors[:1], vectors[1:])[0], abs=2e-3
    )


@pytest.mark.slow
def test_a_rollback_stays(pipeline, tables, similar):
    pipeline.set(*UNTOUCHED).run()
    with pytest.raises(RegistryError, match="no earlier champion"):
        rollback("shop", None)
    add_node(tables)
    pipeline.set(*GOOD).run()
    assert pipeline.aliases == {"champion": 2}
    rollback("shop", None)
    with pytest.raises(TouchupError, match="has no id 'new'"):
        similar("new")
    pipeline.run()
    assert similar("new")["model_uri"] == "models:/shop/1"
    pipeline.set(*HARMFUL).run()
    pipeline.set(*GOOD).run()
    assert pipeline.aliases["champion"] == 1
    assert "rolled back" in pipeline.record("registered_encoder").summary
    nodes = tables / "nodes.csv"
    nodes.write_text(nodes.read_text().replace("fresh tiger,0", "fresh tiger,1"))
    pipeline.run()  # another version, with the same weights
    assert pipeline.aliases["champion"] == 1
    assert "models:/shop/4 is not promoted" in pipeline.record("registered_encoder").summary
    rollback("shop", "2")
    assert pipeline.aliases["champion"] == 2


@pytest.mark.slow
def test_an_alias_moved_in_mlflow_is_followed_everywhere(pipeline, tables, similar, capsys):
    def move_to(number):
        pipeline.registry.set_registered_model_alias("shop", "champion", number)

    pipeline.set(*UNTOUCHED).run()
    add_node(tables)
    pipeline.set(*GOOD).run()
    assert not changed_state(pipeline.home, "shop")
    move_to("1")
    assert changed_state(pipeline.home, "shop")
    show_status()
    assert "the champion is version 1" in capsys.readouterr().out
    pipeline.run("report")
    assert "the champion is version 1" in pipeline.file("report", "report.html").read_text()
    with pytest.raises(TouchupError, match="run `touchup refresh shop`"):
        similar("new")
    pipeline.run()
    assert pipeline.aliases == {"champion": 1} and not changed_state(pipeline.home, "shop")
    assert similar("new")["model_uri"] == "models:/shop/1"

    pipeline.set(*HARMFUL).run()
    move_to("3")
    rollback("shop", None)
    assert pipeline.aliases["champion"] == 1


@pytest.mark.slow
def test_after_a_new_split_no_version_is_evaluated_on_edges_it_trained_on(pipeline):
    def edges_by_id(*splits):
        ids = pd.read_parquet(pipeline.file("graph", "nodes.parquet")).id.to_numpy()
        edges = pd.read_parquet(pipeline.file("graph", "edges.parquet")).query("split in @splits")
        return {frozenset(pair) for pair in zip(ids[edges.src], ids[edges.dst], strict=True)}, ids

    pipeline.set(*GOOD).run()
    trained, ids = edges_by_id("train")
    trained_edges = np.load(pipeline.file("finetuned_encoder", "trained_edges.npy"))
    pipeline.set("split.seed=1", "finetune.start=champion").run()
    assert (
        "trained on edges or labels that are now held out"
        in pipeline.record("finetuned_encoder").summary
    )

    graph = read_graph(pipeline.home.outputs("shop").latest("graph"))
    for known, overlaps in ((NO_EDGES, True), (trained_edges, False)):
        seen = EncoderLineage(StableKeys(graph), known)
        rankings = [
            held_out_ranking(graph, "valid", cold=cold, lineage=seen) for cold in (False, True)
        ]
        compared = {frozenset(pair) for r in rankings if r for pair in ids[r.queries].T}
        assert compared and bool(compared & trained) == overlaps
    metrics = pipeline.record("registered_encoder").metrics
    assert "warm_recommender_mrr_over_version_1" in metrics


@pytest.mark.slow
def test_retraining_can_start_from_the_champion(pipeline, tables):
    pipeline.set(*GOOD, "finetune.start=champion").run()
    first = pipeline.record("finetuned_encoder")
    add_node(tables)
    pipeline.run()
    second = pipeline.record("finetuned_encoder")
    assert (first.tags["start"], second.tags["start"]) == ("pretrained", "models:/shop/1")
    assert second.metrics["valid_mrr_before"] == pytest.approx(
        first.metrics["valid_mrr_after"], abs=0.02
    )
    assert pipeline.computed() == []


@pytest.mark.slow
def test_clean_keeps_what_an_alias_or_a_rollback_needs(pipeline, tables, similar):
    def size():
        return sum(file.stat().st_size for file in pipeline.home.root.rglob("*") if file.is_file())

    for settings in (UNTOUCHED, GOOD, HARMFUL, (*HARMFUL, "finetune.seed=1")):
        add_node(tables)
        pipeline.set(*settings).run()
    assert pipeline.aliases == {"champion": 2, "challenger": 4}
    mine = [pipeline.home.root / name for name in ("cache/mine", "outputs/shop/notes/2026")]
    for folder in mine:
        folder.mkdir(parents=True)
    sizes = [size()]
    for options in ((True, True), (False, False), (True, False)):
        clean(*options)
        sizes.append(size())
    assert all(folder.exists() for folder in mine)
    assert sizes[0] == sizes[1] > sizes[2] + 7e6 > sizes[3] + 9e6
    assert {int(v.version) for v in pipeline.registry.search_model_versions()} == {1, 2, 4}
    assert pipeline.computed() == []
    for _ in range(2):
        assert (
            similar("n1")["results"] and load_encoder("models:/shop@champion").encode(["a"]).any()
        )
        rollback("shop", "1" if pipeline.aliases["champion"] == 2 else "challenger")


@pytest.mark.slow
def test_clean_spares_a_version_that_was_copied_to_another_name(pipeline):
    for settings in (UNTOUCHED, HARMFUL, (*HARMFUL, "finetune.seed=1")):
        pipeline.set(*settings).run()
    pipeline.registry.copy_model_version("models:/shop/2", "live")
    clean(with_versions=True, dry_run=False)
    assert Path(
        download_artifacts(pipeline.registry.get_model_version_download_uri("live", "1")), "MLmodel"
    ).exists()


@pytest.mark.slow
def test_an_encoder_that_cannot_be_compared_does_not_replace_the_champion(pipeline):
    pipeline.set(*UNTOUCHED).run()
    pipeline.set(*GOOD, "split.valid=0", "split.cold=0").run()
    assert pipeline.aliases == {"champion": 1, "challenger": 2}
    assert "no validation link" in pipeline.record("registered_encoder").summary


def test_a_moved_home_keeps_its_registry(pipeline, tmp_path, monkeypatch, similar):
    pipeline.set(*UNTOUCHED).run()
    before = similar("n1")
    monkeypatch.setenv("TOUCHUP_HOME", str(pipeline.home.root.rename(tmp_path / "moved")))
    assert similar("n1") == before and load_encoder("models:/shop/1").encode(["kite"]).any()
    assert not pipeline.home.root.exists()


@pytest.mark.slow
def test_promote_overrules_the_comparison_and_stays(pipeline):
    pipeline.set(*HARMFUL).run()
    promote("shop", "challenger")
    pipeline.run()
    assert pipeline.aliases["champion"] == 1
    rollback("shop", None)
    assert pipeline.aliases["champion"] == 2


def test_chance_seldom_refuses_a_version_and_a_real_loss_always_does(pipeline):
    pipeline.run("raw_dump", "graph")
    ranking = held_out_ranking(read_graph(pipeline.home.outputs("shop").latest("graph")), "valid")
    rng = np.random.default_rng(0)

    def refusals(factor):
        ranks = 1 + rng.exponential(20, (200, 2, ranking.queries.shape[1])) * [[factor], [1]]
        results = [paired_test({"mrr": a}, {"mrr": b}, ranking) for a, b in 1 / ranks]
        return np.mean([Comparison("", "warm", "cosine", *result).is_worse for result in results])

    assert refusals(1) < 0.08 and refusals(4) == 1
