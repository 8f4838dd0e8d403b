"""The benchmark's GNNs, and how one is fitted."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from touchup_pipeline.evaluation.features import Features
from touchup_pipeline.evaluation.gnn.sampler import FANOUTS, Layer, NeighborSampler
from touchup_pipeline.evaluation.settings import BenchmarkSettings, GnnName
from touchup_pipeline.graph.indexing import Nodes
from touchup_pipeline.runtime.progress import progress_bar

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script`")  # for pooling layers, unused here
    from torch_geometric.nn import GATv2Conv, GCNConv, SAGEConv

CONVOLUTIONS = {"sage": SAGEConv, "gcn": partial(GCNConv, normalize=False), "gatv2": GATv2Conv}
WIDTH = 128
STEPS_PER_VALIDATION = 10
EARLY_STEPS = 40
"""After these a model changes slowly, and is validated half as often."""
PATIENCE_STEPS = 30
NODES_PER_SAMPLE = 4_096
MAX_NODES_AT_ONCE = 300_000
"""Up to here, each of several samples would only reach most of the graph again."""


class Gnn(nn.Module):
    """A projection of the features, to which each convolution adds."""

    def __init__(self, name: GnnName | None, features: Features, scale: float = 1.0) -> None:
        super().__init__()
        self.name, self.scale = name, scale
        # A CPU has a sparse mean in bf16, but no sparse sum.
        self.uses_bf16 = features.allows_bf16 and name == "sage"
        self.projection = nn.Linear(features.width, WIDTH)
        self.convolutions = nn.ModuleList(
            [CONVOLUTIONS[name](WIDTH, WIDTH) for _ in FANOUTS] if name else []
        )

    def forward(self, x: Tensor, layers: list[Layer]) -> Tensor:
        with torch.autocast("cpu", enabled=self.uses_bf16):
            return self._propagate(x, layers).float()

    def _propagate(self, x: Tensor, layers: list[Layer]) -> Tensor:
        hidden = F.linear(x, self.scale * self.projection.weight, self.projection.bias)
        for convolution, layer in zip(self.convolutions, layers, strict=False):
            senders = F.elu(hidden)
            if self.name == "gcn":
                change = convolution(senders, layer.normalized)
            else:
                edges = layer.matrix.to(senders.dtype) if self.name == "sage" else layer.edge_index
                change = convolution((senders, _first(senders, layer.receivers)), edges)
            hidden = _first(hidden, layer.receivers) + change
        return hidden


def _first(rows: Tensor, count: int) -> Tensor:
    """A slice of every row would cost a copy of the gradient."""
    return rows if count == len(rows) else rows[:count]


@torch.no_grad()
def outputs_for(
    model: nn.Module, features: Features, sampler: NeighborSampler, nodes: Nodes
) -> Tensor:
    """A sample of neighbors is the same at each call, so that scores compare."""
    rng = np.random.default_rng(0)
    size = NODES_PER_SAMPLE if sampler.adjacency.num_nodes > MAX_NODES_AT_ONCE else len(nodes)
    parts = []
    for start in range(0, len(nodes), size):
        near = sampler.sample(nodes[start : start + size], rng)
        outputs = model(features.standardized(near.nodes), near.layers)
        parts.append(outputs[near.places(nodes[start : start + size])])
    return torch.cat(parts)


def tuned[Model: nn.Module](
    build: Callable[[], Model],
    loss: Callable[[Model, np.random.Generator], Tensor],
    validate: Callable[[Model], float],
    seed: int,
    settings: BenchmarkSettings,
) -> Model:
    """The model at the learning rate and the step with the best validation score."""
    fitted = []
    for rate in settings.chosen("learning_rates"):
        torch.manual_seed(seed)
        fitted.append(_fit(build(), loss, validate, rate, seed, settings.steps))
    return max(fitted, key=lambda scored: scored[0])[1]


@contextmanager
def _quick_products() -> Iterator[None]:
    """Let fp32 products use TF32 on a GPU, and oneDNN on a CPU, where it is twice as fast."""
    usual = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(usual)


def _fit[Model: nn.Module](
    model: Model,
    loss: Callable[[Model, np.random.Generator], Tensor],
    validate: Callable[[Model], float],
    rate: float,
    seed: int,
    steps: int,
) -> tuple[float, Model]:
    rng = np.random.default_rng(seed)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    best, best_step, best_weights = -np.inf, 0, model.state_dict()
    with _quick_products(), progress_bar("training a GNN", steps, "steps") as bar:
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            loss(model, rng).backward()
            optimizer.step()
            bar.update()
            if step % (STEPS_PER_VALIDATION * (1 if step <= EARLY_STEPS else 2)) and step < steps:
                continue
            if (score := validate(model)) > best:
                best, best_step, best_weights = score, step, copy.deepcopy(model.state_dict())
            elif step - best_step >= PATIENCE_STEPS:
                break
    model.load_state_dict(best_weights)
    return best, model
