import dagster as dg
import pandas as pd
import pytest

from touchup_pipeline.cli.run import run_source
from touchup_pipeline.errors import TouchupError
from touchup_pipeline.registry.versions import Versions
from touchup_pipeline.stages.catalog import STAGES


def served(pipeline, name):
    versions = Versions.existing(pipeline.home, "shop")
    return pd.read_parquet(versions.index_folder(versions.get("champion")) / f"{name}.parquet")


def run(accept=False, until="champion_index"):
    run_source("shop", None, until, [], accept, as_json=True)


@pytest.mark.slow
def test_a_graph_that_lost_much_is_not_served_until_it_is_accepted(pipeline, tables):
    pipeline.set("finetune.epochs=0").run()
    nodes, edges = (pd.read_csv(tables / f"{name}.csv") for name in ("nodes", "edges"))
    damages = [
        ("nodes", nodes[:24], "216 of the 240 items"),
        ("nodes", nodes.assign(text=nodes.text.where(nodes.index < 100)), "140 of the 240 items"),
        ("edges", edges[:100], f"0 of the 240 items and {len(edges) - 100} of the {len(edges)} "),
        ("edges", edges.assign(dst=edges.dst.to_numpy()[::-1]), "0 of the 240 items"),
    ]
    for name, damaged, counts in damages:
        whole = (tables / f"{name}.csv").read_bytes()
        damaged.to_csv(tables / f"{name}.csv", index=False)
        with pytest.raises(TouchupError, match=f"lacks {counts}.*--accept-smaller-graph"):
            run()
        (tables / f"{name}.csv").write_bytes(whole)
    assert (len(served(pipeline, "nodes")), len(served(pipeline, "edges"))) == (240, len(edges))

    nodes[:100].to_csv(tables / "nodes.csv", index=False)
    run(accept=True)
    assert len(served(pipeline, "nodes")) == 100
    nodes.to_csv(tables / "nodes.csv", index=False)
    run()
    nodes[:100].to_csv(tables / "nodes.csv", index=False)
    with pytest.raises(TouchupError, match="lacks 140 of"):
        run()
    nodes[:220].to_csv(tables / "nodes.csv", index=False)
    run()
    assert len(served(pipeline, "nodes")) == 220


@pytest.mark.slow
def test_in_dagster_only_the_accepting_job_gets_past_the_check(pipeline, tables):
    pipeline.set("finetune.epochs=0").run()
    pd.read_csv(tables / "nodes.csv")[:100].to_csv(tables / "nodes.csv", index=False)
    result = pipeline.run(raise_on_error=False)
    (failed,) = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert (failed.check_name, failed.metadata["lost_items"].value) == ("keeps_what_is_served", 140)
    with pytest.raises(dg.Failure, match="lacks 140 of"):
        pipeline.run(*list(STAGES)[2:])
    assert len(served(pipeline, "nodes")) == 240
    with pipeline.instance() as instance:
        job = pipeline.definitions.resolve_job_def("accept_smaller_graph")
        assert job.execute_in_process(instance=instance, partition_key="shop").success
    assert len(served(pipeline, "nodes")) == 100
