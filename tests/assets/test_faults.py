import errno
import json
import signal

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

from tests.forks import ForkedRun
from tests.support import QUICK, free_port
from touchup_pipeline import load_encoder
from touchup_pipeline.cli.instance import open_instance
from touchup_pipeline.storage.home import Home

KILLS = {
    "raw_dump": "stages.ingest.describe_dump 1",
    "graph": "graph.build.write_edges 1",
    "pretrained_embeddings": "encoders.base.Encoder.infer 3",
    "baseline_homophily": "stages.homophily.undirected_homophily 1",
    "finetuned_encoder": "finetuning.optimizer.Optimizer.step 8",
    "refreshed_embeddings": "encoders.base.Encoder.infer 5",
    "refreshed_homophily": "stages.homophily.undirected_homophily 2",
    "ranker": "recommender.build.fit_ranker 2",
    "gnn_benchmarks": "evaluation.gnn.links.LinkTasks.scored 3",
    "registered_encoder": "registry.versions.Versions.create 1",
    "champion_index": "stages.refresh.refresh_index 1",
    "recommendations": "stages.recommendations.write_recommendations 1",
    "report": "report.page.draw_samples 1",
}


def assert_nothing_left_running(home):
    client = MlflowClient(home.tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name("shop").experiment_id])
    assert "RUNNING" not in {run.info.status for run in runs}
    with open_instance(home) as instance:
        assert {run.is_finished for run in instance.get_runs()} == {True}
        assert not instance.event_log_storage.get_concurrency_info("gpu").active_slot_count


@pytest.mark.slow
def test_a_run_killed_within_each_stage_ends_as_an_uninterrupted_one(tmp_path, tables):
    def results(folder):
        run = ForkedRun(folder, "run", tables, *QUICK, "--json")
        output, log = run.communicate()
        assert run.returncode == 0, log
        return json.loads(output)

    expected, broken = results(tmp_path / "whole"), tmp_path / "broken"
    home = Home(broken / ".touchup")
    for done, (stage, where) in enumerate(KILLS.items()):
        run = ForkedRun(broken, "run", tables, *QUICK, kill=f"touchup_pipeline.{where}")
        _, log = run.communicate()
        assert (run.returncode, log.count("✓")) == (-signal.SIGKILL, done), stage
        assert home.outputs("shop").latest(stage) is None
    found = results(broken)
    for name in ("pretrained", "refreshed"):
        np.testing.assert_array_equal(*(np.load(r["embeddings"][name]) for r in (found, expected)))
    pd.testing.assert_frame_equal(*(pd.read_parquet(r["benchmarks"]) for r in (found, expected)))
    assert found["model_uri"] == expected["model_uri"]
    assert_nothing_left_running(home)


def test_embedding_goes_on_from_the_last_whole_shard(pipeline, monkeypatch):
    from touchup_pipeline.encoders.static import StaticEncoder

    sizes, infer = [], StaticEncoder.infer

    def failing_once(self, inputs, rows, advance):
        sizes.append(len(rows))
        if len(sizes) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return infer(self, inputs, rows, advance)

    monkeypatch.setattr(StaticEncoder, "items_per_shard", 100)
    monkeypatch.setattr(StaticEncoder, "infer", failing_once)
    with pytest.raises(dg.Failure, match="No space left"):
        pipeline.run()
    pipeline.run("pretrained_embeddings")
    assert sizes == [100, 100, 40, 40]


@pytest.mark.slow
def test_after_a_full_disk_the_champion_loads_and_the_next_run_ends(pipeline, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    pipeline.run()
    before = load_encoder("models:/shop@champion").encode(["kite"])
    pipeline.set("split.seed=1").in_memory = False
    for writer in (
        "graph.build.write_edges",
        "encoders.static_files.write_metadata",
        "recommender.build.RecommenderBuilder.index_files",
    ):
        with monkeypatch.context() as patch, pytest.raises(dg.Failure, match="No space left"):
            patch.setattr(f"touchup_pipeline.{writer}", full)
            pipeline.run()
        after = load_encoder("models:/shop@champion").encode(["kite"])
        np.testing.assert_array_equal(after, before)
        assert_nothing_left_running(pipeline.home)
    pipeline.last_stage = "report"
    assert "report" in pipeline.computed()


@pytest.mark.slow
def test_two_runs_of_one_dataset_do_not_overlap(touchup, tables):
    runs = [ForkedRun(touchup.folder, "run", tables, *QUICK, "--json") for _ in range(2)]
    (first, first_log), (second, second_log) = (run.communicate() for run in runs)
    assert [run.returncode for run in runs] == [0, 0] and first == second
    assert sorted(log.count(" reused ") for log in (first_log, second_log)) == [0, len(KILLS)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "uri", ["http://me:s3cret@127.0.0.1:{}", "postgresql+psycopg2://me:s3cret@127.0.0.1:{}/runs"]
)
def test_a_dead_tracking_server_is_one_message_without_its_password(touchup, tables, uri):
    result = touchup.in_new_process("run", tables, MLFLOW_TRACKING_URI=uri.format(free_port()))
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and message.startswith("Error: MLflow at ")
    files = [file for file in touchup.home.rglob("*") if file.is_file()]
    assert "s3cret" not in message and not [
        file for file in files if b"s3cret" in file.read_bytes()
    ]
