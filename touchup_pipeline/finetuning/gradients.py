"""Hold the gradients in one buffer, and sum them over the ranks during the backward pass."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from touchup_pipeline.runtime.distributed.ranks import Ranks


class Gradients:
    """Each bucket is summed as soon as it and those before it are complete.

    `DistributedDataParallel` does the same, but fails if a rank has no items in a step, or
    repeats its backward pass after running out of memory.
    """

    def __init__(
        self,
        buckets: Sequence[Sequence[nn.Parameter]],
        ranks: Ranks,
        device: torch.device,
        sparse_weights: Sequence[nn.Parameter] = (),
    ) -> None:
        """The backward pass reaches `sparse_weights` too, but their module keeps their gradient."""
        self.buckets, self.ranks, self.sparse_weights = buckets, ranks, sparse_weights
        weights = [weight for bucket in buckets for weight in bucket]
        sizes = [weight.numel() for weight in weights]
        self.buffer = torch.zeros(sum(sizes), device=device)
        for weight, gradient in zip(weights, self.buffer.split(sizes), strict=True):
            weight.grad = gradient.view_as(weight)  # dense, also where sparse gradients add to it
        self._parts = self.buffer.split([sum(w.numel() for w in bucket) for bucket in buckets])
        self._sums: list[torch.distributed.Work] = []

    def backward(self, outputs: Tensor, gradient: Tensor) -> None:
        """After a failure it may be called again, and computes the buckets that were not sent."""
        unsent = range(len(self._sums), len(self.buckets))
        missing = [len(bucket) for bucket in self.buckets]

        def arrived(bucket: int, weight: Tensor) -> None:
            missing[bucket] -= 1
            while len(self._sums) < len(missing) and not missing[len(self._sums)]:
                self._send_next()

        weights = {weight: bucket for bucket in unsent for weight in self.buckets[bucket]}
        with ExitStack() as hooks:
            for weight, bucket in weights.items() if self.ranks.world_size > 1 else ():
                hook = weight.register_post_accumulate_grad_hook(partial(arrived, bucket))
                hooks.enter_context(hook)
            try:
                outputs.backward(gradient, inputs=[*weights, *self.sparse_weights])
            except torch.OutOfMemoryError:
                for part in self._parts[len(self._sums) :]:
                    part.zero_()
                raise

    def all_reduce(self) -> None:
        """Send the remaining buckets, and wait for all the sums."""
        while self.ranks.world_size > 1 and len(self._sums) < len(self.buckets):
            self._send_next()
        for work in self._sums:
            work.wait()
        self._sums.clear()

    def _send_next(self) -> None:
        part = self._parts[len(self._sums)]
        self._sums.append(torch.distributed.all_reduce(part, async_op=True))
