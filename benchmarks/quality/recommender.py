"""The served recommender, and its vectors alone, beside the simple baselines and NCN.

    python -m benchmarks.quality.recommender DATA

The pipeline runs through the command line, and finished runs are reused.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.quality.lab import MAX_LENGTH
from benchmarks.quality.ncn import ncn
from benchmarks.quality.tables import MINILM, TINY
from touchup_pipeline.encoders.settings import STATIC_MODEL
from touchup_pipeline.evaluation.protocol import TEST, held_out_ranking
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.catalog import Words
from touchup_pipeline.runtime.memory import tune_own_process

MODELS = {"static": STATIC_MODEL, "tiny": TINY, "mini": MINILM}
GRAPHS = ("amazon2018_magazines", "citeseer", "wikispeedia", "arxiv_2023")
SETTINGS = ("benchmark.models=[]", "benchmark.tasks=link,cold")


def run_pipeline(home: Path, source: Path, model: str) -> dict:
    """What `touchup run --json` prints."""
    if not (kept := home / f"{source.name}_{model}.json").exists():
        command = [sys.executable, "-m", "touchup_pipeline", "run", source, "--json"]
        command += ["--name", kept.stem, "--until", "gnn_benchmarks"]
        command += [f"--set={setting}" for setting in (f"encoder.model={MODELS[model]}", *SETTINGS)]
        if model != "static":
            command.append(f"--set=encoder.max_length={MAX_LENGTH}")
        environment = os.environ | {"TOUCHUP_HOME": str(home)}
        kept.write_bytes(subprocess.check_output(command, env=environment))
    return json.loads(kept.read_bytes())


def mrr(results: dict, task: str, model: str, features: str = "refreshed") -> dict:
    summary = pl.read_parquet(Path(results["benchmarks"]).with_name("summary.parquet"))
    return summary.filter(task=task, model=model, features=features, metric="mrr").row(
        0, named=True
    )


def margin(row: dict) -> str:
    return f"±{row['high'] - row['mean']:.3f}"


def race(results: dict) -> dict[str, float]:
    """NCN's scores, and each side's CPU seconds from the same vectors to ranked test links."""
    vectors = Path(results["embeddings"]["refreshed"])
    if not (kept := Path(results["benchmarks"]).with_name("ncn.json")).exists():
        graph, started = StoredGraph(Path(results["graph"]["nodes"]).parent), time.process_time()
        builder = RecommenderBuilder(graph, Words.of(graph))
        ranker = builder.fit(search := builder.search(vectors.parent))
        for cold in (False, True):
            test = held_out_ranking(graph, "test", TEST, cold)
            test.mrr(builder.scorer(search, ranker, "test", test))
        own_seconds = time.process_time() - started
        peer = ncn(graph, list(map(np.load, results["embeddings"].values())))
        kept.write_text(json.dumps(peer | {"own_seconds": own_seconds}))
    return json.loads(kept.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a folder for each graph")
    parser.add_argument("--out", type=Path, default=Path("build/recommender"))
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--without-ncn", nargs="*", default=["arxiv_2023"], metavar="GRAPH")
    options = parser.parse_args()
    tune_own_process()
    print(
        "| Encoder | Graph | Items | Cosine | Recommender | Best baseline | Finetuning adds | NCN |"
    )
    for model, name in product(options.models, options.graphs):
        results = run_pipeline(options.out.resolve(), options.data / name, model)
        peer = None if name in options.without_ncn else race(results)
        for task in ("link", "cold"):
            before, after = (
                mrr(results, task, "none", side) for side in ("pretrained", "refreshed")
            )
            served = mrr(results, task, "recommender")["mean"]
            lead, gain = (mrr(results, task, "recommender", row) for row in ("lead", "change"))
            cells = [model, name, task, f"{before['mean']:.3f} → {after['mean']:.3f}"]
            cells.append(f"{served:.3f}")
            cells.append(f"{served - lead['mean']:.3f} {margin(lead)} ({lead['baseline']})")
            cells.append(f"{gain['mean']:+.3f} {margin(gain)}")
            if peer:
                seconds = f"{peer['seconds']:.0f} s against {peer['own_seconds']:.0f}"
                cells.append(f"{peer[task]:.3f} in {seconds}")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
