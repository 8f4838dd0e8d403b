"""A Hugging Face vision model, with its own preprocessing."""

import inspect
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from ..errors import EncoderError
from ..runtime.device import Device, to_device
from .base import Rows
from .decoding import ImageSource, as_image_source, decode
from .hub import loading_as
from .layout import MODULES_FILE, projects_images, write_metadata
from .tower import Batch, Tower, preprocess
from .weights import load_backbone, quietly, refuse_missing

IMAGES_PER_CHUNK = 256
PIXELS_PER_TOKEN = 16 * 16  # sets the batch size, even of networks that have no tokens


class Pixels:
    """Images that are decoded and resized once, and then batched many times."""

    def __init__(self, sources: Sequence[ImageSource], encoder: "ImageEncoder") -> None:
        present, shape = np.array(list(map(bool, sources)), dtype=bool), encoder.shape
        self.lengths = present * np.int64(max(1, shape[1] * shape[2] // PIXELS_PER_TOKEN))
        self._indices = np.cumsum(present) - 1
        sources = list(filter(None, sources))
        with ThreadPoolExecutor(os.cpu_count()) as pool:

            def load(chunk: Sequence[ImageSource]) -> NDArray[np.uint8]:
                return np.stack(list(pool.map(lambda s: encoder.pixels(decode(s)), chunk)))

            if sources:
                self._pixels = preprocess(load, sources, IMAGES_PER_CHUNK, "decoding", "images")

    def batch(self, rows: Rows, target: torch.device) -> Batch:
        return {"pixels": to_device(self._pixels[self._indices[rows]], target)}


class ImageNetwork(nn.Module):
    """Takes uint8 pixels, which are a quarter of the size of floats to store and to transfer."""

    scale: Tensor
    shift: Tensor

    def __init__(self, model: Any, processor: Any, projected: bool) -> None:
        super().__init__()
        self.backbone = getattr(model, "vision_model", model)  # of CLIP and similar models
        self.projection = getattr(model, "visual_projection", None) if projected else None
        mean, std = (
            torch.tensor(values if processor.do_normalize else neutral).reshape(-1, 1, 1)
            for values, neutral in ((processor.image_mean, 0.0), (processor.image_std, 1.0))
        )
        factor = processor.rescale_factor if processor.do_rescale else 1.0
        self.register_buffer("scale", factor / std, persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)
        self.options = {
            name: True
            for name in inspect.signature(self.backbone.forward).parameters
            if name == "interpolate_pos_encoding"
        }
        # A ViT's pooler has random weights in most checkpoints.
        has_class_token = hasattr(getattr(self.backbone, "embeddings", None), "cls_token")
        self.uses_pooler = self.projection is not None or not has_class_token

    def forward(self, pixels: Tensor) -> Tensor:
        values = pixels * self.scale + self.shift
        output = self.backbone(pixel_values=values, **self.options)
        vectors: Tensor = output.pooler_output if self.uses_pooler else output[0][:, 0]
        if self.projection is not None:
            vectors = self.projection(vectors)
        return vectors.flatten(1).float()


class ImageEncoder(Tower):
    modality = "image"
    items_per_shard = 256

    def __init__(self, folder: Path, device: Device, size: int | None = None) -> None:
        if (folder / MODULES_FILE).exists():
            raise EncoderError(
                f"{folder} is a sentence-transformers folder, whose modules touchup applies only "
                "to text. For images, name the transformers model that it was made from."
            )
        self.projected = projects_images(folder)
        with loading_as("an image encoder", folder):
            self.processor = AutoImageProcessor.from_pretrained(
                folder, backend="pil", trust_remote_code=False
            )
            self.model, missing = load_backbone(folder)
            if size is not None:
                self._resize_to(size)
            wide, tall = (self.pixels(Image.new("RGB", sides)) for sides in ((90, 60), (60, 90)))
            network = ImageNetwork(self.model, self.processor, self.projected).eval()
            with torch.no_grad():
                dimension = network(torch.tensor(wide[None])).shape[1]
        refuse_missing(folder, missing, uses_pooler=network.uses_pooler)
        self.backbone = network.backbone
        if wide.shape != tall.shape:
            raise EncoderError(f"{folder}: its processor does not bring all images to one size.")
        self.shape = wide.shape
        # With more layers in bf16, DINOv2's and ResNet's cosine to fp32 falls below 0.999.
        convolutional = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        self.half_layers = () if convolutional else (nn.Linear,)
        width = getattr(self.backbone.config, "hidden_size", dimension)
        super().__init__(network, dimension, width, device)

    def checked(self, item: Any) -> ImageSource:
        return as_image_source(item)

    def prepare(self, items: Sequence[ImageSource]) -> Pixels:
        return Pixels(items, self)

    def save(self, folder: str | Path) -> None:
        """Write a folder that transformers also loads."""
        with quietly():
            self.model.save_pretrained(folder)
        self.processor.save_pretrained(folder)
        write_metadata(
            Path(folder), self.modality, **({"projected": True} if self.projected else {})
        )

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        (pixels,) = self.processor(image, do_rescale=False, do_normalize=False)["pixel_values"]
        return np.ascontiguousarray(pixels, np.uint8)

    def _resize_to(self, size: int) -> None:
        """Scale the processor's sizes together, so that a crop keeps its share of the image."""
        ratio = size / self.pixels(Image.new("RGB", (size, size))).shape[1]
        for name in ("size", "crop_size"):
            if sides := getattr(self.processor, name, None):
                scaled = {side: round(length * ratio) for side, length in dict(sides).items()}
                setattr(self.processor, name, type(sides)(**scaled))
