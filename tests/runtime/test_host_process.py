"""The library leaves the settings of the process that imports it as they were."""

import os
import platform
import subprocess
import sys
from unittest.mock import Mock

import pytest

from tests.support import TINY_BERT
from touchup_pipeline.runtime import memory

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes only glibc")

HOST = """
import ctypes, sys
import numpy as np, torch, torch._dynamo

libc = ctypes.CDLL(None)
libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t

def settings():
    block = libc.malloc(2**30)
    is_on_the_heap = block < libc.sbrk(0)
    libc.free(ctypes.c_size_t(block))
    return {
        "never mmap": is_on_the_heap,
        "sparse checks": torch.sparse.check_sparse_tensor_invariants.is_enabled(),
        **torch._dynamo.config.get_config_copy(),
    }

torch.sparse.check_sparse_tensor_invariants.enable()
before = settings()
assert before["never mmap"]

from touchup_pipeline import feature_homophily, finetune, load_encoder
from touchup_pipeline.evaluation.gnn.sampler import NeighborSampler

texts, edges = [f"kite {n}" for n in range(40)], np.stack([np.arange(39), np.arange(1, 40)])
encoder = finetune(texts, edges, load_encoder(sys.argv[1]), epochs=1)
feature_homophily(encoder.encode(texts), edges)
encoder.compile()
sampler = NeighborSampler(edges, 40, torch.device("cpu"))
graph = sampler.sample(np.arange(40), np.random.default_rng(0))
assert graph.layers[0].matrix.shape == (40, 40)
print([name for name, value in settings().items() if value != before[name]])
"""


@pytest.mark.slow
def test_the_hosts_malloc_dynamo_and_sparse_settings_are_kept():
    result = subprocess.run(
        [sys.executable, "-c", HOST, TINY_BERT],
        env=os.environ | {"MALLOC_MMAP_MAX_": "0"},
        capture_output=True,
        text=True,
    )
    assert result.stdout == "[]\n", result.stdout + result.stderr


def test_a_dagster_run_tunes_malloc(pipeline, monkeypatch):
    monkeypatch.setattr(memory, "_is_allowed", False)
    monkeypatch.setattr(memory, "ctypes", ctypes := Mock())
    with memory.reusing_memory():
        assert not ctypes.CDLL().mallopt.called
    pipeline.run("raw_dump")
    with memory.reusing_memory():
        assert ctypes.CDLL().mallopt.called
