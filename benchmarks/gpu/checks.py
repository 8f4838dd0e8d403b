"""Each check returns a line of metrics, or raises."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import transformers
from PIL import Image
from torch._dynamo.utils import counters

from benchmarks.gpu.bench import MAX_LENGTH, Bench
from benchmarks.gpu.models import plain_text_vectors
from benchmarks.graphs import TopicGraph
from benchmarks.speed.gnn import compare
from benchmarks.timing import min_cosine
from touchup_pipeline.encoders.attention import FLASH
from touchup_pipeline.evaluation.protocol import link_ranking
from touchup_pipeline.evaluation.settings import BenchmarkSettings
from touchup_pipeline.finetuning.loop import train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.interactions import Interactions
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.distributed.ranks import SINGLE_PROCESS, Ranks

MIN_GNN_QUALITY = {"link": 0.017, "node": 0.8}
"""Untrained GNNs reach an MRR of 0.011, and an accuracy of at most 0.2."""


class SkippedError(Exception):
    """This machine lacks what the check needs."""


def matches_plain(bench: Bench, kind: str, compiled: bool = False) -> str:
    """Vectors and gradients, against padded fp32 on plain transformers."""
    encoder, items = bench.encoder(kind, small=True), bench.items(kind, 24)
    if compiled:
        _needs_gpus(bench, 1)
        counters.clear()
        encoder.compile()  # this does not fall back to eager mode, so a failure raises
    if encoder.packs and encoder.device.half == "bf16" and bench.device.target.type == "cuda":
        assert encoder.network.attention == FLASH, "the flash kernel was refused"
    folder = bench.model(kind, small=True)
    plain = transformers.AutoModel.from_pretrained(folder).to(bench.device.target)
    if kind == "vit":
        processor = transformers.ViTImageProcessorPil.from_pretrained(folder)
        inputs = processor(list(map(Image.open, items)), return_tensors="pt").to(plain.device)
        expected = plain(**inputs)[0][:, 0]
    else:
        expected = plain_text_vectors(plain, bench.tokenizer, items, MAX_LENGTH)
    expected.backward(direction := torch.randn_like(expected))
    encoder.forward(encoder.prepare(items), np.arange(len(items))).backward(direction)
    assert not compiled or counters["stats"]["unique_graphs"], "no layer was compiled"
    ours, theirs = (
        torch.cat([w.grad.to_dense().ravel() for w in model.parameters() if w.grad is not None])
        for model in (encoder.backbone, plain)
    )
    vectors = min_cosine(encoder.encode(items), expected)
    gradients = min_cosine(ours[None], theirs[None])
    line = f"cosine to fp32: vectors {vectors:.5f}, gradients {gradients:.4f}"
    assert vectors >= 0.999 and gradients >= 0.99, line
    return line


def check_static_vectors(bench: Bench) -> str:
    """Against the numpy code that embeds queries."""
    encoder, texts = bench.encoder("static", small=False), bench.items("static", 200)
    cosine = min_cosine(encoder.encode(texts), encoder.get_model().encode(texts))
    assert cosine >= 0.9999, cosine
    return f"cosine to numpy {cosine:.5f}"


def matches_plain_in(bench: Bench, half: str | None, kind: str) -> str:
    """The paths of cards without bf16."""
    return matches_plain(replace(bench, device=replace(bench.device, half=half)), kind)


def steps_never_wait(bench: Bench, kind: str) -> str:
    _needs_gpus(bench, 1)
    trainer = bench.trainer(bench.encoder(kind, small=True), bench.items(kind, 200), batch=48)
    trainer.train_step(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.train_step(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return "no synchronisation"


def survives_little_memory(bench: Bench) -> str:
    _needs_gpus(bench, 1)
    encoder = bench.encoder("bert", small=False)
    trainer = bench.trainer(encoder, bench.items("bert", 1_000), batch=512)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4e9 / torch.cuda.mem_get_info()[1])
    try:
        assert trainer.train_step(0).isfinite() and encoder.gradient_checkpointing
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    return f"within 4 GB, at {encoder.tokens_per_batch} tokens a batch"


def finetuning_learns(
    bench: Bench,
    objective: str,
    half: str | None = None,
    lora_rank: int | None = None,
    kind: str = "bert",
) -> str:
    if lora_rank and not find_spec("peft"):
        raise SkippedError("needs peft")
    bench = replace(bench, device=replace(bench.device, half=half or bench.device.half))
    encoder, graph = bench.encoder(kind, small=True), TopicGraph(300)
    texts, edges, everyone = bench.items("bert", graph.nodes), graph.edges(), np.ones(300, bool)
    known = np.delete(edges, np.s_[::10], axis=1)
    orders = np.arange(known.shape[1], dtype=np.uint64).repeat(2)
    log = Interactions(orders, known.T.ravel().astype(np.int32), np.zeros(known.size, np.uint8))
    training = TrainingGraph(known, everyone, groups=log)
    validation = link_ranking(edges[:, ::10], training.edges, everyone)
    settings = FinetuneSettings(
        objective, epochs=20 if kind == "static" else 2, lora_rank=lora_rank
    )
    curves = train(encoder, texts, encoder.encode(texts), training, validation, settings).curves
    losses = [loss for _, loss in curves["loss"]]
    first, last = np.mean(losses[:5]), np.mean(losses[-5:])
    assert last < first, f"the loss rose from {first} to {last}"
    return f"loss {first:.2f} → {last:.2f}"


def two_ranks_match_one(bench: Bench) -> str:
    if bench.device.target.type == "cuda":
        _needs_gpus(bench, 2)
    expected = _losses(bench, SINGLE_PROCESS)
    torch.multiprocessing.spawn(_rank, (bench, bench.folder / "store", expected), nprocs=2)
    return "the same losses"


def gnns_learn(bench: Bench, model: str) -> str:
    """Both tasks must beat an untrained GNN, with the full batch and with sampled neighbors."""
    graph = TopicGraph(1_000)
    stored = StoredGraph(graph.write_stored(bench.folder))
    settings = BenchmarkSettings(steps=25)
    outcomes = list(compare(stored, graph.features(32), model, settings, bench.device.target))
    line = "; ".join(map(str, outcomes))
    assert {outcome.task for outcome in outcomes} == set(MIN_GNN_QUALITY), line
    assert all(outcome.quality >= MIN_GNN_QUALITY[outcome.task] for outcome in outcomes), line
    return line


def _rank(rank: int, bench: Bench, store: Path, expected: list[float]) -> None:
    if on_gpu := bench.device.target.type == "cuda":
        bench = replace(bench, device=replace(bench.device, target=torch.device("cuda", rank)))
        torch.cuda.set_device(rank)
    dist.init_process_group("nccl" if on_gpu else "gloo", store.as_uri(), rank=rank, world_size=2)
    np.testing.assert_allclose(_losses(bench, Ranks(rank, 2)), expected, rtol=5e-3)
    dist.destroy_process_group()


def _losses(bench: Bench, ranks: Ranks) -> list[float]:
    trainer = bench.trainer(bench.encoder("bert", small=True), bench.items("bert", 200), 47, ranks)
    return [trainer.train_step(step).item() for step in range(6)]


def _needs_gpus(bench: Bench, count: int) -> None:
    if bench.device.target.type != "cuda" or torch.cuda.device_count() < count:
        raise SkippedError("needs a GPU" if count == 1 else f"needs {count} GPUs")
