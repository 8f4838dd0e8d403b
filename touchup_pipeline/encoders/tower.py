"""An encoder of one pretrained network, which batches by length and uses 16 bits where it can."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from tempfile import TemporaryFile
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..errors import EncoderError
from ..runtime.device import Device, device_type, to_device
from ..runtime.progress import progress_bar
from .base import Encoder, OnProgress, Rows
from .compiling import compile_layers, eager_fallback, repeated_layers, should_compile
from .prepacking import prepack
from .threads import parallel_map

Batch = dict[str, Any]
Layers = tuple[type[nn.Module], ...]

EVERY_LAYER: Layers = (nn.Module,)

# A CPU is fastest while activations fit its cache; a GPU needs far more to be busy.
TOKENS_PER_BATCH = {"cpu": 1_024, "cuda": 32_768}
MAX_CPU_HIDDEN_STATES = 2**27
"""Tokens × width × layers whose activations a step keeps, about 8 GB. The rest are recomputed."""


class Inputs(Protocol):
    lengths: NDArray[np.int64]
    """Tokens per item. An item with none gets a vector of zeros."""

    def batch(self, rows: Rows, target: torch.device) -> Batch:
        """Return the network's arguments for these rows, which are sorted longest first."""


Run = Callable[[Inputs, list[Rows]], Iterable[Tensor]]


class Tower(Encoder):
    backbone: Any
    half_layers = EVERY_LAYER
    """The layers that embed in 16 bits, where the device has them."""
    packs = False
    """Whether a batch is packed, rather than padded to its longest item."""

    def __init__(self, network: nn.Module, dimension: int, width: int, device: Device) -> None:
        # Training too runs in eval mode: dropout costs time and repeatability.
        self.network = network.to(device.target).eval()
        self.dimension = dimension
        self.width = width
        """The network's hidden size."""
        self.device = device
        self.inference_network: nn.Module | None = None
        self.tokens_per_batch = TOKENS_PER_BATCH[device_type(device.target)]
        self.gradient_checkpointing = False
        self.compiled = self.may_run_eagerly = False

    def __getstate__(self) -> dict[str, Any]:
        """Prepacked weights can be neither copied nor pickled."""
        return vars(self) | {"inference_network": None}

    def forward(self, inputs: Inputs, rows: Rows, on_progress: OnProgress = int) -> Tensor:
        if torch.is_grad_enabled():
            return self._in_batches(self._train, inputs, rows, on_progress)
        if self.inference_network is None:
            self.inference_network = _half_copy(self.network, self._half_layers, self.device.dtype)
            if self.compiled:
                compile_layers(self.inference_network)
            elif (
                self.device.target.type == "cpu" and self.device.half == "bf16" and self.half_layers
            ):
                prepack(self.inference_network, TOKENS_PER_BATCH["cpu"])
        while True:
            try:
                return self._in_batches(self._embed, inputs, rows, on_progress)
            except torch.OutOfMemoryError:
                self.use_less_memory(training=False)

    def expect(self, inputs: Inputs, passes: int) -> None:
        tokens = passes * float(inputs.lengths.mean())
        if not self.compiled and should_compile(self.network, tokens, self.device.target):
            self.compile()
            self.may_run_eagerly = True

    def weights_changed(self) -> None:
        self.inference_network = None

    def compile(self) -> None:
        compile_layers(self.network)
        self.compiled, self.inference_network = True, None

    def use_less_memory(self, training: bool) -> None:
        """Halve the batches. Vectors and gradients stay the same, up to rounding."""
        if self.tokens_per_batch == 1:
            raise EncoderError(
                f"{self.device.target} runs out of memory on a single item. Lower "
                "encoder.max_length or encoder.image_size, or set finetune.lora_rank."
            ) from None
        self.tokens_per_batch //= 2
        self.gradient_checkpointing |= training

    @property
    def _half_layers(self) -> Layers:
        if self.device.half == "fp16" and self.half_layers:
            return (nn.Linear,)  # sums and norms may exceed its range
        return self.half_layers if self.device.half else ()

    def _autocast(self, enabled: bool) -> AbstractContextManager[object]:
        kind, dtype = self.device.target.type, self.device.dtype
        return torch.autocast(kind, dtype) if enabled else nullcontext()

    def _train(self, inputs: Inputs, batches: list[Rows]) -> Iterable[Tensor]:
        checkpointed = partial(checkpoint, self.network, use_reentrant=False)
        kept = 0 if self.gradient_checkpointing else len(batches)
        if self.device.target.type == "cpu":  # where running out of memory ends the process
            depth = max(1, len(repeated_layers(self.network)))
            kept = min(kept, MAX_CPU_HIDDEN_STATES // (self.tokens_per_batch * self.width * depth))
        with self._autocast(bool(self.device.half)), eager_fallback(self.may_run_eagerly):
            return [
                (self.network if number < kept else checkpointed)(
                    **inputs.batch(rows, self.device.target)
                )
                for number, rows in enumerate(batches)
            ]

    def _embed(self, inputs: Inputs, batches: list[Rows]) -> Iterable[Tensor]:
        network, target = self.inference_network, self.device.target

        def embed(rows: Rows) -> Any:
            assert network is not None
            with (
                torch.no_grad(),
                self._autocast(self._half_layers not in ((), EVERY_LAYER)),
                eager_fallback(self.may_run_eagerly),
            ):
                return network(**inputs.batch(rows, target))

        return parallel_map(embed, batches) if target.type == "cpu" else map(embed, batches)

    def _in_batches(self, run: Run, inputs: Inputs, rows: Rows, on_progress: OnProgress) -> Tensor:
        target, lengths = self.device.target, inputs.lengths[rows]
        longest_first = np.argsort(-lengths, kind="stable")
        filled = longest_first[: np.count_nonzero(lengths)]
        parts = []
        for part in run(inputs, [rows[filled[at]] for at in self._batches(lengths[filled])]):
            parts.append(part)
            on_progress(len(part))
        parts.append(torch.zeros(len(rows) - len(filled), self.dimension, device=target))
        on_progress(len(parts[-1]))
        return torch.cat(parts).index_select(0, to_device(np.argsort(longest_first), target))

    def _batches(self, longest_first: NDArray[np.int64]) -> Iterator[slice]:
        start, ends = 0, np.cumsum(longest_first)
        while start < len(ends):
            longest = longest_first[start]
            size = self.tokens_per_batch // longest
            if self.packs:
                last = ends[start] - longest + self.tokens_per_batch
                size = np.searchsorted(ends, last, side="right") - start
            yield slice(start, start := start + max(1, size))


def preprocess(
    convert: Callable[[Any], NDArray[Any]], items: Sequence[Any], size: int, label: str, unit: str
) -> NDArray[Any]:
    """Convert items in chunks. The result of several chunks is a memory-mapped temporary file."""
    if len(items) <= size:
        return convert(items)
    with TemporaryFile() as file, progress_bar(label, len(items), unit) as bar:
        for start in range(0, len(items), size):
            file.write((chunk := convert(items[start : start + size])).data)
            bar.update(min(size, len(items) - start))
        file.flush()
        return np.memmap(file, chunk.dtype, "r").reshape(-1, *chunk.shape[1:])


def _half_copy(network: nn.Module, layers: Layers, dtype: torch.dtype) -> nn.Module:
    """A copy with 16-bit weights. Buffers, such as rotary frequencies, need their precision."""
    converted = {
        id(weight): nn.Parameter(weight.detach().to(dtype), requires_grad=False)
        for layer in network.modules()
        if isinstance(layer, layers)
        for weight in layer.parameters(recurse=False)
    }
    return copy.deepcopy(network, memo=converted) if converted else network
