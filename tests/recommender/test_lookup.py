import json
import re
import sys

import httpx
import numpy as np
import pandas as pd
import pytest

from tests.support import REPOSITORY, cosines, free_port, serving
from touchup_pipeline.cli.lookup import export, show_similar
from touchup_pipeline.errors import TouchupError


@pytest.fixture
def stored(finished, monkeypatch):
    monkeypatch.setenv("TOUCHUP_HOME", str(finished.touchup.home))
    nodes = pd.read_parquet(finished.results["graph"]["nodes"])
    return nodes, np.load(finished.results["embeddings"]["refreshed"])


def test_similar_by_id_names_its_version_and_marks_links(finished, stored):
    nodes, vectors = stored
    found = finished.touchup.json("similar", "shop", "--id", "n0", "-k", 500)
    assert (found["model_uri"], found["ranked_by"]) == ("models:/shop/1", "the learned ranker")
    results = pd.DataFrame(found["results"])
    rows = pd.Index(nodes.id).get_indexer(results.id)
    assert sorted(rows) == list(range(1, 240)) and results.score.is_monotonic_decreasing
    np.testing.assert_allclose(results.cosine, cosines(vectors[rows], vectors[:1]), atol=1e-5)
    assert results.text.tolist() == nodes.text[rows].tolist()
    edges = pd.read_parquet(finished.results["graph"]["edges"])
    assert set(rows[results.linked]) == set(edges.dst[edges.src == 0])
    assert (nodes.label[rows[:10]] == nodes.label[0]).all()


def test_similar_by_text_lists_that_texts_topic(stored, capsys):
    nodes = stored[0].set_index("id")
    show_similar("shop", "champion", False, text=nodes.text["n5"], k=3)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.strip()]
    assert "models:/shop/1 (champion)" in lines[0] and len(lines) == 6
    for line in lines[3:]:
        found = nodes.loc[line.split()[0]]
        assert found.text in line and found.label == nodes.label["n5"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("similar shop --id nobody", "has no id 'nobody'. For a new item, run `touchup refresh"),
        ("similar shop", "Give either"),
        ("similar shop --image a.jpg", "cannot take an image"),
        ("similar shop --id n0 --version 7", "Its versions are 1"),
        ("similar other --id n0", "touchup run other"),
        ("similar shop --id n0 --where red", "write COLUMN=VALUE"),
        ("similar shop --id n0 --where color=red", "no column 'color'. The columns are 'id', "),
        ("recommend shop out.xlsx", "ends in .parquet or .csv"),
        ("refresh other", "has no dataset other"),
    ],
)
def test_a_mistaken_command_is_named(finished, arguments, cause):
    result = finished.touchup(*arguments.split())
    assert result.returncode == 1 and cause in result.stderr


def test_the_documented_lines_turn_an_export_into_pyg_data(finished, stored, tmp_path, monkeypatch):
    assert finished.touchup("export", "shop", tmp_path / "out").returncode == 0
    blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/using.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    exec(next(block for block in blocks if "Data(" in block), names := {})
    np.testing.assert_array_equal(names["data"].x, stored[1])
    assert names["data"].is_undirected() and list(names["nodes"]["id"]) == list(stored[0].id)


def test_an_export_replaces_only_an_export(stored, tmp_path):
    for _ in range(2):
        export("shop", "champion", tmp_path)
    pd.DataFrame({"src": [1]}).to_parquet(tmp_path / "edges.parquet")
    with pytest.raises(TouchupError, match="not from an earlier export"):
        export("shop", "champion", tmp_path)


@pytest.mark.slow
def test_the_served_model_answers_with_the_pipelines_vectors(finished, stored):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", "models:/shop@champion"]
    command += ["--env-manager", "local", "--port", port]
    with serving(command, f"{url}/ping", MLFLOW_TRACKING_URI=finished.results["tracking_uri"]):
        request = {"inputs": stored[0].text.tolist()}
        reply = httpx.post(f"{url}/invocations", json=request, trust_env=False, timeout=60)
    np.testing.assert_allclose(json.loads(reply.text)["predictions"], stored[1], atol=1e-6)


def test_several_ids_are_one_basket_and_links_can_be_left_out(finished, stored):
    def scores(*arguments):
        found = finished.touchup.json("similar", "shop", "-k", 500, *arguments)["results"]
        return pd.DataFrame(found).set_index("id")

    one, other, both = (
        scores(*ids) for ids in (("--id", "n0"), ("--id", "n1"), ("--id", "n0", "--id", "n1"))
    )
    assert not {"n0", "n1"} & set(both.index) and one.score.sum() == pytest.approx(1)
    np.testing.assert_allclose(both.score, ((one.score + other.score) / 2)[both.index], atol=2e-5)
    assert set(scores("--id", "n0", "--unlinked").index) == set(one.index[~one.linked])
