"""Run CPU batches in worker threads, each with its own share of the cores.

Cores that share one small batch spend much of their time waiting for each other.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

MAX_WORKERS = 4  # more would wait for the GIL


def parallel_map[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    threads = torch.get_num_threads()
    workers = min(threads, MAX_WORKERS)
    if not 1 < workers <= len(items):
        return map(work, items)
    return _pool(workers, threads, os.getpid()).map(work, items)


@cache
def _pool(workers: int, threads: int, process_id: int) -> ThreadPoolExecutor:
    """The process id is part of the cache key, since a forked process inherits no threads."""
    barrier = threading.Barrier(workers)

    def init_worker(worker: int) -> None:
        torch.get_num_threads()  # torch's first call in a thread would undo the next line
        torch.set_num_threads((threads + worker) // workers)
        barrier.wait()

    pool = ThreadPoolExecutor(workers, "touchup-worker")
    list(pool.map(init_worker, range(workers)))
    torch.set_num_threads(threads)  # the last call also sets what later threads start with
    return pool
