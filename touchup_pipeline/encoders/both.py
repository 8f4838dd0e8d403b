"""A text and an image encoder whose vectors are concatenated."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from ..runtime.device import to_device
from .base import Encoder, OnProgress, Rows
from .decoding import ImageSource
from .layout import write_metadata
from .static import StaticEncoder
from .tower import Tower

TEXT_FOLDER, IMAGE_FOLDER = "text", "image"


class _Inputs(NamedTuple):
    text: Any
    image: Any
    has_text: NDArray[np.bool_]


class BothEncoder(Encoder):
    """Concatenates the normalized text and image vectors, weighted and normalized again.

    A half that a node lacks is zero, so the node is compared by the half that it has.
    """

    modality = "both"

    def __init__(self, text: Encoder, image: Encoder, image_share: float = 0.5) -> None:
        self.text, self.image = text, image
        self.items_per_shard = image.items_per_shard
        self.image_share = image_share
        """The images' share of the cosine between two nodes that have both halves."""
        self.dimension = text.dimension + image.dimension
        self.device = image.device

    @property
    def network(self) -> nn.Module:  # type: ignore[override]
        """It is not cached, since finetuning replaces a static encoder's network."""
        return nn.ModuleList([self.text.network, self.image.network])

    def checked(self, item: Any) -> tuple[str, ImageSource]:
        if isinstance(item, Mapping) and item.keys() & {"text", "image"}:
            item = (item.get("text"), item.get("image"))
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise TypeError('this encoder takes (text, image) pairs, or {"text": …, "image": …}')
        text, image = item
        missing = text is None or (isinstance(text, float) and np.isnan(text))
        return "" if missing else self.text.checked(text), self.image.checked(image)

    def require_readable(self, items: Sequence[tuple[str, ImageSource]]) -> None:
        self.text.require_readable([text for text, _ in items])

    def prepare(self, items: Sequence[tuple[str, ImageSource]]) -> _Inputs:
        texts, sources = zip(*items, strict=True)
        has_text = np.array([bool(text.strip()) for text in texts])
        return _Inputs(self.text.prepare(texts), self.image.prepare(sources), has_text)

    def forward(self, inputs: _Inputs, rows: Rows, on_progress: OnProgress = int) -> Tensor:
        has_text = to_device(inputs.has_text[rows, None], self.device.target)
        halves = [
            self.text.forward(inputs.text, rows) * has_text,
            self.image.forward(inputs.image, rows, on_progress),
        ]
        return self.mixed(torch.cat(halves, 1), self.image_share)

    def expect(self, inputs: _Inputs, passes: int) -> None:
        self.text.expect(inputs.text, passes)
        self.image.expect(inputs.image, passes)

    def seed_step(self, rng: np.random.Generator) -> None:
        self.text.seed_step(rng)

    def weights_changed(self) -> None:
        self.text.weights_changed()
        self.image.weights_changed()

    def mixed(self, vectors: Tensor, image_share: float) -> Tensor:
        """Reweight the two halves of this encoder's vectors."""
        text, image = vectors.split([self.text.dimension, self.image.dimension], dim=1)
        halves = [
            (1 - image_share) ** 0.5 * F.normalize(text),
            image_share**0.5 * F.normalize(image),
        ]
        return F.normalize(torch.cat(halves, 1))

    def save(self, folder: str | Path) -> None:
        self.text.save(Path(folder) / TEXT_FOLDER)
        self.image.save(Path(folder) / IMAGE_FOLDER)
        write_metadata(Path(folder), self.modality, image_share=self.image_share)


def towers(encoder: Encoder) -> list[Tower]:
    """The pretrained networks within an encoder, such as transformers."""
    return [part for part in _list_parts(encoder) if isinstance(part, Tower)]


def find_static_encoder(encoder: Encoder) -> StaticEncoder | None:
    """Return the encoder itself or its text half, if that is static."""
    return next((part for part in _list_parts(encoder) if isinstance(part, StaticEncoder)), None)


def _list_parts(encoder: Encoder) -> list[Encoder]:
    return [encoder.text, encoder.image] if isinstance(encoder, BothEncoder) else [encoder]
