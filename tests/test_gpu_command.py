import os
import subprocess
import sys

import pytest

from tests.support import REPOSITORY

ABSENT = "dagster dagster_pipes mlflow polars matplotlib peft ruamel msgspec"


@pytest.mark.slow
def test_it_passes_at_toy_sizes_offline_and_without_the_pipelines_libraries(tmp_path):
    hiding = f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    environment = {"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", "--sizes", "toy"],
        cwd=REPOSITORY,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("cosine to fp32") >= 7 and "TFLOP/s" in result.stdout
