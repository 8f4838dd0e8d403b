"""Embed raw texts with touchup, sentence-transformers and its runtimes, in interleaved rounds."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pyarrow.csv
from sentence_transformers import SentenceTransformer

from benchmarks.speed.runtimes import RUNTIMES, runtime_encoder
from benchmarks.timing import interleaved, min_cosine, timed
from touchup_pipeline import load_encoder
from touchup_pipeline.encoders.settings import DEFAULT_TEXT_MODEL
from touchup_pipeline.runtime.device import Device

BATCH_SIZES = (4, 8, 16, 32, 64, 128)
PEERS = ("sentence-transformers", *RUNTIMES)


def tuned_peer(
    model: str, device: Device, sample: list[str], batch_sizes: Sequence[int]
) -> tuple[str, Callable[[list[str]], object]]:
    """In the device's precision, with the attention and batch size that are quickest."""
    tried = {}
    for attention in ("sdpa", "eager"):
        options = {"dtype": device.dtype, "attn_implementation": attention}
        peer = SentenceTransformer(model, device=str(device.target), model_kwargs=options)
        peer.encode(sample[:8])
        for size in batch_sizes:
            encode = partial(peer.encode, batch_size=size)
            seconds, _ = timed(partial(encode, sample))
            tried[seconds] = f"{device.half or 'fp32'}, {attention}, batch {size}", encode
    return tried[min(tried)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=Path, help="a CSV file with a `text` column")
    parser.add_argument("--model", default=DEFAULT_TEXT_MODEL)
    parser.add_argument("--texts", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    options = parser.parse_args()
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    column = pyarrow.csv.read_csv(options.nodes, parse_options=parsing)["text"]
    texts = column.unique().to_pylist()[: options.texts]  # touchup would embed a repeat once
    encoder = load_encoder(options.model)
    device = encoder.device
    plain = SentenceTransformer(options.model, device=str(device.target))
    sides = {"touchup": encoder.encode}
    for peer in options.peers:
        if peer in RUNTIMES:
            sides[peer] = runtime_encoder(peer, options.model, encoder.layout.max_length)
        else:
            best, encode = tuned_peer(options.model, device, texts[::5], BATCH_SIZES)
            sides |= {f"{peer}, defaults": plain.encode, f"{peer}, {best}": encode}
    for side in sides.values():
        side(texts[:32])
    found = interleaved(
        {name: partial(side, texts) for name, side in sides.items()}, options.rounds
    )
    ours, exact = found["touchup"][0], plain.encode(texts[::5])
    tokens = encoder.prepare(texts).lengths.mean()
    print(f"{options.model} on {encoder.device}, {len(texts):,} texts of {tokens:.0f} tokens")
    for name, (seconds, vectors) in found.items():
        print(
            f"{name}: {len(texts) / seconds:.1f}/s, {seconds / ours:.2f}x touchup's time, "
            f"least cosine to fp32 {min_cosine(vectors[::5], exact):.5f}"
        )


if __name__ == "__main__":
    main()
