"""The networks that turn a packed sequence of tokens into a vector for each text."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..runtime.device import Device
from .attention import attention_arguments, fastest_attention
from .packing import PackedLayout
from .pooling import POOLINGS

PACKABLE = ("bert", "distilbert", "modernbert", "roberta", "xlm-roberta")
"""The architectures whose attention can be replaced, and which mix tokens nowhere else."""
_CLIP_FAMILIES = ("clip", "siglip", "siglip2")


class TextNetwork(nn.Module):
    def __init__(
        self,
        backbone: Any,
        heads: Sequence[nn.Module],
        pooling: Sequence[str],
        unpooled_tokens: int,
        padding_id: int,
        truncate_dim: int | None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.heads = nn.Sequential(*heads)
        self.pooling = pooling
        self.unpooled_tokens = unpooled_tokens
        self.padding_id = padding_id
        self.truncate_dim = truncate_dim
        self.attention: str | None = None
        """The attention implementation for packed texts, or None if the texts are padded."""

    def pack(self, device: Device) -> bool:
        """Switch to packed sequences if the backbone allows it, and return whether it does."""
        config = self.backbone.config
        if config.model_type in PACKABLE and not getattr(config, "is_decoder", False):
            head_size = config.hidden_size // config.num_attention_heads
            kind = fastest_attention(device.target, device.half == "bf16", head_size)
            self.backbone.set_attn_implementation(kind)
            # Where transformers declines it only warns, and packed texts would see each other.
            self.attention = kind if config._attn_implementation == kind else None
        return self.attention is not None

    def forward(self, input_ids: Tensor, packing: PackedLayout) -> Tensor:
        if self.attention:
            heads = self.backbone.config.num_attention_heads
            output = self.backbone(
                input_ids=input_ids[None],
                position_ids=self._positions(input_ids, packing)[None],
                **attention_arguments(self.attention, packing, heads),
            )
            pooled = torch.cat([self.pool(*part) for part in packing.segments(output[0][0])])
        else:
            padded = packing.padded(input_ids).masked_fill(~packing.mask, self.padding_id)
            output = self.backbone(input_ids=padded, attention_mask=packing.mask.long())
            pooled = self.pool(output[0], packing.mask)
        return self.project(pooled)

    def project(self, pooled: Tensor) -> Tensor:
        vectors: Tensor = self.heads(pooled)
        return vectors[:, : self.truncate_dim].float()

    def pool(self, tokens: Tensor, mask: Tensor) -> Tensor:
        weights = mask[:, :, None].float()
        weights[:, : self.unpooled_tokens].zero_()
        return torch.cat([POOLINGS[mode](tokens.float(), weights) for mode in self.pooling], dim=1)

    def _positions(self, input_ids: Tensor, packing: PackedLayout) -> Tensor:
        skipped: int | None = getattr(self.backbone.embeddings, "padding_idx", None)
        if skipped is None:
            return packing.cumsum(torch.ones_like(input_ids)) - 1
        # RoBERTa counts from after its padding id, and passes over that token.
        counted = input_ids != skipped
        return packing.cumsum(counted) * counted + skipped


def is_clip(config: Any) -> bool:
    return config.model_type.removesuffix("_text_model") in _CLIP_FAMILIES


class ClipTextNetwork(nn.Module):
    """The text tower of CLIP or SigLIP. It computes what `get_text_features` does."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.backbone = getattr(model, "text_model", model)
        self.projection = getattr(model, "text_projection", nn.Identity())
        self.padding_id = tokenizer.pad_token_id or 0
        self.masks_padding = "attention_mask" in tokenizer.model_input_names
        # SigLIP pools at its last position, and was trained on texts padded that far.
        config = self.backbone.config
        self.min_length = config.max_position_embeddings if "siglip" in config.model_type else 0

    def forward(self, input_ids: Tensor, packing: PackedLayout) -> Tensor:
        extra = (0, max(0, self.min_length - int(packing.lengths[0])))
        real = F.pad(packing.mask, extra)
        padded = F.pad(packing.padded(input_ids), extra).masked_fill(~real, self.padding_id)
        mask = real.long() if self.masks_padding else None
        pooled = self.backbone(input_ids=padded, attention_mask=mask).pooler_output
        vectors: Tensor = self.projection(pooled)
        return vectors.float()
