import shutil
from types import SimpleNamespace

import polars as pl
import pytest

from tests.pipeline import Pipeline
from tests.support import SMALL_BERT, Touchup, picture, topic_graph, write_tables

MARKUP = "<img src=x onerror=alert(1)> tiger"


@pytest.fixture(scope="session")
def two_versions(tmp_path_factory, empty_store):
    """A shop with other columns, pictures and some odd items. Version 1 is its champion."""
    folder = tmp_path_factory.mktemp("served")
    tables, number = write_tables(folder / "shop", *topic_graph()), pl.int_range(pl.len())
    (tables / "photo.jpg").write_bytes(picture(0))
    nodes = pl.read_csv(tables / "nodes.csv").with_columns(
        image=pl.lit("photo.jpg"),
        price=number % 10 + 0.5,
        in_stock=number % 3 > 0,
        maker=pl.when(number % 20 == 0).then(pl.lit("O'Neil\" OR 1=1")).otherwise(pl.lit("Acme")),
    )
    odd = pl.DataFrame({"id": ["=1+1", "blank", "markup"], "text": ["garden", None, MARKUP]})
    pl.concat([nodes, odd], how="diagonal").write_csv(tables / "nodes.csv")
    pipeline = Pipeline(folder, tables).set(f"encoder.model={SMALL_BERT}")  # it is exported to ONNX
    pipeline.home.mlflow.mkdir()
    shutil.copy(empty_store, pipeline.home.mlflow)
    pipeline.run()
    pipeline.set("finetune.seed=1").run()
    assert Touchup(folder)("promote", "shop", 1).returncode == 0
    return folder


@pytest.fixture
def shop(two_versions, monkeypatch):
    """For tests that only read."""
    touchup = Touchup(two_versions)
    monkeypatch.setenv("TOUCHUP_HOME", str(touchup.home))
    return SimpleNamespace(touchup=touchup, nodes=pl.read_csv(two_versions / "shop/nodes.csv"))


@pytest.fixture
def own_shop(two_versions, tmp_path, monkeypatch):
    """A copy, for tests that change it."""
    touchup = Touchup(shutil.copytree(two_versions, tmp_path / "copy"))
    file = touchup.home / "datasets/shop.yaml"
    file.write_text(file.read_text().replace(str(two_versions), str(touchup.folder)))
    monkeypatch.setenv("TOUCHUP_HOME", str(touchup.home))
    return touchup
