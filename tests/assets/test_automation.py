import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dagster as dg
import httpx
import polars as pl
import pytest
from mlflow import MlflowClient

from tests.pipeline import QUIET
from tests.support import QUICK, until
from touchup_pipeline.assets import automation
from touchup_pipeline.assets.stage import DOWNLOAD_TAG
from touchup_pipeline.cli.instance import open_instance
from touchup_pipeline.cli.record import record_dataset
from touchup_pipeline.resources.storage import StorageResource
from touchup_pipeline.storage.home import Home


def evaluate_sensor(pipeline, cursor=None):
    with (
        open_instance(pipeline.home) as instance,
        dg.build_sensor_context(
            instance, cursor, definitions=pipeline.definitions, resources=storage(pipeline)
        ) as context,
    ):
        return automation.changed_datasets(context)


def evaluate_schedule(home):
    resources = {"storage": StorageResource(root=str(home.root))}
    with (
        open_instance(home) as instance,
        dg.build_schedule_context(instance, resources=resources) as context,
    ):
        return automation.nightly(context)


def storage(pipeline):
    return {"storage": pipeline.definitions.resources["storage"]}


@pytest.fixture
def tick(pipeline, monkeypatch):
    """Evaluates the sensor, and returns the datasets that it would run."""
    monkeypatch.setattr(automation, "QUIET_SECONDS", 0)
    monkeypatch.setattr(automation, "POLL_TIMEOUT_SECONDS", 240)
    pipeline.in_memory, cursors = False, [None]

    def tick(field="partition_key"):
        result = evaluate_sensor(pipeline, cursors[-1])
        cursors.append(result.cursor)
        return [getattr(request, field) for request in result.run_requests]

    return tick


def test_the_sensor_waits_for_a_copy_to_end(pipeline, tables, tick):
    for _ in range(3):
        with (tables / "edges.csv").open("a") as file:
            file.write("n0,n1\n")
        assert tick() == []
    assert [tick(), tick()] == [["shop"], []]


def test_a_run_that_was_told_to_stop_early_is_not_continued(pipeline, tick):
    pipeline.run("raw_dump", "graph")
    assert tick() + tick() == []
    pipeline.set("finetune.seed=1")
    assert tick() + tick() == ["shop"]


def test_nightly_skips_a_dataset_that_was_stopped_early(pipeline, touchup, monkeypatch):
    monkeypatch.setattr(automation, "RUNS_PER_QUERY", 1)
    assert touchup("run", "shop", "--until", "raw_dump").returncode == 0
    assert touchup("refresh", "shop").returncode == 1  # there is no champion
    assert evaluate_schedule(pipeline.home) == []

    assert touchup("run", "shop", "--set", "source.id_column=missing").returncode == 1
    assert [request.partition_key for request in evaluate_schedule(pipeline.home)] == ["shop"]


def test_nightly_runs_a_complete_dataset_after_a_partial_run(finished):
    assert finished.touchup("run", "shop", "--until", "raw_dump").returncode == 0
    requests = evaluate_schedule(Home(finished.touchup.home))
    assert [request.partition_key for request in requests] == ["shop"]


def test_launchpad_config_triggers_no_run_whether_or_not_it_is_saved(pipeline, tick):
    dataset_file = pipeline.home.dataset_file("shop")
    original_settings = dataset_file.read_text()
    with pytest.raises(dg.Failure):
        pipeline.run("raw_dump", "graph", raw_dump={"id_column": "missing"})
    assert tick() + tick() == []
    pipeline.run("raw_dump", "graph", graph={"seed": 1})
    assert tick() + tick() == []
    dataset_file.write_text(original_settings)
    assert tick() + tick() == ["shop"]


def test_canceled_launchpad_run_saves_no_config_and_triggers_no_run(pipeline, tick):
    dataset_file = pipeline.home.dataset_file("shop")
    original_settings = dataset_file.read_text()
    run_id = "5d7e3f1c-0000-4000-8000-000000000000"
    with pipeline.instance() as instance:

        def cancel_after_graph(entry):
            if (
                entry.step_key == "graph"
                and entry.dagster_event_type == dg.DagsterEventType.STEP_SUCCESS
            ):
                instance.report_run_canceling(instance.get_run_by_id(run_id))
                raise dg.DagsterExecutionInterruptedError

        instance.add_event_listener(run_id, cancel_after_graph)
        pipeline.definitions.resolve_job_def("pipeline").execute_in_process(
            QUIET | {"ops": {"graph": {"config": {"seed": 1}}}},
            instance=instance,
            partition_key="shop",
            run_id=run_id,
            raise_on_error=False,
        )
        assert instance.get_run_by_id(run_id).status == dg.DagsterRunStatus.CANCELED
    assert dataset_file.read_text() == original_settings
    assert tick() + tick() == []


def test_slow_source_delays_only_its_own_dataset(pipeline, tick, monkeypatch):
    release = threading.Event()
    request_paths = []

    class SlowHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            request_paths.append(self.path)
            release.wait(60)
            self.send_response(200)
            self.send_header("Content-Length", "10")
            self.end_headers()

    monkeypatch.setattr(automation, "POLL_TIMEOUT_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/orders.csv"
        pipeline.home.dataset_file("remote").write_text(f"source: {url}")
        try:
            assert until(tick) == ["shop"]
            until(lambda: request_paths)
            assert tick() == [] and request_paths == ["/orders.csv"]
            release.set()
            assert until(tick) == ["remote"]
        finally:
            release.set()
            server.shutdown()


@pytest.mark.slow
def test_a_served_dataset_is_refreshed_and_then_retrained(pipeline, tables, tick):
    def run_what_is_due():
        assert tick() + tick("job_name") == ["refresh"]
        pipeline.run(job="refresh")
        table = pl.read_parquet(pipeline.file("recommendations", "recommendations.parquet"))
        assert tick("job_name") + tick() + tick() == ["pipeline"]
        pipeline.run()
        trained = list(pipeline.home.root.glob("outputs/shop/finetuned_encoder/*/encoder"))
        return "new" in table["id"], len(trained), len(pipeline.registry.search_model_versions())

    pipeline.set("finetune.epochs=2", "finetune.checkpoint=best", "split.cold=0").run()
    nodes, first = tables / "nodes.csv", pipeline.home.outputs("shop").latest("graph").version
    original = nodes.read_text()
    nodes.write_text(f"{original}new,a fresh tiger,0\n")
    assert run_what_is_due() == (True, 2, 2)
    nodes.touch()
    assert run_what_is_due() == (True, 2, 2)
    nodes.write_text(original)
    assert run_what_is_due() == (False, 2, 2)
    champion = pipeline.registry.get_model_version_by_alias("shop", "champion")
    assert champion.tags["index_graph"] == first


def test_yml_files_are_read_and_the_others_are_named(pipeline, touchup, tables):
    home = pipeline.home
    for name in ("other.yml", "my shop.yaml", "shop.yml"):
        (home.datasets / name).write_text(f"source: {tables}")
    assert home.dataset_names() == ["other", "shop"]
    assert "nodes" in touchup.json("run", "other", "--until", "graph")["graph"]
    with open_instance(home) as instance:
        assert sorted(instance.get_dynamic_partitions("dataset")) == ["other", "shop"]
    shown = touchup("status").stdout
    assert "my shop.yaml is not read. Rename it" in shown and "shop.yml is not read" in shown
    assert touchup("remove", "other").returncode == 0 and home.dataset_names() == ["shop"]
    assert "no dataset other" in touchup("remove", "other").stderr


def test_the_partition_of_a_deleted_file_goes(pipeline):
    pipeline.run("raw_dump")
    with open_instance(pipeline.home) as instance:
        instance.add_dynamic_partitions("dataset", ["about_to_be_launched"])
    pipeline.home.dataset_file("shop").unlink()
    result = evaluate_sensor(pipeline)
    (request,) = result.dynamic_partitions_requests
    assert isinstance(request, dg.DeleteDynamicPartitionsRequest)
    assert request.partition_keys == ["shop"] and "add_dataset" in result.skip_reason.skip_message


def test_a_broken_dataset_runs_once_and_stops_no_other(pipeline, tick):
    pipeline.home.dataset_file("broken").write_text("source: [")
    pipeline.home.dataset_file("lost").write_text("source: ~nobody_here/shop")
    pipeline.home.dataset_file("no good").write_text("source: x")
    assert tick() + tick() + tick() + tick() == ["broken", "lost", "shop"]
    requests = evaluate_schedule(pipeline.home)
    assert [(r.partition_key, DOWNLOAD_TAG in r.tags) for r in requests] == [
        ("broken", True),
        ("lost", True),
        ("shop", True),
    ]


@pytest.mark.slow
def test_a_live_daemon_runs_what_changes_and_a_cancelled_run_leaves_nothing(touchup, tables):
    home = Home(touchup.home)
    with touchup.ui(TOUCHUP_QUIET_SECONDS="1") as (_, dagster, _), open_instance(home) as instance:
        record_dataset(home, str(tables), "shop", [*QUICK[1::2], "benchmark.models=[]"])
        until(lambda: [run for run in instance.get_runs() if run.is_finished])
        assert [run.is_success for run in instance.get_runs()] == [True]
        assert home.outputs("shop").latest("report")

        with home.dataset_file("shop").open("a") as file:
            file.write("finetune: {epochs: 1000000}\n")
        with (tables / "nodes.csv").open("a") as file:
            file.write("new,a fresh tiger,0\n")
        until(lambda: list(home.root.glob("outputs/shop/finetuned_encoder/.*.partial")))
        training, refresh, _ = instance.get_runs()
        assert (refresh.job_name, refresh.is_success) == ("refresh", True)
        assert touchup.json("similar", "shop", "--id", "new")["results"]

        cancel = f'mutation {{ terminateRun(runId: "{training.run_id}") {{ __typename }} }}'
        httpx.post(f"{dagster}/graphql", json={"query": cancel}, trust_env=False, timeout=60)
        until(lambda: instance.get_runs()[0].status == dg.DagsterRunStatus.CANCELED)
        until(lambda: not list(home.root.glob("locks/runs/*")))
        assert not instance.event_log_storage.get_concurrency_info("gpu").active_slot_count
    runs = MlflowClient(home.tracking_uri).search_runs(["1"])
    assert [run.info.status for run in runs] == ["KILLED", "FINISHED", "FINISHED"]
