"""The choice of device and precision, for GPUs that are simulated."""

from unittest.mock import Mock

import dagster as dg
import pytest
import torch

from touchup_pipeline.errors import SettingsError
from touchup_pipeline.runtime.device import ComputeSettings


def simulate(monkeypatch, capability, built="sm_75 sm_80 sm_100 compute_120"):
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": capability,
        "get_device_name": "Tesla",
        "get_arch_list": built.split(),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))


@pytest.mark.parametrize(("capability", "half"), [((7, 5), "fp16"), ((8, 9), "bf16")])
def test_a_gpu_gets_the_half_precision_that_it_has(capability, half, monkeypatch):
    simulate(monkeypatch, capability)
    assert str(ComputeSettings().resolve()) == f"cuda ({half})"
    assert str(ComputeSettings(precision="fp32").resolve()) == "cuda (fp32)"


def test_a_gpu_without_kernels_is_told_which_wheel_it_needs(monkeypatch):
    simulate(monkeypatch, (7, 0))
    with pytest.raises(SettingsError, match=r"no kernels for the Tesla.*cu126"):
        ComputeSettings().resolve()
    simulate(monkeypatch, (7, 0), built="sm_50 sm_70 sm_90")
    assert ComputeSettings().resolve().half == "fp16"


def test_mps_runs_the_encoder_in_fp32_and_leaves_gnns_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(SettingsError, match="no Apple GPU"):
        ComputeSettings("mps").resolve()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    device = ComputeSettings("mps").resolve()
    assert (str(device), device.graph_target.type) == ("mps (fp32)", "cpu")


def test_running_out_of_memory_in_any_stage_is_one_message(pipeline, monkeypatch):
    monkeypatch.setattr(
        "touchup_pipeline.stages.ingest.write_graph", Mock(side_effect=torch.OutOfMemoryError)
    )
    with pytest.raises(dg.Failure, match="The GPU ran out of memory"):
        pipeline.run("raw_dump", "graph")
