"""The base class of encoders, which embed items one shard at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..runtime.device import Device
from ..runtime.progress import progress_bar
from .settings import Modality

Rows = NDArray[np.int64]
Vectors = NDArray[np.float32]
"""As in `graph.indexing`, which the copy of this package in a registered model lacks."""
OnProgress = Callable[[int], object]  # called with the number of items just finished


def validate_text(item: Any) -> str:
    if not isinstance(item, str):
        raise TypeError('encode takes a list of strings, with "" for a missing one')
    return item


class Encoder(ABC):
    """A network and its preprocessing, which together map each item to an fp32 vector."""

    modality: ClassVar[Modality]
    items_per_shard: int

    network: nn.Module
    dimension: int
    device: Device
    validation_scores: dict[str, float] | None = None
    """What `finetune` measured on the validation edges."""

    @abstractmethod
    def checked(self, item: Any) -> Any:
        """Validate an item, and return it in a hashable form that `prepare` takes."""

    @abstractmethod
    def prepare(self, items: Sequence[Any]) -> Any:
        """Tokenize or decode the items once, so that they can be batched many times."""

    @abstractmethod
    def forward(self, inputs: Any, rows: Rows, on_progress: OnProgress = int) -> Tensor:
        """Embed some rows of the prepared inputs, with gradients if those are enabled."""

    def expect(self, inputs: Any, passes: int) -> None:  # noqa: B027
        """Announce this many forward passes, so that the network is compiled if that pays off."""

    @abstractmethod
    def save(self, folder: str | Path) -> None:
        """Write the weights and preprocessing in a form that `load_encoder` reads.

        Args:
            folder: Where to write. It is created if it does not exist.

        Example:
            >>> from tempfile import TemporaryDirectory
            >>> from touchup_pipeline import load_encoder
            >>> with TemporaryDirectory() as folder:
            ...     load_encoder("sentence-transformers/all-MiniLM-L6-v2").save(folder)
            ...     load_encoder(folder).dimension
            384
        """

    def require_readable(self, items: Sequence[Any]) -> None:  # noqa: B027
        """Raise if too much of the items' text is outside the model's vocabulary."""

    def encode(self, items: Iterable[Any]) -> Vectors:
        """Embed items, without gradients.

        Args:
            items: Strings for a text encoder; paths, bytes or PIL images for an image encoder;
                `(text, image)` pairs for an encoder of both.

        Returns:
            A float32 array of shape `[len(items), dimension]`. The row of a missing image, or of
            a text outside the model's vocabulary, is zero.

        Example:
            >>> from touchup_pipeline import load_encoder
            >>> encoder = load_encoder("sentence-transformers/all-MiniLM-L6-v2")
            >>> encoder.encode(["a paper kite", "a tin drum"]).shape
            (2, 384)
        """
        if isinstance(items, str | bytes):
            raise TypeError("encode takes a list of items, even if there is only one")
        # Equal items get equal vectors, whatever batch they would have fallen in.
        distinct: dict[Any, int] = {}
        rows = [distinct.setdefault(self.checked(item), len(distinct)) for item in items]
        shards = self.encode_shards(list(distinct))
        if 0 < len(distinct) <= self.items_per_shard:  # a copy takes as long as a static encoder
            (vectors,) = shards
        else:
            vectors = np.empty((len(distinct), self.dimension), np.float32)
            for number, shard in enumerate(shards):
                vectors[number * self.items_per_shard :][: len(shard)] = shard
        return vectors if len(distinct) == len(rows) else vectors[rows]

    def encode_shards(self, items: Sequence[Any]) -> Iterator[Vectors]:
        """Embed checked items. The next shard is preprocessed while the current one runs."""
        size = self.items_per_shard
        with ThreadPoolExecutor(1) as pool, progress_bar("embedding", len(items), "nodes") as bar:
            prefetched = None
            for start in range(0, len(items), size):
                inputs = prefetched.result() if prefetched else self.prepare(items[:size])
                self.expect(inputs, len(items) - start)
                if following := items[start + size : start + 2 * size]:
                    prefetched = pool.submit(self.prepare, following)
                yield self.infer(inputs, np.arange(min(size, len(items) - start)), bar.update)

    def infer(self, inputs: Any, rows: Rows, on_progress: OnProgress = int) -> Vectors:
        with torch.no_grad():
            return self.forward(inputs, rows, on_progress).cpu().numpy()

    def seed_step(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Draw the randomness of the next training step, such as its dropout mask."""

    def weights_changed(self) -> None:  # noqa: B027
        """Drop the cached inference weights, after training has updated the network."""
