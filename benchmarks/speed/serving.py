"""The table of recommendations, look-ups, the HTTP service and `refresh`, through their commands.

    python -m benchmarks.speed.serving DATA/wordnet table lookup http refresh
    python -m benchmarks.speed.serving 1000000 table lookup http

A folder of tables is embedded with MiniLM, which is not finetuned. A number stands for a generated
graph of that size, whose vectors are clustered by topic. What is built is kept in `--out`.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import faiss
import numpy as np
import polars as pl
import psutil

from benchmarks.quality.tables import MINILM
from benchmarks.speed.pipeline import TOUCHUP, tables
from benchmarks.speed.requests import measure_service
from benchmarks.speed.stand_ins import register_clustered, register_twin
from touchup_pipeline import load_recommender
from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.nearest import unit_length
from touchup_pipeline.storage.home import Home

NAME, K, SAMPLE = "catalog", 20, 1_024
SETTINGS = (
    f"encoder.model={MINILM}",
    "finetune.skip_above_homophily=-1",
    "benchmark.models=[]",
    "benchmark.tasks=link",
    "recommendations.k=0",
)


def touchup(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([*TOUCHUP, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def prepare(source: str, home: Home) -> None:
    if (done := home.root / "prepared").exists():
        return
    shutil.rmtree(own := home.root / "tables", ignore_errors=True)
    options = ["--name", NAME, *(f"--set={setting}" for setting in SETTINGS)]
    if source.isdigit():
        touchup("run", tables(own, int(source)), *options, "--until", "graph")
        register_clustered(home, NAME)
    else:
        touchup("run", shutil.copytree(source, own, copy_function=shutil.copyfile), *options)
    register_twin(home, NAME)
    done.touch()


def table(home: Home) -> None:
    """Memory is the proportional set size of all processes, so mapped files count once."""
    file, peak, started = home.root / "table.parquet", 0, time.perf_counter()
    process = psutil.Popen([*TOUCHUP, "recommend", NAME, file, "-k", str(K)])
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
            process.wait(2)
        except psutil.Error:
            continue
    seconds = time.perf_counter() - started
    print(f"recommend, whole process: {seconds:.1f} s, {peak / 1e9:.1f} GB", flush=True)

    index = load_recommender(f"models:/{NAME}@champion").index
    nodes = np.sort(np.random.default_rng(0).permutation(len(index.items))[:SAMPLE])
    retriever = index.recommender.retriever
    exact = replace(retriever, search=replace(retriever.search, approximate=None))
    expected = replace(index.recommender, retriever=exact).for_each(nodes, Selection(K))
    written = pl.read_parquet(file)["recommended_id"].to_arrow()
    shared = [
        len(
            {*written[K * node : K * node + K].to_pylist()}
            & {*index.items.ids.take(best).to_pylist()}
        )
        for node, (best, _) in zip(nodes.tolist(), expected, strict=True)
    ]
    print(f"  it has {np.mean(shared) / K:.1%} of the top {K} of the ranker with exact search")

    flat, vectors = faiss.IndexFlatIP(index.vectors.shape[1]), unit_length(index.vectors)
    flat.add(vectors)
    queries, started = vectors if len(vectors) < 200_000 else vectors[:4096], time.perf_counter()
    flat.search(queries, K + 1)
    peer = (time.perf_counter() - started) * len(vectors) / len(queries)
    print(f"faiss, exact, timed on {len(queries):,} queries: {peer:.1f} s, {peer / seconds:.2f}x")


def lookup(home: Home) -> None:
    ids = load_recommender(f"models:/{NAME}@champion").index.items.ids
    times = [
        touchup("similar", NAME, "--id", ids[row].as_py())
        for row in range(0, len(ids), len(ids) // 9)
    ]
    print(f"similar --id: median {median(times):.2f} s, slowest {max(times):.2f} s")
    first, later = (touchup("similar", NAME, "--text", "a paper kite") for _ in range(2))
    print(f"similar --text: {later:.1f} s, and {first:.1f} s the first time")


def http(home: Home) -> None:
    print(json.dumps(measure_service(NAME), indent=2))


def refresh(home: Home) -> None:
    (file,) = (home.root / "tables").glob("nodes.csv*")
    nodes = pl.read_csv(file, infer_schema=False)
    new = nodes.sample(100, seed=0).select(pl.all().str.reverse() + f" {len(nodes)}")
    file.unlink()
    pl.concat([nodes, new]).write_csv(file.with_name("nodes.csv"))
    print(f"refresh with 100 new items, whole process: {touchup('refresh', NAME):.1f} s")


def main() -> None:
    cases = {case.__name__: case for case in (table, lookup, http, refresh)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a folder of tables, or a number of nodes to generate")
    parser.add_argument("cases", nargs="*", metavar="|".join(cases))
    parser.add_argument("--out", type=Path, default=Path("build/serving"))
    options = parser.parse_args()
    home = Home((options.out / Path(options.source).name).resolve())
    os.environ["TOUCHUP_HOME"] = str(home.root)
    prepare(options.source, home)
    for case in options.cases:
        cases[case](home)


if __name__ == "__main__":
    main()
