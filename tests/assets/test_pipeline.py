import subprocess
import sys

import dagster as dg
import numpy as np
import pandas as pd
import pytest

from tests.support import REPOSITORY, SMALL_BERT, SMALL_STATIC, cosines, topic_graph, write_tables
from touchup_pipeline import load_encoder
from touchup_pipeline.cli.instance import open_instance
from touchup_pipeline.stages.catalog import STAGES


@pytest.mark.slow
def test_the_workspace_loads_its_partitioned_assets(pipeline, tmp_path):
    validate = [sys.executable, "-m", "dagster", "definitions", "validate"]
    subprocess.run([*validate, "-w", REPOSITORY / "workspace.yaml"], cwd=tmp_path, check=True)
    with open_instance(pipeline.home):
        assets = {name: pipeline.definitions.resolve_assets_def(name) for name in STAGES}
    assert {asset.partitions_def.name for asset in assets.values()} == {"dataset"}
    assert {name for name, asset in assets.items() if asset.op.pool == "gpu"} == {
        "pretrained_embeddings", "finetuned_encoder", "refreshed_embeddings", "gnn_benchmarks",
        "registered_encoder",
    }  # fmt: skip


@pytest.mark.slow
def test_only_what_is_out_of_date_is_computed(pipeline, tables):
    pipeline.last_stage = "report"
    assert pipeline.set(f"encoder.model={SMALL_BERT}").computed() == list(STAGES)
    assert pipeline.set("benchmark.tasks=node").computed() == ["gnn_benchmarks", "report"]
    # The new version is far worse than the champion, so what is served stays.
    assert pipeline.set("finetune.learning_rate=1").computed() == [*list(STAGES)[4:10], "report"]
    assert pipeline.set("finetune.learning_rate=null").computed()[0] == "registered_encoder"
    assert len(pipeline.registry.search_model_versions()) == 2

    header, *rows = (tables / "edges.csv").read_text().splitlines()
    (tables / "edges.csv").write_text("\n".join([header, *reversed(rows)]))
    assert pipeline.computed() == ["raw_dump", "graph"]
    (tables / "edges.csv").write_text("\n".join([header, *rows[9:]]))
    assert set(STAGES) - set(pipeline.computed()) == {"pretrained_embeddings"}

    pipeline.registry.delete_registered_model("shop")
    assert "registered_encoder" in pipeline.computed()


def test_checks_pass_and_stop_the_run_when_a_file_goes_bad(pipeline):
    pipeline.last_stage = "report"
    result = pipeline.run()
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 6
    (report,) = result.asset_materializations_for_node("report")
    assert "| Link MRR, cosine |" in report.metadata["table"].value
    assert report.metadata["similarity"].value.startswith("![similarity](data:image/")

    np.load(pipeline.file("pretrained_embeddings", "embeddings.npy"), mmap_mode="r+")[3] = np.nan
    result = pipeline.run(raise_on_error=False)
    assert [c.check_name for c in result.get_asset_check_evaluations() if not c.passed] == [
        "finite"
    ]
    assert not result.asset_materializations_for_node("baseline_homophily")


def test_outputs_of_different_graphs_or_settings_are_never_mixed(pipeline, tables):
    with pytest.raises(dg.Failure, match="no raw_dump yet"):
        pipeline.run("graph")
    pipeline.run()
    pipeline.set("split.seed=1").run("graph")
    with pytest.raises(dg.Failure, match="is out of date: graph has changed"):
        pipeline.run("gnn_benchmarks")
    with pytest.raises(dg.Failure, match=r"encoder\.max_length has changed"):
        pipeline.set("split.seed=0", "encoder.max_length=8").run("graph", "finetuned_encoder")
    with (tables / "edges.csv").open("a") as file:
        file.write("n0,n1\n")
    with pytest.raises(dg.Failure, match="has changed since raw_dump"):
        pipeline.set("split.seed=2").run("graph")
    (experiment,) = pipeline.registry.search_experiments(filter_string="name = 'shop'")
    assert pipeline.registry.search_runs([experiment.experiment_id])[0].info.status == "FAILED"


@pytest.mark.slow
def test_high_homophily_skips_finetuning(pipeline):
    pipeline.set("finetune.skip_above_homophily=0.01").run()
    np.testing.assert_array_equal(pipeline.vectors("refreshed"), pipeline.vectors("pretrained"))
    assert pipeline.aliases == {"champion": 1}
    pipeline.set("finetune.skip_above_homophily=0.99").run()
    assert not np.allclose(pipeline.vectors("refreshed"), pipeline.vectors("pretrained"))


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["bank", "paper"])
def test_deleting_the_test_edges_leaves_the_encoder_unchanged(pipeline, tables, objective):
    pipeline.set(
        f"finetune.objective={objective}", "finetune.checkpoint=best", "finetune.epochs=3"
    ).run()
    before = pipeline.vectors("refreshed")
    assert not np.allclose(before, pipeline.vectors("pretrained"))
    nodes = pd.read_parquet(pipeline.file("graph", "nodes.parquet"))
    ids, cold = nodes.id.to_numpy(), list(nodes.index[nodes.cold == "test"])
    edges = pd.read_parquet(pipeline.file("graph", "edges.parquet"))
    kept = edges[(edges.split != "test") & ~edges.src.isin(cold) & ~edges.dst.isin(cold)]
    pd.DataFrame({"src": ids[kept.src], "dst": ids[kept.dst]}).to_csv(
        tables / "edges.csv", index=False
    )
    assert "finetuned_encoder" in pipeline.computed()
    np.testing.assert_array_equal(pipeline.vectors("refreshed"), before)


def test_nodes_without_content_do_not_inflate_homophily(pipeline, tables):
    def homophily():
        pipeline.run(*list(STAGES)[:4])
        return pipeline.home.outputs("shop").latest("baseline_homophily").record.metrics

    before = homophily()
    texts, edges, topics = topic_graph()
    clique = np.argwhere(np.triu(np.ones((40, 40)), 1)).T + len(texts)
    write_tables(tables, [*texts, *[" "] * 40], np.c_[edges, clique], [*topics, *[0] * 40])
    assert homophily() == pytest.approx(before, abs=1e-3)


def test_only_new_nodes_are_embedded(pipeline, tables):
    pipeline.run(*list(STAGES)[:3])
    with (tables / "nodes.csv").open("a") as file:
        file.write("a1,a new kite,0\nn100x,another kite,1\n")
    pipeline.run(*list(STAGES)[:3])
    assert pipeline.record("pretrained_embeddings").metrics["embedded"] == 2
    texts = pd.read_parquet(pipeline.file("graph", "nodes.parquet")).text.tolist()
    assert (
        cosines(pipeline.vectors("pretrained"), load_encoder(SMALL_STATIC).encode(texts)).min()
        > 0.9999
    )


@pytest.mark.slow
def test_the_label_loss_sees_only_warm_training_labels(pipeline, tables):
    stages = list(STAGES)[:6]
    pipeline.set("finetune.label_weight=1").run(*stages)
    before, nodes = (
        pipeline.vectors("refreshed"),
        pd.read_parquet(pipeline.file("graph", "nodes.parquet")),
    )
    for changed, same in (
        ((nodes.split != "train") | nodes.cold.notna(), True),
        (nodes.index < 40, False),
    ):
        nodes.loc[changed, "label"] = "3"
        nodes[["id", "text", "label"]].to_csv(tables / "nodes.csv", index=False)
        pipeline.run(*stages)
        assert np.array_equal(pipeline.vectors("refreshed"), before) == same


@pytest.mark.slow
def test_with_unrelated_text_and_random_links_every_learned_model_is_at_chance(pipeline, tables):
    texts, _, topics = topic_graph(400)
    edges = np.argwhere(np.triu(np.random.default_rng(1).random((400, 400)) < 0.1, 1)).T
    write_tables(tables, texts, edges, np.random.default_rng(2).permutation(topics))
    pipeline.set(
        "finetune.epochs=5", "benchmark.grid=full", "benchmark.models=null", "benchmark.tasks=null",
        "benchmark.seeds=1", "benchmark.steps=10", "benchmark.learning_rates=0.01",
        f"benchmark.encoders={SMALL_BERT}",
    ).run()  # fmt: skip
    table = pd.read_parquet(pipeline.file("gnn_benchmarks", "benchmarks.parquet"))
    assert len(set(table.features)) == 8 and set(table.model) == {
        "recommender", "none", "sage", "gcn", "gatv2", "popularity", "resource_allocation",
    }  # fmt: skip
    chances = {
        ("link", "hits_at_10"): 10 / 360,
        ("cold", "hits_at_10"): 10 / 360,
        ("node", "accuracy"): 1 / 8,
    }
    for (task, metric), chance in chances.items():
        values = table.value[(table.task == task) & (table.metric == metric)]
        assert 0.6 * chance < values.mean() < 1.4 * chance and values.max() < 2.5 * chance
