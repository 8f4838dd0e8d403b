import re
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from tests.support import REPOSITORY
from touchup_pipeline import load_recommender
from touchup_pipeline.errors import QueryError
from touchup_pipeline.recommender import table
from touchup_pipeline.storage.home import Home

CHAMPION = "models:/shop@champion"


def ids(answer):
    return [result["id"] for result in answer["results"]]


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ([], {}),
        (
            ["--unlinked", "--where", "in_stock=true", "--exclude", "n8"],
            {"unlinked": True, "where": {"in_stock": [True]}, "exclude": ["n8"]},
        ),
    ],
)
def test_the_table_the_command_and_python_agree(shop, tmp_path, options, arguments):
    file = tmp_path / "table.parquet"
    assert shop.touchup("recommend", "shop", file, *options).returncode == 0
    rows, recommender = pl.read_parquet(file), load_recommender(CHAMPION)
    assert rows.columns == ["id", "rank", "recommended_id", "score"]
    assert pq.read_metadata(file).metadata[b"touchup.model_uri"] == b"models:/shop/1"
    for item in shop.nodes["id"]:
        answer, own = recommender.recommend([item], k=20, **arguments), rows.filter(id=item)
        assert own["recommended_id"].to_list() == ids(answer)
        assert own["rank"].to_list() == list(range(1, 21))
        assert list(own["score"]) == pytest.approx([r["score"] for r in answer["results"]], 1e-3)
    assert shop.touchup.json("similar", "shop", "--id", item, "-k", 20, *options) == answer


@pytest.mark.slow
def test_worker_processes_write_the_same_table(shop, tmp_path, monkeypatch):
    shop.touchup("recommend", "shop", tmp_path / "one.parquet")
    monkeypatch.setattr(table, "NODES_PER_TASK", 64)
    shop.touchup("recommend", "shop", tmp_path / "several.parquet")
    one, several = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in ("one", "several"))
    assert one.drop("score").equals(several.drop("score"))


def test_a_spreadsheet_finds_no_formula_in_a_csv(shop, tmp_path):
    shop.touchup("recommend", "shop", tmp_path / "t.CSV", "-k", 3)
    rows = pl.read_csv(tmp_path / "t.CSV")
    assert set(rows["id"]) ^ set(shop.nodes["id"]) == {"=1+1", "'=1+1"} and len(rows) == 3 * 243


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"maker": ["O'Neil\" OR 1=1"]}, pl.col("maker") != "Acme"),
        ({"maker": "x' OR '1'='1"}, pl.lit(False)),
        (
            {"Price": ["1.50", 2.5], "in_stock": False},
            pl.col("price").is_in([1.5, 2.5]) & ~pl.col("in_stock"),
        ),
        ({"label": [3], "in_stock": ["TRUE"]}, (pl.col("label") == 3) & pl.col("in_stock")),
        ({"price": [None]}, pl.col("id").is_in(["=1+1", "markup"])),
        ({"price": []}, pl.lit(False)),
    ],
)
@pytest.mark.parametrize("query", [{"ids": ["n4", "n6"]}, {"text": "tiger"}])
def test_a_filter_gives_k_of_the_items_that_pass_or_all_of_them(shop, query, where, expected):
    passing, recommender = set(shop.nodes.filter(expected)["id"]), load_recommender(CHAMPION)
    assert set(ids(recommender.recommend(**query, where=where, k=500))) == passing
    assert len(ids(recommender.recommend(**query, where=where, k=10))) == min(10, len(passing))


def test_excluding_items_leaves_the_rest_of_the_list_as_it_was(shop):
    recommender = load_recommender(CHAMPION)
    whole = recommender.recommend("n0", k=15)
    rest = recommender.recommend("n0", exclude=[*ids(whole)[:5], "unknown"])
    assert rest["results"] == whole["results"][5:]
    with pytest.raises(QueryError, match="'price' holds numbers, but was given '> 3'"):
        recommender.recommend("n0", where={"price": ["> 3"]})


def test_an_export_has_the_columns_and_can_have_unit_vectors(shop, tmp_path):
    assert shop.touchup("export", "shop", tmp_path, "--unit").returncode == 0
    rows = pl.read_parquet(tmp_path / "embeddings.parquet").filter(pl.col("id") != "blank")
    columns = ["id", "price", "in_stock", "maker"]
    assert rows[columns].equals(shop.nodes[columns].filter(pl.col("id") != "blank").sort("id"))
    vectors = dict(zip(rows["id"], rows["embedding"].to_numpy(), strict=True))
    for result in load_recommender(CHAMPION).recommend("n0")["results"]:
        assert np.dot(vectors["n0"], vectors[result["id"]]) == pytest.approx(result["cosine"], 1e-4)


def test_the_documented_python_runs(shop):
    blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/serving.md").read_text(), re.S)
    exec(blocks[0].replace("kite", "n0", 1), names := {})
    assert len(names["answer"]["results"]) == 5


def test_a_look_up_does_without_mlflow_until_the_registry_is_written(own_shop):
    own_shop.json("similar", "shop", "--id", "n0")
    probe = (
        "import sys; from touchup_pipeline.cli.lookup import show_similar;"
        "show_similar('shop', 'champion', False, ids=['n0']);"
        "assert not {'mlflow', 'torch', 'dagster'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", probe]).startswith(b"models:/shop/1")
    registry = MlflowClient(Home(own_shop.home).tracking_uri)
    for version in "2121":
        registry.set_registered_model_alias("shop", "champion", version)
        assert load_recommender(CHAMPION).model_uri == f"models:/shop/{version}"


def test_a_refresh_serves_new_items_links_and_values_without_training(own_shop):
    tables, outputs = own_shop.folder / "shop", Home(own_shop.home).outputs("shop")
    with (tables / "nodes.csv").open("a") as nodes, (tables / "edges.csv").open("a") as edges:
        nodes.write("new,tiger 7,7,,99,true,Acme\n")
        edges.write("new,n1\n")
    registry = MlflowClient(Home(own_shop.home).tracking_uri)
    versions = len(registry.search_model_versions())
    result = own_shop("refresh", "shop")
    assert "models:/shop/1 serves 244 items (+1)" in result.stderr
    recommender = load_recommender(CHAMPION)
    (found,) = recommender.recommend("n1", where={"price": [99]})["results"]
    assert (found["id"], found["linked"], recommender.model_uri) == ("new", True, "models:/shop/1")
    assert (
        recommender.recommend(text="tiger 7", where={"id": "new"})["results"][0]["cosine"] > 0.999
    )
    assert len(registry.search_model_versions()) == versions
    assert len(list(outputs.root.glob("finetuned_encoder/*/encoder"))) == 2

    lines = (tables / "nodes.csv").read_text().splitlines()
    (tables / "nodes.csv").write_text("\n".join(lines[:100]))
    assert "keeps_what_is_served" in own_shop("refresh", "shop").stderr
    assert len(load_recommender(CHAMPION).index.items) == 244


@pytest.mark.slow
def test_a_changed_column_trains_nothing_and_the_table_follows_the_champion(pipeline, tables):
    pipeline.last_stage = "report"

    def with_stock(value):
        nodes = pl.read_csv(tables / "nodes.csv")
        nodes.with_columns(stock=value).write_csv(tables / "nodes.csv")

    with_stock(1)
    pipeline.set("recommendations.k=3").run()
    with_stock(2)
    expected = ["raw_dump", "graph", "champion_index", "recommendations", "report"]
    assert pipeline.computed() == expected
    assert ids(load_recommender(CHAMPION).recommend("n0", where={"stock": [2]}))

    pipeline.set("finetune.seed=1").run()
    other = 3 - pipeline.aliases["champion"]
    pipeline.registry.set_registered_model_alias("shop", "champion", str(other))
    pipeline.run(job="refresh")
    assert pipeline.record("recommendations").tags["model_uri"] == f"models:/shop/{other}"
    rows = pl.read_parquet(pipeline.file("recommendations", "recommendations.parquet"))
    assert list(rows.filter(id="n0")["recommended_id"]) == ids(
        load_recommender(CHAMPION).recommend("n0", k=3)
    )
