"""Run training steps. No step reads a value back from the device, so a GPU never waits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.both import towers
from touchup_pipeline.errors import EncoderError
from touchup_pipeline.finetuning.objective import Objective
from touchup_pipeline.finetuning.optimizer import Optimizer
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.indexing import Nodes
from touchup_pipeline.runtime.distributed.ranks import Ranks

FORWARD_PASSES_PER_TRAINING_PASS = 3
"""A backward pass costs about as much as two forward passes."""


class Trainer:
    """Each rank encodes its own part of a batch, and every rank computes the whole batch's loss."""

    def __init__(
        self,
        encoder: Encoder,
        objective: Objective,
        items: Sequence[Any],
        settings: FinetuneSettings,
        passes: int,
        ranks: Ranks,
        validation_nodes: Nodes | None = None,
        edge_count: int = 1,
    ) -> None:
        self.encoder, self.objective, self.ranks = encoder, objective, ranks
        self.seed = settings.seed
        self.num_steps = math.ceil(passes / objective.passes_per_step)
        self.optimizer = Optimizer(
            encoder, settings, self.num_steps, objective.passes_per_step, ranks, edge_count
        )
        local_passes = self.num_steps * objective.passes_per_step // ranks.world_size
        needed = np.ones(len(items), bool)
        if local_passes < len(items):  # tokenize or decode only the items that will be sampled
            needed = self._needed_nodes(len(items), validation_nodes)
        self._rows = np.cumsum(needed) - 1
        checked = [encoder.checked(items[node]) for node in np.flatnonzero(needed).tolist()]
        self._inputs = encoder.prepare(checked)
        ranks.wait_until_prepared()
        encoder.expect(self._inputs, FORWARD_PASSES_PER_TRAINING_PASS * local_passes)

    def train_step(self, step: int) -> Tensor:
        """Update the weights on the batch with this number, and return its loss."""
        nodes, rng = self._sample(step)
        self.encoder.seed_step(rng.spawn(1)[0])
        rows = self._rows[nodes[self.ranks.local_rows]]
        local = self._forward(rows)
        vectors = self.ranks.all_gather(local.detach(), len(nodes)).requires_grad_()
        # A rank that runs out of memory retries alone, while the others wait in `all_reduce`.
        while (found := self._loss_and_gradient(nodes, vectors, rng)) is None:
            del local
            self._free_memory_for_loss()
            local, (_, rng) = self._forward(rows), self._sample(step)
        loss, gradient = found
        while not self._backward(local, gradient[self.ranks.local_rows]):
            del local
            self._use_less_memory()
            local = self._forward(rows)
        self.optimizer.step()
        return loss

    @torch.no_grad()
    def embed(self, nodes: Nodes) -> Tensor:
        """Embed validation nodes with the current weights."""
        self.encoder.weights_changed()
        local = self.encoder.forward(self._inputs, self._rows[nodes[self.ranks.local_rows]])
        return self.ranks.all_gather(local, len(nodes))

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": self._tensors, "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(state["tensors"][name])
        self.optimizer.load_state_dict(state["optimizer"])

    @property
    def _tensors(self) -> dict[str, Tensor]:
        """The trainable weights and the objective's state. Frozen weights need no saving."""
        weights = {name: weight.detach() for name, weight in self.optimizer.weights.items()}
        return weights | self.objective.state

    def _needed_nodes(self, num_nodes: int, validation_nodes: Nodes | None) -> NDArray[np.bool_]:
        needed = np.zeros(num_nodes, bool)
        for step in range(self.num_steps):
            needed[self._sample(step)[0][self.ranks.local_rows]] = True
        if validation_nodes is not None:
            needed[validation_nodes[self.ranks.local_rows]] = True
        needed[0] = True  # there may be more ranks than nodes
        return needed

    def _sample(self, step: int) -> tuple[Nodes, np.random.Generator]:
        rng = np.random.default_rng([self.seed, step])
        return self.objective.nodes(step, rng), rng

    def _forward(self, rows: Nodes) -> Tensor:
        while True:
            try:
                return self.encoder.forward(self._inputs, rows)
            except torch.OutOfMemoryError:
                self._use_less_memory()

    def _loss_and_gradient(
        self, nodes: Nodes, vectors: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor] | None:
        """Return None if memory ran out."""
        try:
            loss = self.objective.loss(nodes, vectors, rng)
            (gradient,) = torch.autograd.grad(self.optimizer.scaler.scale(loss), vectors)
        except torch.OutOfMemoryError:
            return None
        return loss.detach(), gradient

    def _backward(self, local: Tensor, gradient: Tensor) -> bool:
        """Return False if memory ran out."""
        try:
            if len(local):
                self.optimizer.gradients.backward(local, gradient)
        except torch.OutOfMemoryError:
            return False
        return True

    def _free_memory_for_loss(self) -> None:
        """Keeping no activations is all that the encoder can do. Smaller batches would not help."""
        if all(tower.gradient_checkpointing for tower in towers(self.encoder)):
            raise EncoderError(
                f"{self.encoder.device.target} runs out of memory in the loss, which scores the "
                "whole batch at once. Lower finetune.batch_size."
            )
        for tower in towers(self.encoder):
            tower.gradient_checkpointing = True

    def _use_less_memory(self) -> None:
        if not towers(self.encoder):
            raise EncoderError(
                f"{self.encoder.device.target} runs out of memory. Lower finetune.batch_size or "
                "finetune.max_bigrams."
            )
        for tower in towers(self.encoder):
            tower.use_less_memory(training=True)
