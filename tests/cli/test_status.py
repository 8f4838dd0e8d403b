import html

import dagster as dg
import pandas as pd
import pytest

from tests.support import SMALL_BERT

HARMFUL_SETTINGS = ("finetune.learning_rate=1", "split.cold=0.2")


def read_test_mrr(pipeline, features):
    summary = pd.read_parquet(pipeline.file("gnn_benchmarks", "summary.parquet"))
    rows = summary.query("task == 'link' and model == 'recommender' and metric == 'mrr'")
    return f"{rows.set_index('features')['mean'][features]:.3f}"


def test_status_report_and_mlflow_describe_the_champion(pipeline, tables, touchup):
    pipeline.last_stage = "report"
    pipeline.set(f"encoder.model={SMALL_BERT}", *HARMFUL_SETTINGS).run()
    assert pipeline.aliases == {"challenger": 1, "champion": 2}
    finetuned_mrr = read_test_mrr(pipeline, "refreshed")
    pretrained_mrr = read_test_mrr(pipeline, "pretrained")
    assert finetuned_mrr != pretrained_mrr
    finetuned_headline = f"version 1's recommender has MRR {finetuned_mrr}"
    pretrained_headline = f"version 2's recommender has MRR {pretrained_mrr}"

    status = touchup("status").stdout
    assert pretrained_headline in status
    assert "version 1's" not in status and "Finetuned" not in status
    assert pretrained_headline in pipeline.record("report").tags["headline"]
    report = html.unescape(pipeline.file("report", "report.html").read_text())
    champion_section, run_section = report.split("Version 1, which is not served")
    assert pretrained_headline in champion_section and finetuned_headline in run_section

    pipeline.registry.set_registered_model_alias("shop", "champion", "1")
    status = touchup("status").stdout
    assert finetuned_headline in status and "version 2's" not in status
    experiment_id = pipeline.registry.get_experiment_by_name("shop").experiment_id
    pipeline.run(job="refresh")
    refresh_run = pipeline.registry.search_runs([experiment_id])[0]
    assert refresh_run.info.run_name == "v1: refresh, 240 nodes"
    assert not [text for text in refresh_run.data.tags.values() if "version 2" in text]
    pipeline.run("report")
    report_run = pipeline.registry.search_runs([experiment_id])[0]
    assert report_run.data.tags["registered_encoder.champion"] == "1"
    assert report_run.data.tags["mlflow.note.content"].endswith("shop/1 is the champion.")

    with (tables / "nodes.csv").open("a") as file:
        file.write("new,a fresh tiger,0\n")
    pipeline.run(job="refresh")
    status = touchup("status").stdout
    assert finetuned_headline in status and "Version 1 was tested on an earlier graph" in status
    assert "Link MRR, recommender" in status

    run_id = pipeline.registry.get_model_version("shop", "1").run_id
    (pipeline.home.mlflow / f"artifacts/shop/{run_id}/artifacts/summary.parquet").unlink()
    assert "no test results for version 1" in touchup("status").stdout


def test_failed_check_is_shown_until_its_dataset_passes(pipeline, tables, touchup):
    def get_shown_result(stage, check):
        """Dagster's page of a check shows this record."""
        with pipeline.instance() as instance:
            key = dg.AssetCheckKey(dg.AssetKey(stage), check)
            record = instance.get_latest_asset_check_evaluation_record(key)
        return record.partition, record.status.name

    pipeline.in_memory = False
    pipeline.set("finetune.epochs=0").run()
    nodes_file = tables / "nodes.csv"
    node_lines = nodes_file.read_text().splitlines(keepends=True)
    nodes_file.write_text("".join(node_lines[:100]))
    for _ in range(2):
        assert "failed the check keeps_what_is_served" in touchup("run", "shop").stderr
    status = touchup("status").stdout
    assert "Blocked: graph failed the check keeps_what_is_served" in status
    assert "goes on from" not in status and "version 1's recommender has MRR" in status
    assert get_shown_result("pretrained_embeddings", "finite") == ("shop", "SUCCEEDED")

    for _ in range(2):
        assert touchup("run", tables, "--name", "toys", "--until", "graph").returncode == 0
        assert get_shown_result("graph", "keeps_what_is_served") == ("shop", "FAILED")
    assert get_shown_result("graph", "no_held_out_edge_in_training") == ("toys", "SUCCEEDED")

    nodes_file.write_text("".join(node_lines))
    pipeline.run_until("graph")
    assert get_shown_result("graph", "keeps_what_is_served") == ("shop", "SUCCEEDED")
    assert "Blocked" not in touchup("status").stdout


def test_status_shows_an_error_until_its_stage_succeeds(pipeline, touchup):
    with pytest.raises(dg.Failure):
        pipeline.set("encoder.modality=image").run_until("graph")
    pipeline.set("encoder.modality=text").run("raw_dump")
    assert "Stopped: graph failed. " in touchup("status").stdout
    pipeline.run("graph")
    assert "Stopped" not in touchup("status").stdout
