"""What torchrun lacks, and the rendezvous module adds. If one of these fails, ours can go."""

import errno
import ipaddress
import os

import psutil
import pytest
from torch.distributed import TCPStore
from torch.distributed.elastic.multiprocessing.errors import ErrorHandler

from tests.support import until
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.runtime.distributed import torchrun
from touchup_pipeline.runtime.distributed.rendezvous import RendezvousServer

# Freezes, without a heartbeat.
RANK = "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)"


def listening_address(port):
    sockets = psutil.Process().net_connections()
    (found,) = (s for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr.port == port)
    return ipaddress.ip_address(found.laddr.ip)


def test_torchs_store_listens_on_every_interface_and_ours_on_loopback():
    theirs = TCPStore("127.0.0.1", 0, is_master=True)
    assert listening_address(theirs.port).is_unspecified
    with RendezvousServer("127.0.0.1", 1) as ours:
        assert listening_address(ours.endpoint.port).is_loopback


def test_an_error_file_cannot_report_a_full_disk(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_ERROR_FILE", "/dev/full")
    with pytest.raises(OSError) as failure:
        ErrorHandler().record_exception(ValueError("the cause"))
    assert failure.value.errno == errno.ENOSPC


@pytest.mark.slow
def test_an_agent_ignores_a_frozen_rank_and_leaves_it_behind_when_killed(tmp_path, monkeypatch):
    (tmp_path / "frozen_rank.py").write_text(RANK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with RendezvousServer("127.0.0.1", 1) as server:
        command = torchrun.command(ComputeSettings(), server.endpoint, "frozen_rank", [])
        with torchrun.running(command, tmp_path / "log") as agent:
            children = psutil.Process(agent.pid).children
            (rank,) = until(lambda: [c for c in children() if c.status() == psutil.STATUS_STOPPED])
            try:
                assert not psutil.wait_procs([psutil.Process(agent.pid)], timeout=1)[0]
                agent.kill()
                agent.wait()
                assert rank.status() == psutil.STATUS_STOPPED
            finally:
                rank.kill()
