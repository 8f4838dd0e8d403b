"""The optimizer, its learning rates and their schedule."""

import copy
import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.both import find_static_encoder, towers
from touchup_pipeline.encoders.compiling import repeated_layers
from touchup_pipeline.encoders.tower import Tower
from touchup_pipeline.finetuning.gradients import Gradients
from touchup_pipeline.finetuning.settings import MIN_BATCH_SIZE, FinetuneSettings
from touchup_pipeline.finetuning.table import TableOptimizer
from touchup_pipeline.runtime.distributed.ranks import Ranks

WARMUP_SHARE = 0.1
IMAGE_RATE_FACTOR = 0.25
LORA_RATE_FACTOR = 10.0
EMBEDDING_RATE_FACTOR = 3.0
"""A token's embedding has a gradient only in the few steps whose batch contains the token."""
MAX_GRADIENT_NORM = 1.0


def default_learning_rate(tower: Tower, lora: bool, batch_size: int) -> float:
    """Wider networks need smaller steps: for text, 1e-3 at 128 units, 2e-4 at 384, 7e-5 at 768."""
    rate = 1e-3 * math.pow(128 / min(tower.width, 1024), 1.5)
    rate *= math.sqrt(max(1, batch_size / MIN_BATCH_SIZE))
    if tower.modality == "image":
        rate *= IMAGE_RATE_FACTOR
    return rate * LORA_RATE_FACTOR if lora else rate


class Optimizer:
    """AdamW with gradient clipping, and a linear warmup and decay of the learning rate.

    A static encoder's table is updated by a `TableOptimizer` instead.
    """

    def __init__(
        self,
        encoder: Encoder,
        settings: FinetuneSettings,
        steps: int,
        batch_size: int,
        ranks: Ranks,
        edge_count: int,
    ) -> None:
        self.weights = {n: w for n, w in encoder.network.named_parameters() if w.requires_grad}
        self.rates = [
            settings.learning_rate
            or default_learning_rate(tower, bool(settings.lora_rank), batch_size)
            for tower in towers(encoder)
        ]
        groups = [
            {"params": weights, "lr": rate * factor}
            for tower, rate in zip(towers(encoder), self.rates, strict=True)
            for factor, weights in _by_rate_factor(tower).items()
        ]
        self.adamw = torch.optim.AdamW(groups or [{"params": []}], fused=True)
        is_fp16 = any(tower.device.half == "fp16" for tower in towers(encoder))
        self.scaler = torch.GradScaler(encoder.device.target.type, enabled=is_fp16)
        """Scales the loss up, since small gradients vanish in fp16."""
        warmup = math.ceil(WARMUP_SHARE * steps)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(
            self.adamw,
            lambda step: min((step + 1) / warmup, max(0, steps - step) / (steps - warmup + 1)),
        )
        self.table_optimizer, sparse_weights = None, []
        if static := find_static_encoder(encoder):
            # Beside an image model, `learning_rate` is that model's.
            rate = settings.learning_rate if static is encoder else None
            self.table_optimizer = TableOptimizer(static, rate, steps, edge_count, ranks)
            self.rates = self.rates or [self.table_optimizer.learning_rate]
            sparse_weights = [static.network.weight]
        self.gradients = Gradients(_buckets(encoder), ranks, encoder.device.target, sparse_weights)

    def step(self) -> None:
        self.gradients.all_reduce()
        if self.table_optimizer:
            loss_scale = self.scaler.scale(self.gradients.buffer.new_ones(()))
            self.table_optimizer.update_rows(self.scheduler.last_epoch, loss_scale)
        self.scaler.unscale_(self.adamw)
        nn.utils.clip_grad_norm_(self.weights.values(), MAX_GRADIENT_NORM)
        self.scaler.step(self.adamw)
        self.scaler.update()
        self.scheduler.step()
        self.gradients.buffer.zero_()

    def state_dict(self) -> dict[str, Any]:
        return {
            "adamw": self.adamw.state_dict(),
            "scheduler": self.scheduler.state_dict(),
            "scaler": self.scaler.state_dict(),
            "second_moments": self.table_optimizer and self.table_optimizer.second_moments,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adamw.load_state_dict(copy.deepcopy(state["adamw"]))  # it keeps the given tensors
        self.scheduler.load_state_dict(state["scheduler"])
        if self.table_optimizer:
            self.table_optimizer.second_moments.copy_(state["second_moments"])
        if state.get("scaler"):  # the run may have begun on a device without fp16
            self.scaler.load_state_dict(state["scaler"])


def _by_rate_factor(tower: Tower) -> dict[float, list[nn.Parameter]]:
    words = tower.backbone.get_input_embeddings().weight if tower.modality == "text" else None
    groups = defaultdict(list)
    for weight in tower.network.parameters():
        if weight.requires_grad:
            groups[EMBEDDING_RATE_FACTOR if weight is words else 1.0].append(weight)
    return groups


def _buckets(encoder: Encoder) -> list[list[nn.Parameter]]:
    """The trainable weights of each layer, in the backward pass's order, and then all others."""
    layers = [layer for tower in towers(encoder) for layer in repeated_layers(tower.network)]
    buckets, seen = [], set[nn.Parameter]()
    for module in (*reversed(layers), nn.ModuleList(tower.network for tower in towers(encoder))):
        buckets.append([w for w in module.parameters() if w.requires_grad and w not in seen])
        seen.update(buckets[-1])
    return list(filter(None, buckets))
