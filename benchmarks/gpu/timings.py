"""Speed beside sentence-transformers, and as a share of the device's own matrix rate."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from benchmarks.gpu.bench import Bench
from benchmarks.speed.text import tuned_peer
from benchmarks.timing import min_cosine, timed
from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.compiling import repeated_layers


@dataclass(frozen=True)
class Sizes:
    small_models: bool = False
    matrix: int = 8_192
    texts: int = 500_000
    peer_batches: tuple[int, ...] = (128, 256, 512, 1_024)
    nodes: int = 4_096
    """Images to embed, and images or texts to train on."""
    batch: int = 256
    steps: int = 40


SIZES = {
    "full": Sizes(),
    "brief": Sizes(matrix=2_048, texts=300, peer_batches=(8,), nodes=96, batch=48, steps=2),
    "toy": Sizes(True, matrix=256, texts=400, peer_batches=(16,), nodes=16, batch=8, steps=2),
}


@cache
def matmul_flops(target: torch.device, side: int) -> float:
    """Operations a second in bf16, once warm."""
    a, b = torch.randn(2, side, side, device=target, dtype=torch.bfloat16)
    out = torch.empty_like(a)
    seconds = [timed(lambda: [torch.mm(a, b, out=out) for _ in range(200)])[0] for _ in range(3)]
    return 200 * 2 * side**3 / min(seconds[1:])


def text_embedding(bench: Bench, sizes: Sizes) -> str:
    """From raw texts, with tokenizing and any compiling."""
    encoder, texts = bench.encoder("bert", sizes.small_models), bench.items("bert", sizes.texts)
    folder, sample = str(bench.model("bert", sizes.small_models)), texts[::100]
    settings, peer = tuned_peer(folder, bench.device, sample, sizes.peer_batches)
    ours, vectors = timed(partial(encoder.encode, texts))
    theirs, _ = timed(partial(peer, texts))
    exact = SentenceTransformer(folder, device=str(bench.device.target)).encode(sample)
    cosine = min_cosine(vectors[::100], exact)
    assert cosine >= 0.999, cosine
    share = _share(encoder, encoder.prepare(texts[:10_000]).lengths, len(texts) / ours, sizes)
    return (
        f"{len(texts) / ours:,.0f} texts/s, {share}; {theirs / ours:.2f}x sentence-transformers "
        f"({settings}), least cosine to fp32 {cosine:.4f}"
    )


def image_embedding(bench: Bench, sizes: Sizes) -> str:
    encoder, files = bench.encoder("vit", sizes.small_models), bench.items("vit", sizes.nodes)
    pixels, rows = encoder.prepare(files), np.arange(len(files))
    encoder.infer(pixels, rows[: len(rows) // 16])
    decoded = len(files) / timed(partial(encoder.infer, pixels, rows))[0]
    whole = len(files) / timed(partial(encoder.encode, files))[0]
    return "; ".join(
        f"{name} {rate:,.0f} images/s, {_share(encoder, pixels.lengths, rate, sizes)}"
        for name, rate in (("once decoded", decoded), ("from JPEG", whole))
    )


def training(bench: Bench, sizes: Sizes, kind: str) -> str:
    """Whole steps: batches, loss and optimizer. The first, which compiles, is given apart."""
    encoder, items = bench.encoder(kind, sizes.small_models), bench.items(kind, sizes.nodes)
    trainer, lengths = (
        bench.trainer(encoder, items, sizes.batch),
        encoder.prepare(items[:512]).lengths,
    )
    lines = []
    for name in ("plain", "compiled")[: 1 + (bench.device.target.type == "cuda")]:
        if name == "compiled":
            encoder.compile()
        warming, _ = timed(lambda: [trainer.train_step(step) for step in range(3)])
        seconds, _ = timed(lambda: [trainer.train_step(step) for step in range(sizes.steps)])
        rate = sizes.steps * sizes.batch / seconds
        share = _share(encoder, lengths, 3 * rate, sizes)
        lines.append(f"{name} {rate:,.0f} nodes/s, {share}, after {warming:.0f} s of warming")
    return "; ".join(lines)


def _share(encoder: Encoder, lengths: np.ndarray, passes_per_second: float, sizes: Sizes) -> str:
    """Counts the layers' matrix products alone, on real tokens alone."""
    layers = repeated_layers(encoder.network)
    weights = sum(weight.numel() for weight in layers.parameters() if weight.dim() == 2)
    operations = np.mean(2 * weights * lengths + 4 * len(layers) * encoder.width * lengths**2)
    peak = matmul_flops(encoder.device.target, sizes.matrix)
    return f"{operations * passes_per_second / peak:.0%} of {peak / 1e12:.3g} TFLOP/s"
