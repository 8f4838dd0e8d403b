"""Time several implementations in interleaved rounds, so that all see the same load."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import torch


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds taken, including queued GPU work, and the result."""
    started = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def interleaved(
    sides: Mapping[str, Callable[[], Any]], rounds: int
) -> dict[str, tuple[float, Any]]:
    """Each side's median seconds, and its last result."""
    runs = [{name: timed(work) for name, work in sides.items()} for _ in range(rounds)]
    return {name: (median(run[name][0] for run in runs), runs[-1][name][1]) for name in sides}


def min_cosine(ours: Any, theirs: Any) -> float:
    pair = (torch.as_tensor(side).detach().cpu().float() for side in (ours, theirs))
    return torch.cosine_similarity(*pair).min().item()
