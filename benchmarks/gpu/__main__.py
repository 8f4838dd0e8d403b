"""Check and time every GPU path. It needs no network, and exits with 1 if a check fails."""

import argparse
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.gpu import checks, stages, timings
from benchmarks.gpu.bench import Bench
from benchmarks.gpu.models import TEXT_KINDS
from touchup_pipeline.runtime.device import ComputeSettings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", choices=timings.SIZES, default="full", help="only `full` needs a GPU"
    )
    parser.add_argument("--only", nargs="+", default=[""], help="words of the rows' names")
    options = parser.parse_args()
    if options.sizes == "full" and not torch.cuda.is_available():
        parser.error("there is no GPU here; `--sizes brief` or `toy` runs on a processor")
    device, sizes = ComputeSettings().resolve(), timings.SIZES[options.sizes]
    rows = {
        **{f"{k} matches": partial(checks.matches_plain, kind=k) for k in (*TEXT_KINDS, "vit")},
        "modernbert matches, fp32": partial(checks.matches_plain_in, half=None, kind="modernbert"),
        "modernbert matches, fp16": partial(
            checks.matches_plain_in, half="fp16", kind="modernbert"
        ),
        "bert matches, compiled": partial(checks.matches_plain, kind="bert", compiled=True),
        **{
            f"{k} steps": partial(checks.steps_never_wait, kind=k)
            for k in ("bert", "vit", "static")
        },
        **{
            f"{o} learns": partial(checks.finetuning_learns, objective=o) for o in ("bank", "paper")
        },
        "static matches": checks.check_static_vectors,
        **{
            f"static learns, {o}": partial(checks.finetuning_learns, objective=o, kind="static")
            for o in ("contrastive", "groups")
        },
        "bank learns, fp16": partial(checks.finetuning_learns, objective="bank", half="fp16"),
        "LoRA learns": partial(checks.finetuning_learns, objective="bank", lora_rank=8),
        **{f"{m} learns": partial(checks.gnns_learn, model=m) for m in ("sage", "gcn", "gatv2")},
        "DeepWalk learns": stages.deepwalk_learns,
        "little memory": checks.survives_little_memory,
        "two ranks": checks.two_ranks_match_one,
        "worker rank": stages.worker_matches,
        "whole run, small": partial(stages.whole_run, nodes=500, small_model=True),
        "whole run, static": partial(stages.whole_run, nodes=500, small_model=True, kind="static"),
    }
    timed_rows = {
        "bert embedding": partial(timings.text_embedding, sizes=sizes),
        "vit embedding": partial(timings.image_embedding, sizes=sizes),
        **{
            f"{k} training": partial(timings.training, sizes=sizes, kind=k) for k in ("bert", "vit")
        },
    }
    if device.half or options.sizes != "full":  # in fp32 they would take the better part of an hour
        rows |= timed_rows
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{card}, {device}, torch {torch.__version__}, random weights")
    failures = 0
    with TemporaryDirectory() as folder:
        bench = Bench(Path(folder), device)
        for name in (name for name in rows if any(word in name for word in options.only)):
            started = time.perf_counter()
            try:
                line = rows[name](bench)
            except checks.SkippedError as lack:
                line = f"not run: {lack}"
            except Exception:
                failures, line = failures + 1, f"FAILED\n{traceback.format_exc()}"
            print(f"{name} [{time.perf_counter() - started:.0f} s]: {line}", flush=True)
            torch.compiler.reset()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
