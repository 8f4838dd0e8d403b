"""Start and stop a job's torchrun agents."""

import ipaddress
import os
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from touchup_pipeline.errors import LaunchError
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.runtime.distributed.rendezvous import Endpoint
from touchup_pipeline.runtime.quiet import QUIET_LIBRARIES

SHUTDOWN_TIMEOUT_S = 5


def rendezvous_address(compute: ComputeSettings) -> str:
    if compute.address or not compute.launcher:
        return compute.address or "127.0.0.1"
    name = socket.getfqdn()
    if compute.hosts > 1 and _is_loopback(name):
        raise LaunchError(
            f"This machine's name, {name}, stands for its loopback address. Set compute.address "
            "to one that the other hosts reach."
        )
    return name


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(socket.gethostbyname(address)).is_loopback


def command(
    compute: ComputeSettings, endpoint: Endpoint, module: str, arguments: Iterable[str]
) -> list[str]:
    """Every host runs this command. It sets its own environment, which a launcher may drop."""
    environment = QUIET_LIBRARIES | {
        "PYTHONSAFEPATH": "1",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # it would listen on every interface
    }
    options = {
        "nnodes": compute.hosts,
        "nproc-per-node": compute.processes,
        "rdzv-backend": "c10d",
        "rdzv-endpoint": f"{endpoint.address}:{endpoint.port}",
        "rdzv-conf": "is_host=false",
    }
    if _is_loopback(endpoint.address):
        options["local-addr"] = endpoint.address
        environment |= dict.fromkeys(
            ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), socket.if_indextoname(1)
        )
    return [
        *shlex.split(compute.launcher or ""),
        "env",
        *(f"{name}={value}" for name, value in environment.items()),
        *(sys.executable, "-m", "torch.distributed.run"),
        *(f"--{name}={value}" for name, value in options.items()),
        *("--module", module, *arguments),
    ]


@contextmanager
def running(argv: Sequence[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise LaunchError(f"compute.launcher: {argv[0]}: {error.strerror}.") from None
    try:
        yield process
    finally:
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            if process.poll() is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, stop_signal)
                    process.wait(SHUTDOWN_TIMEOUT_S)
