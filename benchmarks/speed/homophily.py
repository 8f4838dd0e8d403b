"""Feature homophily of mapped embeddings, beside gathering both ends of each edge."""

import argparse
import math
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch

from benchmarks.timing import timed
from touchup_pipeline import feature_homophily
from touchup_pipeline.graph.stored import write_vectors

NODES, EDGES, WIDTH = 2_449_029, 61_859_140, 768
CHUNKS = (64, 128, 256, 512, 1_024, 4_096, 50_000)
GROUPS = 64


def gathering(x: torch.Tensor, edges: torch.Tensor, chunk: int) -> float:
    """The mean comes from the degrees, so each edge is gathered only once."""
    mean = torch.bincount(edges.ravel(), minlength=len(x)).float() @ x / edges.numel()
    sums = torch.zeros(3, dtype=torch.float64)
    for part in edges.split(chunk, dim=1):
        a, b = (x.index_select(0, side).sub_(mean).ravel() for side in part)
        sums += torch.stack([a @ b, a @ a, b @ b])
    return sums[0].item() / math.sqrt(sums[1] * sums[2])


def generate(file: Path, nodes: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Ends in no order, some far more popular than others; half the edges are within a group."""
    rng = np.random.default_rng(0)
    centres = 0.5 + rng.standard_normal((GROUPS, WIDTH), np.float32)
    blocks = (np.arange(at, min(at + 16_384, nodes)) for at in range(0, nodes, 16_384))
    noisy = (centres[b % GROUPS] + rng.random((len(b), WIDTH), np.float32) for b in blocks)
    write_vectors(noisy, nodes, file)
    edges = np.empty((2, count), np.int64)
    for row, power in zip(edges, (1, 2), strict=True):
        row[:] = rng.random(count) ** power * (nodes - GROUPS)
    edges[1, ::2] += (edges[0, ::2] - edges[1, ::2]) % GROUPS
    return np.load(file, mmap_mode="c"), edges


def with_memory(work: Callable[[], float]) -> tuple[float, float, float]:
    """Also the process's peak in GB, but for mapped files: its libraries and the edges count."""
    process, samples, done = psutil.Process(), [], threading.Event()

    def watch() -> None:
        while not done.is_set():
            memory = process.memory_info()
            samples.append(memory.rss - memory.shared)
            time.sleep(0.02)

    threading.Thread(target=watch).start()
    seconds, score = timed(work)
    done.set()
    return seconds, score, max(samples) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of ogbn-products' size")
    scale = parser.parse_args().scale
    with TemporaryDirectory() as folder:
        x, edges = generate(Path(folder) / "x.npy", int(NODES * scale), int(EDGES * scale))
        table, links = torch.from_numpy(x), torch.from_numpy(edges)
        table.sum()  # neither side reads the disk
        ours, score, peak = with_memory(partial(feature_homophily, x, edges))
        print(f"touchup: {score:.6f} in {ours:.1f} s, {peak:.2f} GB", flush=True)
        chunk = min(CHUNKS, key=lambda c: timed(partial(gathering, table, links[:, : 2**20], c))[0])
        theirs, score = timed(partial(gathering, table, links, chunk))
    print(f"gathering by {chunk}: {score:.6f} in {theirs:.1f} s: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
