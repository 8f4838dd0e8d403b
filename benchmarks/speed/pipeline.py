"""Whole runs from the command line on generated graphs: each stage's time and peak memory."""

import argparse
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import transformers

from benchmarks.graphs import TopicGraph
from benchmarks.ingest.products import generate
from touchup_pipeline.stages.catalog import STAGES

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
TOUCHUP = (sys.executable, "-m", "touchup_pipeline")
# With `last`, the stages after finetuning have work to do even if nothing was learned.
SHORT_BUDGET = ("finetune.epochs=0.02", "finetune.checkpoint=last", "benchmark.steps=20")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float
    """Resident, mapped files included."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.1f} GB"


def run(source: Path, home: Path, *settings: str) -> Cost:
    """A stage's cost is what passes between the line before it and its own."""
    options = [word for setting in settings for word in ("--set", setting)]
    process = psutil.Popen(
        [*TOUCHUP, "run", str(source), "--name", "generated", *options],
        env=os.environ | {"TOUCHUP_HOME": str(home), "COLUMNS": "200"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    samples = [0.0]

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while True:
                samples.append(process.memory_info().rss / 1e9)
                time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    first = last = time.perf_counter()
    seen = 0
    for line in process.stderr:
        if stage := next((word for word in line.split()[:2] if word in STAGES), None):
            now, peak = time.perf_counter(), max(samples[seen:])
            print(f"  {stage:22} {Cost(now - last, peak)}", flush=True)
            last, seen = now, len(samples) - 1
        else:
            print(line, end="", file=sys.stderr)
    if process.wait():
        raise SystemExit("the run failed")
    return Cost(time.perf_counter() - first, max(samples))


def tables(folder: Path, nodes: int) -> Path:
    vocabulary = transformers.AutoTokenizer.from_pretrained(TINY_BERT).get_vocab()
    words = sorted(word for word in vocabulary if word.isascii() and word.isalpha())
    return TopicGraph(nodes).write_tables(folder / f"tables-{nodes}", words, mean_words=12)


def products(folder: Path, options: argparse.Namespace) -> None:
    dump = options.keep or folder
    if not (dump / "products.zip").exists():
        dump.mkdir(exist_ok=True)
        generate(dump, 1.0)
    settings = (
        f"encoder.model={TINY_BERT}",
        "encoder.max_length=16",
        "recommendations.k=0",
        *SHORT_BUDGET,
    )
    print("whole run:", run(dump / "products.zip", folder / "home", *settings))


def tenfold(folder: Path, options: argparse.Namespace) -> None:
    costs = []
    for nodes in (options.nodes, 10 * options.nodes):
        costs.append(run(tables(folder, nodes), folder / f"{nodes}", f"encoder.model={TINY_BERT}"))
        print(f"{nodes:,} nodes: {costs[-1]}", flush=True)
    small, large = costs
    print(f"{large.seconds / small.seconds:.1f}x the time,", end=" ")
    print(f"{large.peak_gb / small.peak_gb:.1f}x the memory")


def main() -> None:
    cases = {case.__name__: case for case in (products, tenfold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--nodes", type=int, default=10_000, help="tenfold: the smaller graph's")
    parser.add_argument("--keep", type=Path, help="products: a folder to keep the dump in")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        cases[options.case](Path(folder), options)


if __name__ == "__main__":
    main()
