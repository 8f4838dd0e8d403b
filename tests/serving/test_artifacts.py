"""What stays stored: refreshed indexes, the cache, and copies of versions."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from mlflow import MlflowClient

from tests.pipeline import Pipeline
from tests.support import SMALL_BERT, free_port, serving
from touchup_pipeline import load_encoder, load_recommender
from touchup_pipeline.serving import onnx_export
from touchup_pipeline.serving.follower import Follower
from touchup_pipeline.storage.home import Home


def refresh_with_item(touchup, item_id):
    """Return the URI of the champion's new index."""
    file = touchup.folder / "shop/nodes.csv"
    new_item = pl.DataFrame({"id": [item_id], "text": [f"tiger {item_id}"]})
    pl.concat([pl.read_csv(file), new_item], how="diagonal").write_csv(file)
    result = touchup("refresh", "shop")
    assert result.returncode == 0, result.stderr
    client = MlflowClient(Home(touchup.home).tracking_uri)
    return client.get_model_version_by_alias("shop", "champion").tags["index"]


def list_indexes(directory):
    return {file.parent.name for file in directory.rglob("index.json")}


def truncate_files(directory):
    """Replace each file, as truncating a memory-mapped one in place would crash its reader."""
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert files
    for file in files:
        content = file.read_bytes()
        file.unlink()
        file.write_bytes(content[: len(content) // 2])


def test_refresh_keeps_two_indexes_and_those_of_copies(own_shop):
    home = Home(own_shop.home)
    service = Follower(home, "shop", "champion")
    client = MlflowClient(home.tracking_uri)
    expected = service.current.recommend("n0", where={"label": [3]})
    source_run = service.current.files.index.parent
    other_indexes = list_indexes(source_run) - {service.current.files.index.name}
    uris = [refresh_with_item(own_shop, "first")]
    client.copy_model_version("models:/shop/1", "live")
    uris += [refresh_with_item(own_shop, item_id) for item_id in ("second", "third", "fourth")]

    assert list_indexes(source_run) == other_indexes | {Path(uris[i]).name for i in (0, 2, 3)}
    assert not service.current.files.index.exists()
    assert service.current.recommend("n0", where={"label": [3]}) == expected

    assert own_shop("clean").returncode == 0
    assert list_indexes(source_run) == other_indexes | {Path(uris[i]).name for i in (0, 3)}
    assert load_recommender("models:/live/1").recommend("first")["results"]
    assert load_recommender("models:/shop/1").recommend("fourth")["results"]


def test_index_size_is_proportional_to_the_catalog(shop):
    index = load_recommender("models:/shop/1").files.index
    assert sum(file.stat().st_size for file in index.iterdir()) < 1_000_000


def test_copied_version_loads_and_survives_clean(own_shop):
    client = MlflowClient(Home(own_shop.home).tracking_uri)
    expected = load_encoder("models:/shop/2").encode(["kite"])
    client.copy_model_version("models:/shop/2", "staging")
    client.copy_model_version("models:/staging/1", "live")
    client.delete_registered_model("staging")
    client.delete_model_version("shop", "2")
    assert own_shop("clean").returncode == 0
    np.testing.assert_array_equal(load_encoder("models:/live/1").encode(["kite"]), expected)
    assert own_shop.json("similar", "live", "--version", 1, "--text", "tiger")["results"]


def test_clean_keeps_the_export_of_an_aliased_version(own_shop, monkeypatch):
    client = MlflowClient(Home(own_shop.home).tracking_uri)
    for alias in client.get_registered_model("shop").aliases.keys() - {"champion"}:
        client.delete_registered_model_alias("shop", alias)
    for version in (1, 2):
        own_shop.json("similar", "shop", "--version", version, "--text", "tiger")
    assert own_shop("clean").returncode == 0
    assert len(list(own_shop.home.glob("cache/*/network.onnx"))) == 1
    monkeypatch.delattr(onnx_export, "export_encoder")
    assert own_shop.json("similar", "shop", "--text", "tiger")["results"]


def test_corrupt_cache_is_rebuilt_and_the_service_still_updates(own_shop):
    expected = own_shop.json("similar", "shop", "--text", "tiger")
    service = Follower(Home(own_shop.home), "shop", "champion")
    truncate_files(own_shop.home / "cache")
    assert own_shop.json("similar", "shop", "--text", "tiger") == expected
    own_shop("promote", "shop", 2)
    truncate_files(own_shop.home / "cache")
    service.update()
    assert (service.current.model_uri, service.problem) == ("models:/shop/2", None)


@pytest.mark.slow
def test_artifacts_on_a_server_are_bounded_and_survive_gc(touchup, tables, tmp_path, monkeypatch):
    url = f"http://127.0.0.1:{(port := free_port())}"
    database, artifacts = f"sqlite:///{tmp_path}/runs.db", tmp_path / "artifacts"
    mlflow = [sys.executable, "-m", "mlflow"]
    server = [*mlflow, "server", "--port", port, "--workers", 1, "--backend-store-uri", database]
    server += ["--artifacts-destination", artifacts]
    with serving(server, f"{url}/health", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        monkeypatch.setenv("TOUCHUP_HOME", str(touchup.home))
        Pipeline(tmp_path, tables).set(f"encoder.model={SMALL_BERT}").run_until("champion_index")
        serving_home = Home(tmp_path / "other machine")
        service = Follower(serving_home, "shop", "champion")
        for item_id in ("first", "second", "third"):
            refresh_with_item(touchup, item_id)
            service.update()
        for directory in (artifacts, touchup.home / "cache", serving_home.root):
            assert len(list_indexes(directory)) == 2

        client = MlflowClient(url)
        champion = client.get_model_version_by_alias("shop", "champion")
        for run in client.search_runs([client.get_experiment_by_name("shop").experiment_id]):
            if run.info.run_id != champion.run_id:
                client.delete_run(run.info.run_id)
        subprocess.run([*mlflow, "gc", "--backend-store-uri", database], check=True)
        assert touchup.json("similar", "shop", "--text", "tiger")["results"]
        assert touchup("clean").returncode == 0
        assert list_indexes(artifacts) == {Path(champion.tags["index"]).name}
        assert list(touchup.home.glob("cache/*/network.onnx"))

        expected = service.current.recommend(text="tiger third")
        loaded = service.current
        truncate_files(serving_home.fetched_artifacts)
        service.update()
        assert service.problem is None and service.current is not loaded
        assert service.current.recommend(text="tiger third") == expected

        client.copy_model_version(f"models:/shop/{champion.version}", "live")
        shutil.rmtree(touchup.home / "cache")
        answer = touchup.json("similar", "live", "--version", 1, "--text", "tiger third")
        assert answer["results"] == expected["results"]
