import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import TINY_BERT, topic_graph
from touchup_pipeline import feature_homophily, load_encoder


@pytest.mark.slow
def test_a_grid_leaves_production_alone_and_is_reused(pipeline, touchup):
    pipeline.run()
    files = [
        pipeline.home.dataset_file("shop"),
        *pipeline.home.root.glob("outputs/shop/**/latest.json"),
    ]
    before = [file.read_bytes() for file in files]
    result = touchup("compare", "shop", "--grid", "finetune.epochs=0,1,4", "--json")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("finetuned_encoder      reused") == 1
    assert result.stderr.count("pretrained_embeddings  reused") == 3
    assert [file.read_bytes() for file in files] == before
    assert (
        pipeline.aliases == {"champion": 1} and len(pipeline.registry.search_model_versions()) == 1
    )

    rows = json.loads(result.stdout)["results"]
    assert [row["name"] for row in rows] == ["epochs=0", "epochs=1", "epochs=4"]
    frozen, _, longest = (
        next(s for s in row["scores"] if (s["links"], s["output"]) == ("warm", "cosine"))
        for row in rows
    )
    assert longest["difference"] == pytest.approx(longest["value"] - frozen["value"])
    assert frozen["difference"] == frozen["margin"] == 0 < longest["margin"]
    *children, parent, _ = pipeline.registry.search_runs(["1"])
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert children[0].data.metrics["valid/warm/cosine/mrr"] == longest["value"]

    assert "finetuned_encoder" not in pipeline.set("finetune.epochs=4").computed()
    versions = {r["name"].split(",")[0]: r for r in touchup.json("compare", "shop")["results"]}
    for name, row in (("version 1", rows[1]), ("version 2", rows[2])):
        values = [[score["value"] for score in r["scores"]] for r in (versions[name], row)]
        assert values[0] == pytest.approx(values[1], abs=1e-3)
    shown = touchup("compare", "shop").stdout
    assert "champion" in shown and "±" in shown and "New items" in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--grid", "split.seed=1,2"], "one graph and split"),
        (["--grid", "finetune.epoch=1,2"], "Did you mean finetune.epochs?"),
        (["--grid", "finetune.epochs=1,many"], "'many'"),
        (["--grid", "finetune.epochs"], "expected KEY=A,B"),
        ([], "not in the registry"),
    ],
)
def test_a_mistaken_comparison_runs_nothing(pipeline, touchup, arguments, cause):
    result = touchup("compare", "shop", *arguments)
    assert result.returncode == 1 and cause in result.stderr and "✓" not in result.stderr


def test_homophily_of_a_model_adds_no_dataset(pipeline, touchup, tables):
    pipeline.home.dataset_file("shop").unlink()
    texts, edges, _ = topic_graph()
    found = touchup.json("homophily", tables, "--set", f"encoder.model={TINY_BERT}")
    expected = feature_homophily(load_encoder(TINY_BERT).encode(texts), np.c_[edges, edges[::-1]])
    assert (found["homophily"], found["edges"]) == (pytest.approx(expected, 1e-3), edges.shape[1])
    assert pipeline.home.dataset_names() == []
    assert pipeline.home.outputs("shop").latest("graph") is None


def test_homophily_of_own_vectors_follows_their_rows_or_ids(touchup, tables, tmp_path):
    _, edges, topics = topic_graph()
    x = np.eye(8)[topics] + np.random.default_rng(0).normal(0, 0.3, (len(topics), 8))
    expected = pytest.approx(feature_homophily(x, np.c_[edges, edges[::-1]]), 1e-5)
    nodes = pd.read_csv(tables / "nodes.csv").sample(frac=1, random_state=0)
    nodes[["id"]].to_csv(tables / "nodes.csv", index=False)
    np.save(tmp_path / "x.npy", x[nodes.index])
    ids = [f"n{node}" for node in range(len(x))]
    pd.DataFrame({"id": ids, "embedding": list(x)}).to_parquet(tmp_path / "lists.parquet")
    pd.DataFrame(x, ids, list("abcdefgh")).rename_axis("id").to_parquet(tmp_path / "wide.parquet")
    for file in ("x.npy", "lists.parquet", "wide.parquet"):
        assert touchup.json("homophily", tables, "--features", file)["homophily"] == expected

    pd.read_parquet(tmp_path / "lists.parquet")[40:].to_parquet(tmp_path / "some.parquet")
    some = touchup.json("homophily", tables, "--features", "some.parquet")
    assert (some["nodes_without_vector"], some["edges"]) == (40, (edges >= 40).all(0).sum())
    np.save(tmp_path / "short.npy", x[1:])
    np.save(tmp_path / "nan.npy", x * np.nan)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for file, cause in (("short", "239 rows, for 240"), ("nan", "NaN"), ("objects", "of numbers")):
        assert cause in touchup("homophily", tables, "--features", f"{file}.npy").stderr

    (tables / "nodes.csv").unlink()
    assert touchup.json("homophily", tables, "--features", "wide.parquet")["homophily"] == expected
    assert not touchup.home.exists()


def test_a_runs_own_embeddings_follow_the_stored_graph(finished):
    texts, edges, _ = topic_graph()
    file = Path(finished.results["embeddings"]["pretrained"])
    expected = feature_homophily(load_encoder(TINY_BERT).encode(texts), np.c_[edges, edges[::-1]])
    found = finished.touchup.json("homophily", "shop", "--features", file)
    assert found["homophily"] == pytest.approx(expected, 1e-3)
