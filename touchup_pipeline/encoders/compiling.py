"""Compile a network's repeated layer, if the job is long enough to make up for the delay."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

MIN_FLOPS = 5e16
"""This is about two minutes on a data-center GPU. Compiling takes up to half a minute."""


def should_compile(network: nn.Module, tokens: float, target: torch.device) -> bool:
    """`tokens` counts each token once for a forward pass, and twice more for a backward pass."""
    if target.type != "cuda":
        return False
    weights = sum(weight.numel() for weight in repeated_layers(network).parameters())
    return 2 * weights * tokens > MIN_FLOPS


def compile_layers(network: nn.Module) -> None:
    """The layers share one function for any number of tokens, compiled at their first call."""
    for layer in repeated_layers(network):
        layer.compile(dynamic=True)


def eager_fallback(enabled: bool) -> AbstractContextManager[object]:
    """Within this context, a layer that fails to compile runs eagerly.

    Compiling needs Triton, a C compiler and Python's headers, which slim images lack.
    """
    return torch._dynamo.config.patch(suppress_errors=True) if enabled else nullcontext()


def repeated_layers(network: nn.Module) -> nn.ModuleList:
    """The list is empty if the network is not one stack of identical layers, as with a ResNet."""
    stacks = [module for module in network.modules() if isinstance(module, nn.ModuleList)]
    return stacks[0] if len(stacks) == 1 else nn.ModuleList()
