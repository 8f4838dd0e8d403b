"""Link prediction, for nodes that have edges and for new ones."""

import math
from collections.abc import Callable, Container, Iterable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from touchup_pipeline.evaluation.features import Features
from touchup_pipeline.evaluation.gnn.models import WIDTH, Gnn, outputs_for, tuned
from touchup_pipeline.evaluation.gnn.sampler import Layer, NeighborSampler
from touchup_pipeline.evaluation.protocol import MODEL_VALIDATION, TEST, held_out_ranking
from touchup_pipeline.evaluation.ranking import LinkRanking, Scorer, dot_product
from touchup_pipeline.evaluation.results import NO_GNN, Cell
from touchup_pipeline.evaluation.settings import BenchmarkSettings, GnnName, Task
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.device import to_device

MAX_TARGETS = 1_024
MAX_NEGATIVES = 2_048
TARGET_SHARE = 0.25


class LinkModel(nn.Module):
    """A pair scores its GNN vectors' dot product plus a learned multiple of its features' own."""

    def __init__(self, name: GnnName, features: Features) -> None:
        super().__init__()
        self.gnn = Gnn(name, features, scale=math.sqrt(features.width))
        self.log_feature_weight = nn.Parameter(torch.tensor(math.log(10.0)))

    def forward(self, x: Tensor, layers: list[Layer]) -> Tensor:
        hidden: Tensor = self.gnn(x, layers)
        return hidden / math.sqrt(WIDTH)


class LinkTasks:
    """Trains on training edges, chooses on validation edges, and ranks test edges."""

    def __init__(self, graph: StoredGraph, tasks: Iterable[Task], device: torch.device) -> None:
        self.train = graph.edges("train")
        self.sampler = NeighborSampler(self.train, graph.num_nodes, device)
        linked = self.sampler.adjacency.degrees > 0
        self.negatives = np.flatnonzero(linked if graph.log_info else ~graph.filled("cold"))
        self.tests = {
            task: ranking
            for task in tasks
            if (ranking := held_out_ranking(graph, "test", TEST, task == "cold"))
        }
        self.valid = held_out_ranking(graph, "valid", MODEL_VALIDATION)
        self.can_train = bool(self.train.size and self.valid)

    def evaluate(
        self,
        model: str,
        scorer: Callable[[LinkRanking], Scorer],
        tasks: Container[str] = ("link", "cold"),
    ) -> Cell:
        return {
            f"{task}/{model}/{metric}": values
            for task, test in self.tests.items()
            if task in tasks
            for metric, values in test.evaluate(scorer(test)).items()
        }

    def scored(
        self, features: Features, name: GnnName | None, seed: int, settings: BenchmarkSettings
    ) -> Cell:
        if name is None:
            return self.evaluate(
                NO_GNN, lambda test: test.cosine(features.vectors, features.device)
            )
        model = self._fitted(features, name, seed, settings)
        return self.evaluate(name, partial(self._scorer, model, features))

    def _fitted(
        self, features: Features, name: GnnName, seed: int, settings: BenchmarkSettings
    ) -> LinkModel:
        valid = self.valid
        assert valid
        return tuned(
            lambda: LinkModel(name, features).to(features.device),
            lambda model, rng: self._loss(model, features, rng),
            lambda model: valid.mrr(self._scorer(model, features, valid)),
            seed,
            settings,
        )

    def _scorer(self, model: LinkModel, features: Features, ranking: LinkRanking) -> Scorer:
        z = outputs_for(model, features, self.sampler, ranking.nodes)
        x = features.standardized(ranking.nodes) * (model.log_feature_weight.detach() / 2).exp()
        return dot_product(torch.cat([z, x], 1), ranking.nodes)

    def _loss(self, model: LinkModel, features: Features, rng: np.random.Generator) -> Tensor:
        """Softmax of each target edge against drawn nodes. Targets carry no messages."""
        count = self.train.shape[1]
        chosen = rng.choice(count, min(MAX_TARGETS, math.ceil(TARGET_SHARE * count)), False)
        sources, targets = edges = rng.permuted(self.train[:, chosen], axis=0)
        negatives = rng.choice(self.negatives, min(MAX_NEGATIVES, len(self.negatives)), False)
        batch = self.sampler.sample(np.concatenate([*edges, negatives]), rng, without=edges)
        x = features.standardized(batch.nodes)
        z = model(x, batch.layers)
        places = [batch.places(nodes) for nodes in (sources, targets, negatives)]
        z_sources, z_targets, z_negatives = (z.index_select(0, place) for place in places)
        x_sources, x_targets, x_negatives = (x[place] for place in places)
        weight = model.log_feature_weight.exp()
        near = (z_sources * z_targets).sum(1) + weight * (x_sources * x_targets).sum(1)
        far = z_sources @ z_negatives.T + weight * (x_sources @ x_negatives.T)
        own = to_device(sources[:, None] == negatives, far.device)
        return F.softplus(far.masked_fill(own, -torch.inf).logsumexp(1) - near).mean()
