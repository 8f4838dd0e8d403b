import os
import re
import shutil
import signal
import sys
from itertools import takewhile

import dagster as dg
import pytest
from mlflow import MlflowClient

from tests.forks import ForkedRun
from tests.support import QUICK, REPOSITORY, free_port, serving

pytestmark = pytest.mark.slow


def test_the_documented_team_set_up(touchup, tables, postgres, bucket, tmp_path, monkeypatch):
    (settings,) = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/team.md").read_text(), re.S)
    (dagster_home := tmp_path / "dagster").mkdir()
    (dagster_home / "dagster.yaml").write_text(settings)
    url = f"http://127.0.0.1:{(port := free_port())}"
    monkeypatch.setenv("DAGSTER_POSTGRES_URL", postgres)
    team = {
        "DAGSTER_HOME": str(dagster_home),
        "MLFLOW_TRACKING_URI": url.replace("//", "//me:s3cret@"),
    }
    server = [sys.executable, "-m", "mlflow", "server", "--port", port, "--workers", 1]
    server += ["--backend-store-uri", f"sqlite:///{tmp_path}/runs.db"]
    server += ["--artifacts-destination", "s3://data/artifacts"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    with serving(server, f"{url}/health", **quiet) as mlflow:
        run = ForkedRun(touchup.folder, "run", tables, *QUICK, **team)
        lines = list(takewhile(lambda line: "refreshed_embeddings" not in line, run.stderr))
        assert lines[-1].startswith("✓"), "".join(lines)
        os.killpg(mlflow.pid, signal.SIGKILL)
        assert "does not answer" in run.communicate(timeout=200)[1] and run.returncode == 1
    with serving(server, f"{url}/health", **quiet):
        again = touchup("run", tables, **team)
        assert again.returncode == 0 and re.search(r"finetuned_encoder +reused", again.stderr)
        shutil.rmtree(touchup.home / "outputs")
        assert touchup.json("similar", "shop", "--text", "tiger", **team)["results"]
        assert list(bucket.glob("artifacts/*/*/artifacts/model/MLmodel"))
        client = MlflowClient(url)
        runs = client.search_runs([client.get_experiment_by_name("shop").experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED", "KILLED"]
    with dg.DagsterInstance.from_config(str(dagster_home)) as instance:
        assert "Postgres" in instance.info_str()
        assert [run.status.name for run in instance.get_runs()] == ["SUCCESS", "FAILURE"]
        assert "s3cret" not in again.stdout + str(
            [instance.all_logs(r.run_id) for r in instance.get_runs()]
        )
