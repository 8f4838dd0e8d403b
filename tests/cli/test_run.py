import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from sentence_transformers import SentenceTransformer

from tests.forks import ForkedRun
from tests.support import QUICK, TINY_BERT, cosines, slow
from touchup_pipeline import feature_homophily, load_encoder
from touchup_pipeline.stages.catalog import STAGES


def test_results_follow_the_documented_contract(finished):
    results = finished.results
    nodes, edges = (pd.read_parquet(results["graph"][name]) for name in ("nodes", "edges"))
    assert {"id", "text", "image", "label", "split"} <= set(nodes)
    for name in ("pretrained", "refreshed"):
        for split in ("train", "valid"):
            pairs = edges.loc[edges.split == split, ["src", "dst"]].to_numpy().T
            score = feature_homophily(
                np.load(results["embeddings"][name]), np.c_[pairs, pairs[::-1]]
            )
            assert results["homophily"][name][split] == pytest.approx(score)
    table = pd.read_parquet(results["benchmarks"])
    # Links within a topic are random, so the very first ranks, and with them MRR, are luck.
    hits = table.query("metric == 'hits_at_10' and task == 'link' and model == 'none'")
    hits = hits.set_index("features").value
    assert hits["refreshed"] > hits["pretrained"]
    assert not table.duplicated(["task", "features", "model", "seed", "metric"]).any()
    assert set(table.task) == {"link", "cold", "node"}
    assert results["model_uri"] == "models:/shop/1"
    assert Path(results["report"]).is_file()


def test_stored_embeddings_are_the_saved_encoders(finished):
    texts = pd.read_parquet(finished.results["graph"]["nodes"]).text.tolist()
    stored, folder = (
        np.load(finished.results["embeddings"]["refreshed"]),
        finished.results["encoder"],
    )
    np.testing.assert_array_equal(load_encoder(folder).encode(texts), stored)
    assert cosines(SentenceTransformer(folder).encode(texts), stored).min() > 0.999


def test_a_second_run_computes_and_logs_nothing(finished):
    (finished.touchup.folder / "shop/edges.csv").touch()
    assert finished.touchup("run", "shop").stderr.count(" reused ") == len(STAGES)
    client = MlflowClient(finished.results["tracking_uri"])
    assert len(client.search_runs([client.get_experiment_by_name("shop").experiment_id])) == 1
    assert len(client.search_model_versions()) == 1


def test_status(finished, touchup):
    assert "13 of 13 assets built" in finished.touchup("status").stdout
    assert "No datasets" in touchup("status").stdout
    assert not touchup.home.exists()


def test_until_stops_early_and_status_says_what_is_next(touchup, tables):
    assert set(touchup.json("run", tables, "--until", "graph")) == {"graph", "tracking_uri"}
    assert "goes on from pretrained_embeddings" in touchup("status").stdout
    with (touchup.home / "datasets/shop.yaml").open("a") as file:
        file.write("split: {seed: 1}\n")
    assert "goes on from graph" in touchup("status").stdout


# Only a process of its own shows what the libraries would print.
@pytest.mark.parametrize("where", ["in_this_process", slow("in_new_process")])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "nowhere is not a file"),
        (["shop", "--set", "finetune.epoch=1"], "Did you mean finetune.epochs?"),
        (["shop", "--until", "graf"], "the assets are raw_dump, graph"),
        (["shop", "--set", "compute.device=cuda:99"], "compute.device is cuda:99"),
        (["shop", "--set", "encoder.model=./none"], "./none is not a folder"),
        (["shop", "--set", "source.id_column=sku"], "nodes.csv"),
    ],
)
def test_a_mistake_is_one_message(touchup, tables, arguments, cause, where):
    result = getattr(touchup, where)("run", *arguments, "--json")
    (message,) = [line for line in result.stderr.splitlines() if not line.startswith(("✓", " "))]
    assert (result.returncode, result.stdout) == (1, "")
    assert message.startswith("Error: ") and cause in message


@pytest.mark.slow
def test_a_stopped_run_frees_the_pool_for_the_one_that_waits(touchup, tables):
    def start(name, *options):
        started.append(ForkedRun(touchup.folder, "run", tables, "--name", name, *QUICK, *options))
        return started[-1]

    def read_until(run, text):
        return list(takewhile(lambda line: text not in line, run.stderr))

    started, endless = [], ("--set", "finetune.epochs=1e6")
    readers = ThreadPoolExecutor(1)
    try:
        running = start("first", *endless)
        read_until(running, "baseline_homophily")
        with dg.DagsterInstance.from_config(str(touchup.home / "dagster")) as instance:
            pool = instance.event_log_storage.get_concurrency_info
            for stop, name, options in (
                (signal.SIGINT, "second", endless),
                (signal.SIGKILL, "third", ("--until", "baseline_homophily")),
            ):
                waiting = start(name, *options)
                assert any(line.startswith("✓ graph") for line in read_until(waiting, "Waiting"))
                assert running.returncode is None and pool("gpu").active_slot_count
                running.send_signal(stop)
                went_on = readers.submit(read_until, waiting, "baseline_homophily")
                assert "pretrained_embeddings" in "".join(went_on.result(timeout=120))
                assert "Traceback" not in running.communicate(timeout=60)[1] and running.returncode
                running = waiting
            running.communicate(timeout=60)
            assert running.returncode == 0 and all(run.is_finished for run in instance.get_runs())
    finally:
        for run in started:
            run.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import touchup_pipeline.cli.app", {"dagster", "mlflow", "numpy", "torch"}),
        ("import touchup_pipeline.cli.lookup", {"dagster", "torch"}),
        ("import touchup_pipeline.definitions", {"mlflow", "polars", "torch"}),
        (
            "import touchup_pipeline.api, touchup_pipeline.evaluation.grid",
            {"dagster", "mlflow", "polars"},
        ),
    ],
)
def test_imports_point_one_way(code, unwanted):
    program = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert not unwanted & set(loaded.split())


def test_a_failed_check_is_one_message_and_a_failed_run(touchup, tables, tmp_path):
    encoder = load_encoder(TINY_BERT)
    encoder.backbone.embeddings.LayerNorm.bias.data[:] = np.nan
    encoder.save(tmp_path / "broken")
    result = touchup("run", tables, "--set", "encoder.model=broken")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "finite" in result.stderr.partition("Error: shop")[2]
    (run,) = MlflowClient(f"sqlite:///{touchup.home}/mlflow/mlflow.db").search_runs(["1"])
    assert run.info.status == "FAILED"
