import json
import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

from touchup_pipeline import load_encoder
from touchup_pipeline.errors import RegistryError
from touchup_pipeline.stages.catalog import STAGES
from touchup_pipeline.storage.home import Home

TEXTS = ["a kite never seen before", "tiger 7"]


@pytest.mark.slow
def test_the_champion_embeds_in_a_fresh_process_without_touchup(finished, tmp_path):
    program = f"""
import sys
sys.modules["touchup_pipeline"] = None
import mlflow, numpy
numpy.save("out", mlflow.pyfunc.load_model("models:/shop@champion").predict({TEXTS}))
"""
    environment = os.environ | {"MLFLOW_TRACKING_URI": finished.results["tracking_uri"]}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    expected = load_encoder(finished.results["encoder"]).encode(TEXTS)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    assert not list(finished.touchup.home.rglob("*.pkl"))


@pytest.mark.slow
def test_a_static_champion_embeds_without_touchup(pipeline, tmp_path):
    pipeline.run()
    program = f"""
import sys
sys.modules["touchup_pipeline"] = None
import mlflow, numpy
numpy.save("out", mlflow.pyfunc.load_model("models:/shop/1").predict({TEXTS}))
"""
    environment = os.environ | {"MLFLOW_TRACKING_URI": pipeline.home.tracking_uri}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    encoder = load_encoder("models:/shop/1")
    assert encoder.get_model().bigrams is not None
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), encoder.encode(TEXTS))


def test_load_encoder_takes_aliases_and_versions(finished, monkeypatch, tmp_path):
    monkeypatch.setenv("TOUCHUP_HOME", str(tmp_path / "empty"))
    with pytest.raises(RegistryError, match="holds no registry"):
        load_encoder("models:/shop@champion")
    monkeypatch.setenv("TOUCHUP_HOME", str(finished.touchup.home))
    texts = pd.read_parquet(finished.results["graph"]["nodes"]).text.tolist()
    for uri in ("models:/shop@champion", "models:/shop/1"):
        stored = np.load(finished.results["embeddings"]["refreshed"])
        np.testing.assert_array_equal(load_encoder(uri).encode(texts), stored)
    with pytest.raises(RegistryError, match="not in the registry"):
        load_encoder("models:/shop/9")


def test_every_stage_is_logged_and_linked_to_dagster(finished):
    client = MlflowClient(finished.results["tracking_uri"])
    run = client.get_run(client.get_model_version("shop", "1").run_id)
    assert run.info.status == "FINISHED"
    assert all(f"{stage}.device" in run.data.tags for stage in STAGES)
    assert run.data.tags["dataset_fingerprint"] == run.data.tags["graph.fingerprint"]
    assert run.data.params["finetune.epochs"] == "4.0"
    homophily = finished.results["homophily"]["refreshed"]["valid"]
    assert run.data.metrics["refreshed_homophily/valid"] == homophily
    assert len(client.get_metric_history(run.info.run_id, "finetuned_encoder/valid_mrr")) == 3
    files = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
    assert files == {
        "benchmarks.parquet", "summary.parquet", "metrics", "model", "model_index", "report.html",
    }  # fmt: skip
    with dg.DagsterInstance.from_config(str(finished.touchup.home / "dagster")) as instance:
        assert instance.get_run_by_id(run.data.tags["dagster.run_id"]).is_success
        assert not instance.telemetry_enabled


def test_mlflows_lists_tell_what_a_run_was(finished):
    client = MlflowClient(finished.results["tracking_uri"])
    version = client.get_model_version("shop", "1")
    run = client.get_run(version.run_id)
    assert run.info.run_name == "v1: small_bert, epochs=4, 240 nodes"
    assert version.description == version.tags["reason"]
    assert version.description in run.data.tags["mlflow.note.content"]
    (graph,) = (given.dataset for given in run.inputs.dataset_inputs)
    assert (graph.name, graph.digest) == ("shop", version.tags["dataset_fingerprint"])
    assert len(run.data.metrics) == 13
    file = Path(client.download_artifacts(run.info.run_id, "metrics/gnn_benchmarks.json"))
    every, served = json.loads(file.read_text()), "link/recommender/mrr/refreshed"
    assert every[served] == run.data.metrics[f"gnn_benchmarks/{served}"]
    assert "link/sage/hits_at_10/refreshed" in every


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_databricks_is_refused_at_once(touchup, tables, variable):
    result = touchup("run", tables, **{variable: "databricks"})
    assert result.returncode == 1 and "Databricks is not supported" in result.stderr


def test_a_password_in_the_tracking_uri_is_not_shown(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:p@ss@127.0.0.1/runs")
    assert Home(tmp_path).shown_tracking_uri == "postgresql://127.0.0.1/runs"
