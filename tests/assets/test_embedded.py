import os
import runpy
import subprocess
import sys

import dagster as dg
import pandas as pd
import polars as pl
import pytest
from mlflow import MlflowClient

from tests.pipeline import QUIET
from tests.support import REPOSITORY
from touchup_pipeline import dataset_definitions, load_recommender
from touchup_pipeline.errors import SettingsError
from touchup_pipeline.stages.catalog import STAGES

EXAMPLE = REPOSITORY / "examples/team_project.py"


@pytest.fixture
def home(pipeline):
    pipeline.home.dataset_file("shop").unlink()
    return pipeline.home


def materialize(definitions, *assets, **options):
    return definitions.resolve_implicit_global_asset_job_def().execute_in_process(
        QUIET, asset_selection=list(map(dg.AssetKey.from_user_string, assets)) or None, **options
    )


def test_the_example_serves_its_own_tables(home):
    assert materialize(runpy.run_path(str(EXAMPLE))["defs"]).success
    answer = load_recommender("models:/shop@champion").recommend(ids=["red-kite"], k=5)
    assert {found["id"].split("-")[1] for found in answer["results"]} <= {"string", "windsock"}
    assert home.dataset_names() == []


@pytest.mark.slow
def test_with_a_process_for_each_step_there_is_still_one_mlflow_run(home, tmp_path):
    assets = ["products", "orders", "touchup/shop/raw_dump", "touchup/shop/graph"]
    command = [sys.executable, "-m", "dagster", "asset", "materialize", "-f", EXAMPLE]
    (instance := tmp_path / "their_dagster").mkdir()
    (instance / "dagster.yaml").write_text("telemetry: {enabled: false}")
    environment = os.environ | {"DAGSTER_HOME": str(instance)}
    subprocess.run([*command, "--select", ",".join(assets)], env=environment, check=True)
    (run,) = MlflowClient(home.tracking_uri).search_runs(["1"])
    assert run.info.status == "FINISHED"
    assert {"raw_dump.fingerprint", "graph.fingerprint"} <= run.data.tags.keys()


def test_datasets_merge_with_a_teams_own_resources_and_read_any_kind_of_table(home, tables):
    nodes, edges = (pd.read_csv(tables / f"{name}.csv") for name in ("nodes", "edges"))
    kinds = {
        "pandas": lambda table: table.set_index("id") if "id" in table else table,
        "arrow": lambda table: pl.from_pandas(table).to_arrow(),
        "lazy": lambda table: {"a": pl.from_pandas(table[:99]).lazy(), "b": table[99:]},
    }

    def asset(kind, name, table):
        return dg.asset(key=[kind, name])(lambda: kinds[kind](table))

    own = dg.Definitions(
        [asset(kind, *named) for kind in kinds for named in (("items", nodes), ("links", edges))],
        resources={"io_manager": dg.InMemoryIOManager(), "storage": "theirs", "mlflow": "theirs"},
        executor=dg.multiprocess_executor,
    )
    merged = dg.Definitions.merge(
        own, *(dataset_definitions(f"{k}.1", f"{k}/items", [k, "links"]) for k in kinds)
    )
    dg.Definitions.validate_loadable(merged)
    assert len(merged.resolve_all_asset_keys()) == 3 * (2 + len(STAGES))
    steps = ("{}/items", "{}/links", "touchup/{}_1/raw_dump", "touchup/{}_1/graph")
    materialize(merged, *(step.format(kind) for kind in kinds for step in steps))
    graphs = [home.outputs(f"{kind}.1").latest("graph") for kind in kinds]
    assert len({graph.version for graph in graphs}) == 1
    assert graphs[0].record.metrics["edges"] == len(edges)


def test_one_asset_may_be_both_catalog_and_log(home):
    @dg.asset
    def sales():
        rows = [(n // 2, f"i{n % 7}", f"thing {n % 7}") for n in range(200)]
        return pd.DataFrame(rows, columns=["order_id", "item_id", "title"])

    shop = dataset_definitions("shop", sales, sales)
    merged = dg.Definitions.merge(dg.Definitions([sales]), shop)
    materialize(merged, "sales", "touchup/shop/raw_dump", "touchup/shop/graph")
    assert home.outputs("shop").latest("graph").record.metrics["nodes"] == 7


def test_mistakes_are_named(home):
    with pytest.raises(SettingsError, match=r"Did you mean finetune\.epochs"):
        dataset_definitions("shop", "a", "b", {"finetune": {"epoch": 1}})
    with pytest.raises(SettingsError, match="the two assets are the source"):
        dataset_definitions("shop", "a", "b", {"source": "elsewhere"})
    own = dg.Definitions([dg.asset(name="a")(lambda: [1, 2])])
    with pytest.raises(dg.Failure, match="The asset a gives list"):
        materialize(dg.Definitions.merge(own, dataset_definitions("shop", "a", "a")))
