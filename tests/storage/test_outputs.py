import json

import pytest

from touchup_pipeline.errors import TouchupError
from touchup_pipeline.storage.outputs import Outputs, Record


@pytest.fixture
def builds():
    return []


@pytest.fixture
def obtain(tmp_path, builds):
    def build(folder):
        builds.append(folder)
        (folder / "result").write_text("whole")
        return Record(metrics={"builds": len(builds)})

    outputs = Outputs(tmp_path)
    return lambda key, build=build: outputs.find("graph", key) or outputs.build("graph", key, build)


def test_each_fingerprint_is_built_once(obtain, builds):
    found = list(map(obtain, "aaaa"))
    assert [record.metrics for _, record in found] == [{"builds": 1}] * 4
    assert obtain("b")[1].metrics == {"builds": 2}
    assert obtain("a")[1].metrics == {"builds": 1}


def test_an_interrupted_build_leaves_nothing(obtain, tmp_path):
    def interrupted(folder):
        (folder / "result").write_text("ha")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        obtain("a", interrupted)
    assert not list(tmp_path.rglob("result"))


def test_only_the_resume_folder_outlives_a_failed_attempt(obtain):
    def attempt(folder):
        if not (folder / "resume/shard").exists():
            (folder / "resume/shard").touch()
            (folder / "half").touch()
            raise OSError
        return Record()

    with pytest.raises(OSError):
        obtain("a", attempt)
    assert [path.name for path in obtain("a", attempt)[0].iterdir()] == ["stage.json"]


def test_a_damaged_output_is_built_again(obtain):
    (obtain("a")[0] / "result").write_text("cut")
    assert (obtain("a")[0] / "result").read_text() == "whole"


def test_a_later_format_is_refused_and_kept(obtain):
    record = obtain("a")[0] / "stage.json"
    record.write_text(json.dumps({"format": 99}))
    with pytest.raises(TouchupError, match="later release"):
        obtain("a")
    assert record.exists()


def test_a_record_of_format_1_is_read(obtain):
    stored = {"figures": {"nodes": 3}, "facts": {"kind": "tables"}, "summary": "3 nodes"}
    (obtain("a")[0] / "stage.json").write_text(
        json.dumps({"format": 1, "record": stored, "sizes": {}})
    )
    assert obtain("a")[1] == Record({"nodes": 3}, {"kind": "tables"}, summary="3 nodes")
