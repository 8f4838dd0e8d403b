"""Attention within each text of a packed sequence, for transformers' `AttentionInterface`.

Both implementations take queries, keys and values of shape [1, heads, tokens, head_size], and
return [1, tokens, heads, head_size].
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from ..runtime.device import device_type, to_device
from .packing import PackedLayout

# A registered model has its own copy of this module, which must not replace another's functions.
FLASH, GROUPED = (f"{__name__}.{kind}" for kind in ("varlen", "grouped"))

# On a CPU, a group's attention scores should fit in the cache.
SCORES_PER_GROUP = {"cpu": 2**19, "cuda": 2**28}
MAX_HEADS_PER_GROUP = 65_535  # CUDA's limit on the grid axis that has a block for each head
SIMD_WIDTH = 16
MAX_UNFUSED_LENGTH = 512
MAX_UNSHIFTED_TOTAL = 1e30


def attention_arguments(kind: str, packing: PackedLayout, heads: int) -> dict[str, Any]:
    """The keyword arguments that the model must pass on to this implementation."""
    if kind == GROUPED:
        return {"groups": Groups(packing, heads)}
    cu_seqlens = np.append(packing.starts, packing.lengths.sum()).astype(np.int32)
    return {
        "cu_seqlens": to_device(cu_seqlens, packing.target),
        "max_seqlen": int(packing.lengths[0]),
    }


def flash_attention(
    module: nn.Module | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    cu_seqlens: Tensor,
    max_seqlen: int,
    scaling: float,
    sliding_window: int | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """Run one variable-length kernel over all the texts. It needs a GPU and bf16."""
    query, key, value = (x[0].transpose(0, 1).bfloat16() for x in (query, key, value))
    window = sliding_window - 1 if sliding_window else -1
    output: Any = varlen_attn(
        query, key, value, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen,
        scale=scaling, window_size=(window, window),
    )  # fmt: skip
    return output[None], None


@dataclass(frozen=True)
class Group:
    """A bucket of texts of similar length, padded together."""

    keys: int
    queries: int
    """Rounded up to the SIMD width, since the softmax is vectorized along the queries."""
    mask: Tensor | None
    """The additive mask, of shape [texts × heads, keys, 1], or None if no text is padded."""


class Groups:
    """The indices that sort [tokens × heads, size] by group, text, head and token, and back."""

    def __init__(self, packing: PackedLayout, heads: int) -> None:
        self.groups: list[Group] = []
        keys, queries, real = [], [], []
        for texts in _grouped(packing, heads):
            lengths = packing.lengths[texts].repeat(heads)[:, None]
            max_seqlen = int(lengths[0, 0])
            rounded = max_seqlen + -max_seqlen % SIMD_WIDTH
            rows = packing.indices(texts, rounded)[:, None] * heads + np.arange(heads)[:, None]
            is_real = np.arange(rounded) < lengths
            keys.append(rows[:, :, :max_seqlen].ravel())
            queries.append(rows.ravel())
            real.append(is_real.ravel())
            mask = None
            if lengths[-1] < max_seqlen:
                additive = np.where(is_real[:, :max_seqlen, None], 0, -np.inf)
                mask = to_device(additive.astype(np.float32), packing.target)  # MPS has no float64
            self.groups.append(Group(max_seqlen, rounded, mask))
        self.key_counts, self.query_counts = list(map(len, keys)), list(map(len, queries))
        query_rows, places = np.concatenate(queries), np.flatnonzero(np.concatenate(real))
        back = np.empty_like(places)
        back[query_rows[places]] = places
        self.keys, self.queries, self.back = (
            to_device(rows, packing.target) for rows in (np.concatenate(keys), query_rows, back)
        )


def grouped_attention(
    module: nn.Module | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    groups: Groups,
    scaling: float,
    sliding_window: int | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """Pad the texts only for attention. This works on any device and in any precision."""
    _, heads, tokens, size = query.shape

    def by_group(x: Tensor, rows: Tensor, counts: list[int]) -> tuple[Tensor, ...]:
        flat = x[0].transpose(0, 1).reshape(-1, size).to(value.dtype)
        return tuple(flat.index_select(0, rows).split(counts))

    parts = zip(
        groups.groups,
        by_group(query * scaling, groups.queries, groups.query_counts),
        *(by_group(x, groups.keys, groups.key_counts) for x in (key, value)),
        strict=True,
    )
    outputs = [_attend(g, q, k, v, sliding_window).reshape(-1, size) for g, q, k, v in parts]
    return torch.cat(outputs).index_select(0, groups.back).view(1, tokens, heads, size), None


def _attend(group: Group, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
    query = query.unflatten(0, (-1, group.queries))
    key, value = (x.unflatten(0, (-1, group.keys)) for x in (key, value))
    mask = None if group.mask is None else group.mask.to(query.dtype)
    if window and window < group.keys:
        places = torch.arange(group.queries, device=query.device)
        # Finite, so that a padding query still has some key.
        hidden = query.new_full((), max(-1e9, torch.finfo(query.dtype).min / 2))
        band = ((places[: group.keys, None] - places).abs() >= window) * hidden
        mask = band if mask is None else mask + band
    # In bf16 on a CPU, torch's fused attention is slower than two matrix products.
    if query.is_cpu and query.dtype == torch.bfloat16 and group.keys <= MAX_UNFUSED_LENGTH:
        return _unfused_attention(query, key, value, mask)
    mask = None if mask is None else mask.mT.contiguous()
    return F.scaled_dot_product_attention(query[None], key[None], value[None], mask, scale=1.0)


def _unfused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    def scores() -> Tensor:
        return key @ query.mT if mask is None else (key @ query.mT).add_(mask)

    if not torch.is_grad_enabled():
        # bf16 has the range to skip the softmax's pass for the maximum, nearly always. And the
        # output has fewer values to divide than the weights have.
        weights = scores().exp_()
        totals = weights.sum(1)
        low, high = map(float, totals.aminmax())
        if low > 1 / MAX_UNSHIFTED_TOTAL and high < MAX_UNSHIFTED_TOTAL:
            return (weights.mT @ value).div_(totals[:, :, None])
    return scores().softmax(1).mT @ value


def _grouped(packing: PackedLayout, heads: int) -> Iterator[slice]:
    start, scores = 0, SCORES_PER_GROUP[device_type(packing.target)]
    while start < len(packing.lengths):
        count = max(1, min(scores // packing.lengths[start] ** 2, MAX_HEADS_PER_GROUP) // heads)
        yield slice(start, start + count)
        start += count


@cache
def fastest_attention(target: torch.device, bf16: bool, head_size: int) -> str:
    """Not every build of torch has the flash kernel for every card and head size, so try it."""
    if target.type != "cuda" or not bf16:
        return GROUPED
    packing = PackedLayout(np.array([70, 33, 2]), target)
    drawn = torch.randn(3, 1, 105, 2, head_size, generator=torch.Generator().manual_seed(0))
    inputs = drawn.to(target, torch.bfloat16).transpose(2, 3)
    try:
        flash, grouped = (
            _KINDS[kind](None, *inputs, None, scaling=0.1, **attention_arguments(kind, packing, 2))[
                0
            ]
            for kind in (FLASH, GROUPED)
        )
        torch.testing.assert_close(flash, grouped, atol=0.05, rtol=0.05)
    except Exception as error:
        warnings.warn(f"Flash attention is not used on {target}: {error}", stacklevel=1)
        return GROUPED
    return FLASH


_KINDS: dict[str, Any] = {FLASH: flash_attention, GROUPED: grouped_attention}
for _kind, _function in _KINDS.items():
    AttentionInterface.register(_kind, _function)
