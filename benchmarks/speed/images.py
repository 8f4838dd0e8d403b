"""Embed JPEG files with touchup and with a plain transformers loop, in interleaved rounds."""

import argparse
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModel
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from benchmarks.timing import interleaved, min_cosine
from touchup_pipeline import load_encoder

PEER_BATCH = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of .jpg files")
    parser.add_argument("--model", default="google/vit-base-patch16-224")
    parser.add_argument("--images", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    files = sorted(options.folder.glob("*.jpg"))[: options.images]
    encoder = load_encoder(options.model)
    processor = AutoImageProcessor.from_pretrained(options.model)
    model = AutoModel.from_pretrained(options.model).to(encoder.device.target)

    @torch.no_grad()
    def plain() -> torch.Tensor:
        parts = []
        for start in range(0, len(files), PEER_BATCH):
            images = [Image.open(file).convert("RGB") for file in files[start : start + PEER_BATCH]]
            parts.append(model(**processor(images, return_tensors="pt").to(model.device))[0][:, 0])
        return torch.cat(parts).cpu()

    sides = {"transformers": plain, "touchup": partial(encoder.encode, files)}
    (theirs, expected), (ours, vectors) = interleaved(sides, options.rounds).values()
    print(f"{options.model} on {encoder.device}, {len(files)} images")
    print(f"transformers {len(files) / theirs:.1f}/s, touchup {len(files) / ours:.1f}/s")
    print(f"{theirs / ours:.2f}x, least cosine {min_cosine(vectors, expected):.5f}")


if __name__ == "__main__":
    main()
