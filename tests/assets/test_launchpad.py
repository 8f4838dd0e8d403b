"""What a person can do from Dagster's UI, without a terminal."""

import dagster as dg
import pytest

from tests.pipeline import QUIET
from tests.support import TINY_BERT
from touchup_pipeline.assets.run_config import SECTIONS, section_schema
from touchup_pipeline.cli.instance import open_instance
from touchup_pipeline.config import KEYS, Dataset, load_dataset
from touchup_pipeline.stages.catalog import STAGES


def launch(pipeline, job, op, **config):
    with open_instance(pipeline.home) as instance:
        pipeline.definitions.resolve_job_def(job).execute_in_process(
            QUIET | {"ops": {op: {"config": config}}}, instance=instance
        )
        return instance.get_dynamic_partitions("dataset")


def test_every_setting_is_a_documented_field():
    fields = {
        f"{s}.{name}": f for s in Dataset.__annotations__ for name, f in section_schema(s).items()
    }
    assert fields.keys() == KEYS.keys() and set(SECTIONS) < set(STAGES)
    assert all(
        field.description.strip() and not field.default_provided for field in fields.values()
    )


@pytest.mark.parametrize(
    "config",
    [
        {"finetuned_encoder": {"epoch": 2}},
        {"finetuned_encoder": {"objective": "papers"}},
        {"graph": {"seed": "one"}},
        {"report": {"epochs": 2}},
    ],
)
def test_a_mistaken_config_is_refused_before_the_run(pipeline, config):
    pipeline.last_stage = "report"
    with pytest.raises(dg.DagsterInvalidConfigError):
        pipeline.run(**config)


def test_a_config_takes_effect_and_is_kept_unless_the_run_fails(pipeline):
    file = pipeline.home.dataset_file("shop")
    before = file.read_text()
    with pytest.raises(dg.Failure, match="epochs must be 0 or more"):
        pipeline.run(finetuned_encoder={"epochs": -1})
    with pytest.raises(dg.Failure, match="sku"):
        pipeline.run(raw_dump={"id_column": "sku"})
    assert file.read_text() == before

    result = pipeline.run(*list(STAGES)[:5], finetuned_encoder={"epochs": 2})
    assert pipeline.record("finetuned_encoder").metrics["chosen_epoch"] == 2
    assert load_dataset(file).finetune.epochs == 2
    (made,) = result.asset_materializations_for_node("finetuned_encoder")
    assert made.metadata["training"].value.startswith("![training](data:image/")


def test_a_new_partition_says_how_to_give_it_a_source(pipeline, tables):
    pipeline.home.dataset_file("shop").unlink()
    with pytest.raises(dg.Failure, match=r"shop has no source.*add_dataset"):
        pipeline.run()
    pipeline.run("raw_dump", "graph", raw_dump={"path": str(tables)})
    assert load_dataset(pipeline.home.dataset_file("shop")).source.path == str(tables)


def test_a_dataset_is_added_and_removed(pipeline, tables):
    settings = {"source": {"path": str(tables)}, "encoder": {"model": TINY_BERT}}
    assert "toys" in launch(pipeline, "add_dataset", "add", name="toys", **settings)
    assert load_dataset(pipeline.home.dataset_file("toys")).encoder.model == TINY_BERT
    for name, path, cause in (
        ("toys", tables, "exists"),
        ("../toys", tables, "cannot name a dataset"),
        ("lost", tables / "absent", "no such file"),
    ):
        with pytest.raises(dg.Failure, match=cause):
            launch(pipeline, "add_dataset", "add", name=name, source={"path": str(path)})

    pipeline.run("raw_dump", "graph")
    assert launch(pipeline, "remove_dataset", "remove", name="shop") == ["toys"]
    assert pipeline.home.dataset_names() == ["toys"] and (tables / "nodes.csv").exists()
    assert not pipeline.home.outputs("shop").root.exists()
    with pytest.raises(dg.Failure, match="cannot name a dataset"):
        launch(pipeline, "remove_dataset", "remove", name="..")


@pytest.mark.slow
def test_a_run_after_a_failure_is_whole_and_links_outlast_reuse(pipeline, monkeypatch):
    pipeline.last_stage = "report"
    pipeline.in_memory = False
    pipeline.run_until("baseline_homophily")
    with monkeypatch.context() as patch, pytest.raises(dg.Failure, match="unrelated"):
        patch.setattr("touchup_pipeline.sources.locate.locate_dump", failing)
        pipeline.run()
    with pipeline.instance() as instance:
        leak = dg.AssetCheckKey(dg.AssetKey("graph"), "no_held_out_edge_in_training")
        assert instance.get_latest_asset_check_evaluation_record(leak).evaluation.passed

    resumed = pipeline.run(*list(STAGES)[4:])
    run = pipeline.registry.get_run(pipeline.registry.get_model_version("shop", "1").run_id)
    assert {"source.path", "split.seed"} <= run.data.params.keys()
    assert "baseline_homophily/valid" in run.data.metrics
    with pipeline.instance() as instance:
        messages = [entry.user_message for entry in instance.all_logs(resumed.run_id)]
        assert any(message.startswith("100% done. Training loss") for message in messages)

    (report,) = pipeline.run().asset_materializations_for_node("report")
    assert report.metadata["reused"].value
    assert f"/runs/{run.info.run_id}/artifacts/report.html" in report.metadata["report"].url
    assert "/#/models/shop/versions/1" in report.metadata["model_version"].url


def failing(*arguments):
    raise OSError("unrelated")
