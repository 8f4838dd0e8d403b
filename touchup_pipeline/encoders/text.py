"""A Hugging Face text model, used as sentence-transformers would use it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoTokenizer

from ..errors import EncoderError, require
from ..runtime.device import Device
from .base import validate_text
from .heads import HEADS
from .hub import loading_as
from .layout import MODULES_FILE, Layout, read_layout, write_layout, write_metadata
from .packing import PackedLayout
from .readability import validate_readability
from .text_network import ClipTextNetwork, TextNetwork, is_clip
from .tokenizer import Tokenizer
from .tokens import Tokens
from .tower import Tower
from .weights import load_backbone, quietly, refuse_missing

DEFAULT_MAX_LENGTH = 512
MAX_LAYERS_ALL_IN_BF16 = 6
"""Rounding errors add up: entirely in bf16, BERT-base's cosine to fp32 can fall below 0.999."""
_OVERFLOW_FP16 = ("t5", "mt5", "umt5", "gemma")  # their activations exceed 65,504
_UNLIMITED = 10**9  # tokenizers without a limit state a huge one


class TextEncoder(Tower):
    modality = "text"
    items_per_shard = 4_096

    def __init__(
        self, folder: Path, device: Device, max_length: int | None = None, prompt: str | None = None
    ) -> None:
        layout = read_layout(folder).with_prompt(prompt)
        self.model, self.tokenizer = _load(folder / layout.backbone)
        self.is_clip = is_clip(self.model.config) and not (folder / MODULES_FILE).exists()
        self.backbone = (
            getattr(self.model, "text_model", self.model) if self.is_clip else self.model
        )
        self.layout = replace(layout, max_length=self._checked_length(max_length, layout))
        self._tokenize = Tokenizer(self.tokenizer, self.layout)
        self.heads = [HEADS[kind](folder / path) for kind, path in layout.heads]
        with loading_as("a text encoder", folder / layout.backbone):
            network = self._network().eval()
            # A trial run gives the dimension, and fails if the model takes more than tokens.
            trial = PackedLayout(np.array([4]), torch.device("cpu"))
            with torch.no_grad():
                dimension = network(torch.ones(4, dtype=torch.long), trial).shape[1]
            width = self.backbone.config.hidden_size
        if device.half == "fp16" and self.model.config.model_type.startswith(_OVERFLOW_FP16):
            device = replace(device, half=None)
        if device.target.type == "cpu":
            # Otherwise each batch fills a gradient the size of the whole vocabulary.
            self.backbone.get_input_embeddings().sparse = True
        if getattr(self.backbone.config, "num_hidden_layers", 0) > MAX_LAYERS_ALL_IN_BF16:
            self.half_layers = (nn.Linear,)
        self.packs = isinstance(network, TextNetwork) and network.pack(device)
        super().__init__(network, dimension, width, device)

    def checked(self, item: Any) -> str:
        return validate_text(item)

    def require_readable(self, items: Sequence[str]) -> None:
        validate_readability(items, self._tokenize)

    def prepare(self, items: Sequence[str]) -> Tokens:
        return Tokens(items, self._tokenize)

    def save(self, folder: str | Path) -> None:
        """Write a folder that transformers loads, as does sentence-transformers unless CLIP."""
        folder, layout = Path(folder), self.layout
        with quietly():
            self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        if self.is_clip:
            (folder / MODULES_FILE).unlink(missing_ok=True)  # of an encoder saved here before
            write_metadata(
                folder, self.modality, max_length=layout.max_length, prompt=layout.prompt
            )
            return
        head_folders = write_layout(folder, layout, self.width)
        for head, head_folder in zip(self.heads, head_folders, strict=True):
            head.save(head_folder)
        write_metadata(
            folder, self.modality, **({"truncated": True} if layout.truncate_dim else {})
        )

    def _network(self) -> nn.Module:
        if self.is_clip:
            return ClipTextNetwork(self.model, self.tokenizer)
        layout, padding_id = self.layout, self.tokenizer.pad_token_id or 0
        unpooled = 0 if layout.pool_prompt or not layout.prompt else self._prompt_length()
        return TextNetwork(
            self.backbone, self.heads, layout.pooling, unpooled, padding_id, layout.truncate_dim
        )

    def _prompt_length(self) -> int:
        (ids,) = self._tokenize([""])
        return len(ids) - (ids[-1] in self.tokenizer.all_special_ids)

    def _checked_length(self, requested: int | None, layout: Layout) -> int:
        positions = getattr(self.backbone.config, "max_position_embeddings", -1)
        positions = positions if positions > 0 else _UNLIMITED
        # RoBERTa and similar models start their positions after their padding id.
        padding = getattr(getattr(self.backbone, "embeddings", None), "padding_idx", None)
        positions -= 0 if padding is None else padding + 1
        require(
            (requested or 0) <= positions,
            f"encoder.max_length is {requested}, but this model reads at most {positions} tokens.",
        )
        own = min(layout.max_length or self.tokenizer.model_max_length, positions)
        return requested or (own if own < _UNLIMITED // 2 else DEFAULT_MAX_LENGTH)


def _load(folder: Path) -> tuple[Any, Any]:
    with loading_as("a text encoder", folder):
        model, missing = load_backbone(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    refuse_missing(folder, missing, uses_pooler=False)
    # Without its files, a tokenizer loads all the same and reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise EncoderError(f"{folder} has no tokenizer files. Save the tokenizer there too.")
    return model, tokenizer
