"""Train low-rank adapters in place of an encoder's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.both import towers
from touchup_pipeline.encoders.settings import DEFAULT_TEXT_MODEL
from touchup_pipeline.encoders.tower import Tower
from touchup_pipeline.errors import require


@contextmanager
def low_rank_adapters(encoder: Encoder, rank: int | None, seed: int) -> Iterator[None]:
    """Train only LoRA adapters within this context, and merge them into the weights on exit."""
    if rank is None:
        yield
        return
    require(
        bool(towers(encoder)),
        "finetune.lora_rank needs a transformer, but encoder.model is a static model. Unset it, or "
        f"set encoder.model to one such as {DEFAULT_TEXT_MODEL}.",
    )
    from peft import LoraConfig, get_peft_model  # takes seconds to import

    adapted = []
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        for tower in towers(encoder):
            layers = _adaptable(tower.backbone)
            config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers)
            adapted.append(get_peft_model(tower.backbone, config).eval())
    originals = [pair for tower in towers(encoder) for pair in _halve_frozen_weights(tower)]
    try:
        yield
    finally:
        for weight, original in originals:
            weight.data = original.to(weight.device)
        for model in adapted:
            model.merge_and_unload().requires_grad_(True)
        encoder.weights_changed()


def _halve_frozen_weights(tower: Tower) -> Iterator[tuple[Tensor, Tensor]]:
    """Autocast would round these at every step. Their fp32 values wait on the host."""
    for layer in tower.network.modules() if tower.device.half and tower.half_layers else ():
        if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
            yield layer.weight, layer.weight.data.cpu()
            layer.weight.data = layer.weight.data.to(tower.device.dtype)


def _adaptable(backbone: nn.Module) -> str | list[str]:
    layers = dict(backbone.named_modules())
    plain = [n for n, layer in layers.items() if isinstance(layer, nn.Conv2d) and layer.groups == 1]
    has_linear = any(isinstance(layer, nn.Linear) for layer in layers.values())
    return plain if plain and not has_linear else "all-linear"
