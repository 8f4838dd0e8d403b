"""Time a function in a fresh process, and read that process's peak memory."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from touchup_pipeline.graph.build import write_graph
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.readers import read_source
from touchup_pipeline.sources.settings import SourceSettings

Ingest = Callable[[Path, Path], object]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_gb: float
    result: object


def touchup(dump: Path, folder: Path) -> dict[str, int]:
    source = SourceSettings(path=str(dump))
    return write_graph(read_source(locate_dump(source, folder), source)[0], SplitSettings(), folder)


def measure(ingest: Ingest, dump: Path, folder: Path) -> Measurement:
    """Imports are left out of the time."""
    folder.mkdir(exist_ok=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, ingest, dump, folder).result()


def _run(ingest: Ingest, dump: Path, folder: Path) -> Measurement:
    start, cpu_start = time.perf_counter(), time.process_time()
    result = ingest(dump, folder)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    # Unlike getrusage, this does not inherit the parent's peak. Linux only.
    (peak_kb,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return Measurement(seconds, cpu_seconds, int(peak_kb) * 1024 / 1e9, result)
