import os
import shutil
from types import SimpleNamespace

import pytest

import touchup_pipeline  # noqa: F401  turns telemetry off before a test imports MLflow
from tests.small_models import write_small_models
from tests.support import QUICK, REPOSITORY, SMALL_BERT, Touchup, topic_graph, write_tables
from touchup_pipeline.runtime.memory import tune_own_process
from touchup_pipeline.runtime.quiet import QUIET_LIBRARIES

pytest_plugins = ["tests.quick_sqlite", "tests.installs", "tests.servers"]

for variable in ("TOUCHUP_HOME", "DAGSTER_HOME", "MLFLOW_TRACKING_URI"):
    os.environ.pop(variable, None)
os.environ.update(QUIET_LIBRARIES)
tune_own_process()


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        write_small_models()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Start with the long tests, and let one worker run all those that share a built home."""
    for item in items:
        for home in {"finished", "installed", "two_versions"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(home))
    items.sort(key=lambda item: not {"pipeline", "touchup"}.intersection(item.fixturenames))


@pytest.fixture(scope="session")
def real_data():
    """Real graphs and dumps, which the repository does not hold."""
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real data beside the repository")
    return folder


@pytest.fixture
def touchup(tmp_path):
    return Touchup(tmp_path)


@pytest.fixture
def tables(tmp_path):
    return write_tables(tmp_path / "shop", *topic_graph())


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """An MLflow database to copy, since each new one goes through all of MLflow's migrations."""
    from mlflow import MlflowClient

    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}").search_registered_models()
    return file


@pytest.fixture
def pipeline(tmp_path, tables, empty_store, monkeypatch):
    from tests.pipeline import Pipeline

    monkeypatch.setenv("TOUCHUP_HOME", str(tmp_path / ".touchup"))
    monkeypatch.setattr("touchup_pipeline.recommender.training.STEPS", 20)  # a third of a run
    pipeline = Pipeline(tmp_path, tables)
    pipeline.last_stage = "champion_index"  # the table and the report take a fifth of a run
    pipeline.home.mlflow.mkdir()
    shutil.copy(empty_store, pipeline.home.mlflow)
    return pipeline


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """Random weights, which already tell colors apart."""
    import torch
    from transformers import ViTConfig, ViTImageProcessorPil, ViTModel

    folder = tmp_path_factory.mktemp("vit")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "image_size": 32, "patch_size": 8}
    ViTModel(ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)).save_pretrained(folder)
    ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """One whole run from the command line, for tests that only read it. It has a transformer."""
    touchup = Touchup(tmp_path_factory.mktemp("finished"))
    write_tables(touchup.folder / "shop", *topic_graph())
    settings = ("--set", f"encoder.model={SMALL_BERT}", "--set", "finetune.epochs=4")
    first = touchup("run", "shop", *QUICK, *settings)
    assert first.returncode == 0, first.stderr
    return SimpleNamespace(touchup=touchup, first=first, results=touchup.json("run", "shop"))


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(90_000)
        page.context.route(
            lambda url: not url.startswith(("http://127.0.0.1", "file:")),
            lambda route: route.abort(),
        )
        yield page
        browser.close()
