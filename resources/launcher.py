"""Run a job on several ranks through torchrun, and follow it through Dagster Pipes."""

import gc
import itertools
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

import dagster as dg
import torch
from pydantic import TypeAdapter

from touchup_pipeline.errors import LaunchError
from touchup_pipeline.finetuning.loop import OnPoint
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.runtime.distributed import torchrun
from touchup_pipeline.runtime.distributed.rendezvous import RendezvousServer
from touchup_pipeline.stages import worker
from touchup_pipeline.stages.jobs import Job, pinned
from touchup_pipeline.storage.outputs import RESUME, Record

LOG_FILE = "ranks.log"
POLL_INTERVAL_S = 0.1
NOTICE_DELAY_S = 30


def launch(
    context: dg.AssetExecutionContext, job: Job, compute: ComputeSettings, on_point: OnPoint
) -> Record:
    """The log and Pipes' files are kept in the job's own folder, which every host sees."""
    log = job.folder / RESUME / LOG_FILE
    gc.collect()
    torch.cuda.empty_cache()  # a rank may get the card that this process has used
    threads = int(os.environ.get("OMP_NUM_THREADS") or 0) or None
    address = torchrun.rendezvous_address(compute)
    with RendezvousServer(address, compute.hosts * compute.processes) as server:
        config = worker.WorkerConfig(
            pinned(job), compute, server.endpoint, sys.stderr.isatty(), threads
        )
        with _pipes(context, config, log.parent) as session:
            messages = MessageReader(session, on_point)
            arguments = itertools.chain(*session.get_bootstrap_cli_arguments().items())
            command = torchrun.command(compute, server.endpoint, worker.__name__, arguments)
            with torchrun.running(command, log) as agents:
                _monitor(agents, server, messages, log)
        messages.read()
        if result := server.result:
            return TypeAdapter(Record).validate_json(result)
        # If the ranks never started, the launcher's last line says why.
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2].strip("= ")
        cause = f" ({last_line})" if server.missing_ranks and last_line else ""
        raise LaunchError(
            f"The ranks ended with status {agents.returncode} before the job did{cause}. "
            f"Their output is in {log}. Run again to resume."
        )


class MessageReader:
    """Handles each message from rank 0 once."""

    def __init__(self, session: dg.PipesSession, on_point: OnPoint) -> None:
        self.session, self.on_point = session, on_point
        self._read = 0

    def read(self) -> None:
        for message in self.session.get_custom_messages()[self._read :]:
            self._read += 1
            if "point" in message:
                self.on_point(*message["point"])
            else:
                print(message["text"], end="", file=sys.stderr, flush=True)


@contextmanager
def _pipes(
    context: dg.AssetExecutionContext, config: worker.WorkerConfig, folder: Path
) -> Iterator[dg.PipesSession]:
    with (
        warnings.catch_warnings(action="ignore", category=dg.PreviewWarning),  # Pipes' own
        dg.open_pipes_session(
            context,
            dg.PipesFileContextInjector(str(folder / "config.json")),
            dg.PipesFileMessageReader(str(folder / "messages.jsonl")),
            TypeAdapter(worker.WorkerConfig).dump_python(config, mode="json"),
        ) as session,
    ):
        yield session


def _monitor(
    agents: Popen[bytes], server: RendezvousServer, messages: MessageReader, log: Path
) -> None:
    for poll in itertools.count():
        has_ended = agents.poll() is not None
        messages.read()
        server.check()
        if has_ended:
            return
        if poll == round(NOTICE_DELAY_S / POLL_INTERVAL_S) and server.missing_ranks:
            messages.session.context.log.warning(
                f"Waiting for {server.missing_ranks} of the ranks to start; see {log}."
            )
        time.sleep(POLL_INTERVAL_S)
