"""Real torchrun agents and ranks on this machine's processor, joined over loopback."""

import os
import shlex
import socket
import sys

import dagster as dg
import numpy as np
import psutil
import pytest

from tests.pipeline import Pipeline
from tests.support import SMALL_BERT, until
from touchup_pipeline.errors import LaunchError, SettingsError
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.runtime.distributed import rendezvous
from touchup_pipeline.stages.catalog import STAGES

UP_TO_EMBEDDINGS = list(STAGES)[:6]
# Stands for srun: starts the command twice, and waits for both whatever happens.
TWO_HOSTS = shlex.join(["sh", "-c", '"$@" & "$@"; s=$?; wait $! && exit $s', "sh"])

# Each rank takes small shards and a snapshot whenever it can. Rank 1 may be killed, once.
SITECUSTOMIZE = """
import os, pathlib, signal
if "RANK" in os.environ:
    from touchup_pipeline.encoders.text import TextEncoder
    from touchup_pipeline.finetuning import snapshot, trainer
    TextEncoder.items_per_shard = 7
    snapshot.MIN_INTERVAL_S, snapshot.MAX_SHARE_OF_TIME = 0, float("inf")
    here, train_step = pathlib.Path(__file__).parent, trainer.Trainer.train_step

    def noted(self, step):
        if os.environ["RANK"] == "1":
            with (here / "steps").open("a") as file:
                print(step, file=file)
            if step == 6 and (here / "kill").exists():
                (here / "kill").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return train_step(self, step)

    trainer.Trainer.train_step = noted
"""
SETTINGS = (
    f"encoder.model={SMALL_BERT}",
    "compute.device=cpu",
    "compute.precision=fp32",
    "finetune.epochs=2",
    "finetune.batch_size=47",
)


@pytest.fixture
def site(tmp_path, monkeypatch):
    (folder := tmp_path / "site").mkdir()
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return folder


@pytest.fixture
def alone(tmp_path, tables):
    single = Pipeline(tmp_path / "alone", tables).set(*SETTINGS)
    single.run(*UP_TO_EMBEDDINGS)
    return single


def assert_alike(several, alone):
    np.testing.assert_allclose(
        several.vectors("pretrained"), alone.vectors("pretrained"), atol=1e-5
    )
    assert np.abs(alone.vectors("refreshed") - alone.vectors("pretrained")).max() > 0.5
    np.testing.assert_allclose(several.vectors("refreshed"), alone.vectors("refreshed"), atol=5e-3)
    ours, theirs = (side.record("finetuned_encoder").curves for side in (several, alone))
    np.testing.assert_allclose(ours["loss"], theirs["loss"], rtol=1e-3)
    np.testing.assert_allclose(ours["valid_mrr"], theirs["valid_mrr"], atol=5e-3)


@pytest.mark.slow
def test_two_ranks_match_one_process_though_one_of_them_is_killed(pipeline, alone, site):
    two_hosts = ("compute.hosts=2", f"compute.launcher={TWO_HOSTS}", "compute.address=127.0.0.1")
    pipeline.set(*SETTINGS, *two_hosts).run(*UP_TO_EMBEDDINGS[:4])
    (site / "kill").touch()
    with pytest.raises(dg.Failure, match=r"ended with status 1 .*ranks\.log"):
        pipeline.run("finetuned_encoder")
    assert not [
        child for child in psutil.Process().children(True) if "torch" in str(child.cmdline())
    ]

    (made,) = pipeline.run("finetuned_encoder").asset_materializations_for_node("finetuned_encoder")
    assert (site / "steps").read_text().split() == list(map(str, [*range(7), *range(6, 11)]))
    run_id = made.metadata["mlflow_run_id"].value
    logged = pipeline.registry.get_metric_history(run_id, "finetuned_encoder/loss")
    assert len(logged) == len(pipeline.record("finetuned_encoder").curves["loss"]) == 11

    pipeline.set("compute.hosts=null", "compute.launcher=null", "compute.processes=2")
    pipeline.run("refreshed_embeddings")
    for stage in ("pretrained_embeddings", "finetuned_encoder", "refreshed_embeddings"):
        assert pipeline.record(stage).device == "2 × cpu (fp32)"
    assert_alike(pipeline, alone)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["launcher=no-such-srun -N2"], r"compute\.launcher: no-such-srun"),
        (["launcher=sh -c 'echo no such partition; exit 3'"], r"status 3 .*no such partition"),
        (["launcher=true", "hosts=2"], r"loopback address\. Set compute\.address"),
    ],
)
def test_a_launch_that_cannot_work_says_why(pipeline, settings, message, monkeypatch):
    monkeypatch.setattr(socket, "getfqdn", lambda: "localhost")
    # The GPUs are on the launcher's hosts, so that this machine has none is no error.
    pipeline.set("compute.device=cuda", *(f"compute.{setting}" for setting in settings))
    with pytest.raises(dg.Failure, match=message):
        pipeline.run(*UP_TO_EMBEDDINGS[:3])


CLIENT = """
import sys, time
from touchup_pipeline.runtime.distributed.rendezvous import RendezvousClient, Endpoint
client = RendezvousClient(Endpoint("127.0.0.1", int(sys.argv[1])), 0)
if sys.argv[2]:
    client.report_error(sys.argv[2])
time.sleep(600)
"""


def complaint(server):
    try:
        server.check()
    except LaunchError as error:
        return str(error)
    return None


@pytest.mark.slow
@pytest.mark.parametrize("error", ["", "No space left"])
def test_a_ranks_silence_or_error_reaches_the_server_and_the_rank_exits_with_it(error, monkeypatch):
    with rendezvous.RendezvousServer("127.0.0.1", 1) as server:
        client = psutil.Popen([sys.executable, "-c", CLIENT, str(server.endpoint.port), error])
        try:
            if not error:
                until(lambda: complaint(server) or not server.missing_ranks)
                client.suspend()
                monkeypatch.setattr(rendezvous, "HEARTBEAT_TIMEOUT_S", 1)
            assert (error or "Rank 0 has stopped answering") in until(lambda: complaint(server))
        finally:
            client.resume()
    assert client.wait(60) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hosts": 2}, "need a launcher"),
        ({"processes": 0}, "1 or more"),
        ({"processes": 2, "device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        ComputeSettings(**settings)
