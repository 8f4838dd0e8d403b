"""One rank, as torchrun starts it. Dagster Pipes brings its job, and takes the progress back."""

import io
import json
import os
import sys
from contextlib import redirect_stderr
from dataclasses import asdict, dataclass, replace
from datetime import timedelta

import torch
import torch.distributed as dist
from dagster_pipes import (
    PipesCliArgsParamsLoader,
    PipesContext,
    PipesDefaultContextLoader,
    open_dagster_pipes,
)
from pydantic import TypeAdapter
from safetensors import SafetensorError

from touchup_pipeline.errors import TouchupError, out_of_memory_message, require
from touchup_pipeline.runtime.device import ComputeSettings, Device
from touchup_pipeline.runtime.distributed.ranks import Ranks
from touchup_pipeline.runtime.distributed.rendezvous import Endpoint, RendezvousClient
from touchup_pipeline.runtime.memory import tune_own_process
from touchup_pipeline.stages.jobs import EmbedJob, TrainJob
from touchup_pipeline.storage.outputs import Record

COLLECTIVE_TIMEOUT = timedelta(minutes=20)
"""For a rank that hangs but still sends heartbeats. It allows for a large snapshot."""


@dataclass(frozen=True)
class WorkerConfig:
    job: TrainJob | EmbedJob
    compute: ComputeSettings
    endpoint: Endpoint
    on_terminal: bool
    threads: int | None
    """Threads for each rank. The default is its share of the cores; torchrun's would be one."""


class TerminalRelay(io.TextIOBase):
    """Forwards rank 0's progress bars to the user's terminal."""

    def __init__(self, pipes: PipesContext) -> None:
        self.pipes = pipes

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self.pipes.report_custom_message({"text": text})
        return len(text)


def main() -> None:
    tune_own_process()
    parameters = PipesCliArgsParamsLoader()
    with PipesDefaultContextLoader().load_context(parameters.load_context_params()) as context:
        config = TypeAdapter(WorkerConfig).validate_python(context["extras"])
    ranks = Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    client = RendezvousClient(config.endpoint, ranks.rank)
    ranks = replace(ranks, store=client.group_store)
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(config.threads or max(1, cores // config.compute.processes))
    try:
        device = _local_device(config.compute)
        on_gpu = device.target.type == "cuda"
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=client.group_store,
            rank=ranks.rank,
            world_size=ranks.world_size,
            timeout=COLLECTIVE_TIMEOUT,
            device_id=device.target if on_gpu else None,
        )
        if ranks.is_rank_zero:
            with open_dagster_pipes(params_loader=parameters) as pipes:
                record = _run_rank_zero(config, device, ranks, pipes)
            # A network file system may show the last line of Pipes' file too late.
            client.set_result(json.dumps(asdict(record)))
        else:
            config.job.run(device, ranks, lambda *point: None)
    except (TouchupError, OSError, SafetensorError, torch.OutOfMemoryError) as error:
        client.report_error(out_of_memory_message(error) or str(error))
        raise
    dist.barrier()
    dist.destroy_process_group()


def _run_rank_zero(
    config: WorkerConfig, device: Device, ranks: Ranks, pipes: PipesContext
) -> Record:
    with redirect_stderr(TerminalRelay(pipes) if config.on_terminal else sys.stderr):
        return config.job.run(
            device, ranks, lambda *point: pipes.report_custom_message({"point": point})
        )


def _local_device(compute: ComputeSettings) -> Device:
    device = compute.resolve()
    if device.target.type != "cuda":
        return device
    require(
        compute.processes <= torch.cuda.device_count(),
        f"compute.processes is {compute.processes}, but a host has only "
        f"{torch.cuda.device_count()} of the GPUs that they need.",
    )
    index = device.target.index or int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(index)
    return replace(compute, device=f"cuda:{index}").resolve()


if __name__ == "__main__":
    main()
