import errno
import re
import shlex

import dagster as dg
import pytest

from touchup_pipeline.cli.app import app
from touchup_pipeline.cli.run import run_source
from touchup_pipeline.config import load_dataset
from touchup_pipeline.errors import TouchupError
from touchup_pipeline.stages.watch import changed_state


def run(source, *changes, name=None):
    run_source(str(source), name, "graph", list(changes), accept_smaller=False, as_json=True)


def test_a_setting_that_fails_the_run_is_not_kept(pipeline, tables):
    file = pipeline.home.dataset_file("shop")
    file.write_text(before := f"# Ours\n{file.read_text()}")
    for name in ("shop", "new"):
        with pytest.raises(TouchupError, match="no node has any image") as caught:
            run(tables, "encoder.modality=both", name=name)
        assert "not kept" in caught.value.__notes__[0]
        assert not changed_state(pipeline.home, name)
        run(name)
    assert file.read_text() == before


def test_an_offered_command_repeats_the_name_and_the_other_settings(pipeline, tables):
    with pytest.raises(TouchupError) as caught:
        run(tables, "split.seed=5", "encoder.prompt=query: ", "source.id_column=idd", name="new")
    (command,) = re.findall("`touchup (.*?)`", str(caught.value))
    app([*shlex.split(command), "--until", "graph"], standalone_mode=False)
    dataset = load_dataset(pipeline.home.dataset_file("new"))
    assert dataset.source.id_column == "id"
    assert (dataset.split.seed, dataset.encoder.prompt) == (5, "query: ")


def test_a_setting_is_kept_through_an_outage(pipeline, tables, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("touchup_pipeline.graph.build.write_edges", full)
    with pytest.raises(TouchupError, match="No space"):
        run(tables, "split.seed=5")
    assert load_dataset(pipeline.home.dataset_file("shop")).split.seed == 5


def test_advice_on_validation_edges_fits_whose_split_it_is(pipeline, tables):
    with pytest.raises(dg.Failure, match=r"Raise split\.valid"):
        pipeline.set("finetune.checkpoint=best", "split.valid=0").run()
    (tables / "edges.csv").write_text("src,dst,split\nn0,n8,train\nn1,n9,test\n")
    with pytest.raises(dg.Failure, match=r"split\.valid does not apply"):
        pipeline.run()
