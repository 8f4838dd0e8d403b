"""`touchup ui`: Dagster with its daemon, and MLflow, on loopback."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from touchup_pipeline.cli.display import console, stdout
from touchup_pipeline.cli.instance import open_instance
from touchup_pipeline.errors import RegistryError, TouchupError
from touchup_pipeline.registry.links import runs_url
from touchup_pipeline.registry.store import experiment_id, open_store, plain_errors
from touchup_pipeline.resources.storage import HOW_TO_ADD
from touchup_pipeline.storage.atomic import write_whole
from touchup_pipeline.storage.home import Home

HOST = "127.0.0.1"
SHUTDOWN_TIMEOUT_S = 10
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    arguments: list[str]
    health_path: str

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def log_file(self, home: Home) -> Path:
        return home.root / "logs" / f"{self.name.lower()}.log"


def serve(dagster_port: int, mlflow_port: int) -> None:
    home = Home.from_environment()
    dagster = ["dagster", "dev", "--module-name", "touchup_pipeline.definitions"]
    servers = [Server("Dagster", dagster_port, dagster, "/server_info")]
    if not home.tracks_on_server:
        mlflow = ["mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
        mlflow += ["--default-artifact-root", (home.mlflow / "artifacts").as_uri()]
        servers.append(Server("MLflow", mlflow_port, mlflow, "/health"))
    for server in servers:
        _check_free(server)
    if not home.tracks_on_server:
        open_store(home)
        write_whole(home.mlflow_address_file, servers[-1].url)
    open_instance(home).dispose()
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.default_int_handler)

    console.print("Starting…", style="dim")
    with suppress(KeyboardInterrupt), ExitStack() as running:
        processes = [running.enter_context(_started(server, home)) for server in servers]
        starting, shown = servers, None
        while all(process.poll() is None for process in processes):
            starting = [server for server in starting if not _is_healthy(server)]
            if not starting and shown != (names := home.dataset_names()):
                _show_addresses(home, servers[0].url, shown := names)
            time.sleep(0.5)
        ended = next(s for s, p in zip(servers, processes, strict=True) if p.poll() is not None)
        raise TouchupError(f"{ended.name} stopped. Its log is {ended.log_file(home)}")


def _show_addresses(home: Home, dagster_url: str, names: list[str]) -> None:
    """MLflow's address is that of these datasets' runs."""
    experiments = []
    with suppress(RegistryError), plain_errors():  # a server of the user's own may be down
        client = open_store(home)
        experiments = [experiment_id(client, name, home) for name in names]
    stdout.print(f"Dagster  {dagster_url}", soft_wrap=True)
    stdout.print(f"MLflow   {runs_url(home, experiments)}", soft_wrap=True)
    hint = [] if names else [f"There is no dataset yet. {HOW_TO_ADD}"]
    for note in (*hint, *home.unread_dataset_files(), "Ctrl-C stops the servers."):
        console.print(note, style="dim")


@contextmanager
def _started(server: Server, home: Home) -> Iterator[subprocess.Popen[bytes]]:
    environment = os.environ | {
        "TOUCHUP_HOME": str(home.root),
        "DAGSTER_HOME": str(home.dagster),
        "MLFLOW_BACKEND_STORE_URI": home.tracking_uri,  # a password stays off the command line
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # idle workers for features unused here
    }
    server.log_file(home).parent.mkdir(exist_ok=True)
    with server.log_file(home).open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *server.arguments, "--host", HOST, "--port", str(server.port)],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        for stop in STOP_SIGNALS:  # a second Ctrl-C must not leave a server behind
            signal.signal(stop, signal.SIG_IGN)
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM to the server's process group, and then kill whatever is left."""
    processes = []
    with suppress(psutil.NoSuchProcess):
        processes = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    for lingering in psutil.wait_procs(processes, SHUTDOWN_TIMEOUT_S)[1]:
        with suppress(psutil.NoSuchProcess):
            lingering.kill()
    psutil.wait_procs(processes, SHUTDOWN_TIMEOUT_S)  # a killed process takes a moment to end


def _check_free(server: Server) -> None:
    try:
        socket.create_server((HOST, server.port)).close()
    except OSError as error:
        option = f"--{server.name.lower()}-port"
        raise TouchupError(f"Port {server.port} is taken. Choose another with {option}.") from error


def _is_healthy(server: Server) -> bool:
    async def ask() -> bool:
        url, timeout = server.url + server.health_path, aiohttp.ClientTimeout(total=5)
        async with aiohttp.request("GET", url, timeout=timeout) as reply:
            return reply.ok

    try:
        return asyncio.run(ask())
    except aiohttp.ClientError, TimeoutError:
        return False
