"""Node classification."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from touchup_pipeline.evaluation.features import Features
from touchup_pipeline.evaluation.gnn.models import NODES_PER_SAMPLE, WIDTH, Gnn, outputs_for, tuned
from touchup_pipeline.evaluation.gnn.sampler import Layer, NeighborSampler
from touchup_pipeline.evaluation.results import NO_GNN, Cell
from touchup_pipeline.evaluation.settings import BenchmarkSettings, GnnName
from touchup_pipeline.graph.indexing import Nodes, subsample
from touchup_pipeline.graph.stored import EDGE_SPLITS, NODE_SPLITS, StoredGraph

MAX_SAMPLED_VALID_NODES = 8_192
MAX_SAMPLED_TEST_NODES = 100_000


class Classifier(nn.Module):
    """Without a GNN's name, a linear probe."""

    def __init__(self, name: GnnName | None, features: Features, classes: int) -> None:
        super().__init__()
        self.gnn = Gnn(name, features)
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, x: Tensor, layers: list[Layer]) -> Tensor:
        logits: Tensor = self.head(self.gnn(x, layers))
        return logits


class NodeTask:
    """No link is predicted here, so every edge carries messages."""

    can_train = True

    def __init__(self, graph: StoredGraph, device: torch.device) -> None:
        self.labels = torch.as_tensor(graph.classes(), device=device)
        self.train, self.valid, self.test = map(graph.labeled_nodes, NODE_SPLITS)
        self.sampler = NeighborSampler(graph.joined_edges(*EDGE_SPLITS), graph.num_nodes, device)
        self.no_neighbors = NeighborSampler(np.empty((2, 0), np.int64), graph.num_nodes, device)
        if self.sampler.sampled:
            (self.valid,) = subsample(self.valid[None], MAX_SAMPLED_VALID_NODES)
            (self.test,) = subsample(self.test[None], MAX_SAMPLED_TEST_NODES)

    def scored(
        self, features: Features, name: GnnName | None, seed: int, settings: BenchmarkSettings
    ) -> Cell:
        sampler = self.sampler if name else self.no_neighbors

        def loss(model: Classifier, rng: np.random.Generator) -> Tensor:
            nodes = self.train
            if sampler.sampled and len(nodes) > NODES_PER_SAMPLE:
                nodes = rng.choice(nodes, NODES_PER_SAMPLE, replace=False)
            batch = sampler.sample(nodes, rng)
            logits = model(features.standardized(batch.nodes), batch.layers)
            return F.cross_entropy(logits[batch.places(nodes)], self.labels[nodes])

        def right(model: Classifier, nodes: Nodes) -> NDArray[np.float64]:
            guesses = outputs_for(model, features, sampler, nodes).argmax(1)
            return (guesses == self.labels[nodes]).double().cpu().numpy()

        classes = int(self.labels.max()) + 1
        model = tuned(
            lambda: Classifier(name, features, classes).to(features.device),
            loss,
            lambda model: float(right(model, self.valid).mean()),
            seed,
            settings,
        )
        return {f"node/{name or NO_GNN}/accuracy": right(model, self.test)}
