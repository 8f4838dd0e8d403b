import pytest

from tests.installs import install
from tests.support import STATIC, Touchup
from touchup_pipeline.stages.catalog import STAGES

pytestmark = pytest.mark.slow


def test_a_git_url_installs_what_a_wheel_does(checkout, installed, tmp_path):
    assert install(f"git+{checkout.as_uri()}", tmp_path) == installed.files
    assert (tmp_path / "bin/touchup").is_file()


def test_an_install_runs_the_demo_elsewhere_and_prints_no_noise(installed, tmp_path):
    result = Touchup(tmp_path, installed.command)(
        "demo", "--set", "benchmark.steps=10", COLUMNS="500"
    )
    assert result.returncode == 0, result.stderr
    about, *lines = [line for line in result.stderr.splitlines() if not line.startswith("  ")]
    assert about.startswith("The demo's graph") and [line.split()[1] for line in lines] == [*STAGES]
    assert STATIC in (tmp_path / ".touchup/datasets/demo.yaml").read_text()
    assert "Link MRR, GraphSAGE" in result.stdout
    assert list(tmp_path.glob(".touchup/outputs/demo/report/*/report.html"))
    assert [path.name for path in tmp_path.iterdir()] == [".touchup"]
