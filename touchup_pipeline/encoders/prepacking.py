"""Prepare a CPU's linear layers for inference, as inference runtimes do."""

import torch
from torch import Tensor, nn


class PrepackedLinear(nn.Module):
    """oneDNN's product, on weights that are already in its blocked layout.

    torch's compiler emits the same two operators, but needs a minute and a C++ compiler.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, rows_expected: int) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias  # some models read these themselves
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows_expected)
        self.activation = "none"

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = torch.ops.mkldnn._linear_pointwise(
            x.to(self.weight.dtype), self.packed, self.bias, self.activation, [], "none"
        )
        return output


def prepack(network: nn.Module, rows_expected: int) -> None:
    """Replace bf16 linear layers in place, and fuse the GELU of a BERT-like block into its own."""
    from transformers.activations import GELUActivation  # a static encoder needs no transformers

    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Linear:
                setattr(module, name, PrepackedLinear(child.weight, child.bias, rows_expected))
        match dict(module.named_children()):
            case {
                "dense": PrepackedLinear() as dense,
                "intermediate_act_fn": GELUActivation(),
                **others,
            } if not others:
                dense.activation, module.intermediate_act_fn = "gelu", nn.Identity()
