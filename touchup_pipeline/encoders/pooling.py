"""Pool token vectors [B, T, D] under a mask [B, T, 1] into one vector per text."""

from collections.abc import Callable

import torch
from torch import Tensor


def _mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1)


def _mean_sqrt_length(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1).sqrt()


def _max(tokens: Tensor, weights: Tensor) -> Tensor:
    return tokens.masked_fill(weights == 0, -torch.inf).amax(1)


def _first(tokens: Tensor, weights: Tensor) -> Tensor:
    return tokens.gather(1, weights.argmax(1, keepdim=True).expand(-1, 1, tokens.shape[2]))[:, 0]


def _by_position(weights: Tensor) -> Tensor:
    return weights * torch.arange(1, weights.shape[1] + 1, device=weights.device)[:, None]


POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": _first,
    "max": _max,
    "mean": _mean,
    "mean_sqrt_len_tokens": _mean_sqrt_length,
    "weightedmean": lambda tokens, weights: _mean(tokens, _by_position(weights)),
    "lasttoken": lambda tokens, weights: _first(tokens, _by_position(weights)),
}
