"""What earlier releases stored still opens. Their code is taken from the git history."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.assets.test_order_logs import orders
from tests.support import REPOSITORY, SMALL_BERT, Touchup, cosines
from touchup_pipeline import load_encoder

FORMAT_1_COMMIT = "50eb3be6c2e07610d6fcd0252927512e4bed766f"
FORMAT_2_COMMIT = "79e54e2502519f43972e7bbeff61299055912333"
SETTINGS = ("--set", f"encoder.model={SMALL_BERT}", "--set", "benchmark.models=[]")


@pytest.fixture
def release(request, tmp_path):
    archive = subprocess.run(
        ["git", "archive", getattr(request, "param", FORMAT_1_COMMIT)],
        cwd=REPOSITORY,
        capture_output=True,
    )
    if archive.returncode:
        pytest.skip("the history is not here")
    (code := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x"], cwd=code, input=archive.stdout, check=True)
    return Touchup(
        tmp_path, ("env", f"PYTHONPATH={code}", sys.executable, "-m", "touchup_pipeline")
    )


@pytest.mark.slow
def test_a_home_of_format_1_is_served_and_not_trained_again(release, touchup, tables, monkeypatch):
    before = release.json("run", tables, *SETTINGS)
    lookup = ("similar", "shop", "--id", "n7")
    found, expected = (side.json(*lookup)["results"] for side in (touchup, release))
    assert [match["id"] for match in found] == [match["id"] for match in expected]
    assert touchup("recommend", "shop", "table.csv", "--where", "label=7").returncode == 0
    listed = pd.read_csv(touchup.folder / "table.csv").query("id == 'n7'").recommended_id
    filtered = touchup.json(*lookup, "-k", 20, "--where", "label=7")["results"]
    assert listed.tolist() == [match["id"] for match in filtered] and len(listed) == 20
    assert touchup.json("similar", "shop", "--text", "tiger 7")["results"]
    assert touchup("refresh", "shop").returncode == 0
    assert touchup.json(*lookup)["ranked_by"] == "the learned ranker"

    after = touchup.json("run", "shop")
    assert after["graph"] != before["graph"]  # so the two did run different code
    for key in ("embeddings", "encoder", "model_uri"):
        assert after[key] == before[key]
    monkeypatch.setenv("TOUCHUP_HOME", str(touchup.home))
    texts = pd.read_parquet(before["graph"]["nodes"]).text
    vectors = load_encoder(before["model_uri"]).encode(texts)
    assert cosines(vectors, np.load(before["embeddings"]["refreshed"])).min() > 0.999
    assert touchup.json(*lookup)["ranked_by"] == "the learned ranker"


@pytest.mark.slow
def test_a_log_of_format_1_is_served_and_then_split_by_time(release, touchup, tables):
    orders().filter(pl.col("item_id").str.slice(1).cast(int) < 240).write_csv(tables / "edges.csv")
    before = release.json("run", tables, *SETTINGS)
    lookup = ("similar", "shop", "--id", "n7")
    found, expected = (side.json(*lookup)["results"] for side in (touchup, release))
    assert [match["id"] for match in found] == [match["id"] for match in expected]

    after = touchup.json("run", "shop")
    assert "weight" in pd.read_parquet(after["graph"]["edges"])
    assert after["model_uri"] != before["model_uri"]
    assert touchup.json(*lookup)["ranked_by"] == "the learned ranker"
    assert touchup.json(*lookup, "--version", "1")["results"]


@pytest.mark.slow
@pytest.mark.parametrize("release", [FORMAT_2_COMMIT], indirect=True)
def test_a_home_of_format_2_is_served_and_not_trained_again(release, touchup, tables):
    before = release.json("run", tables, *SETTINGS, "--until", "recommendations")
    for query in (("--id", "n7"), ("--text", "tiger 7")):
        actual, expected = (
            [result["id"] for result in side.json("similar", "shop", *query)["results"]]
            for side in (touchup, release)
        )
        assert actual == expected
    after = touchup.json("run", "shop")
    assert after["graph"] != before["graph"]  # so the two did run different code
    for key in ("embeddings", "encoder", "model_uri"):
        assert after[key] == before[key]
