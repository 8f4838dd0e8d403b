"""Neural Common Neighbor (Wang, Yang and Zhang, 2023), written from the paper, as a strong peer."""

import copy
import time
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, diags_array, eye_array
from torch import Tensor, nn

from touchup_pipeline.evaluation.protocol import MODEL_VALIDATION, TEST, held_out_ranking
from touchup_pipeline.evaluation.ranking import Scorer
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.catalog import symmetric
from touchup_pipeline.runtime.memory import reusing_memory

WIDTH = 128
NEGATIVES = 64
MAX_BATCH = 128
MAX_STEPS, STEPS_PER_VALIDATION, PATIENCE = 3_000, 100, 3
LEARNING_RATE, DROPOUT = 0.003, 0.3


def sparse_product(matrix: csr_array, dense: Tensor) -> Tensor:
    indices, starts = (torch.from_numpy(part).long() for part in (matrix.indices, matrix.indptr))
    weights = torch.from_numpy(matrix.data).float()
    return F.embedding_bag(
        indices, dense, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class Ncn(nn.Module):
    """A GCN, and then an MLP on h_u ⊙ h_v and on the sum of the common neighbors' h."""

    def __init__(self, features: int, dropout: float) -> None:
        super().__init__()
        self.input = nn.Sequential(nn.Dropout(dropout), nn.Linear(features, WIDTH))
        self.convolution = nn.Linear(WIDTH, WIDTH)
        self.pair, self.common = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()) for _ in "uv")
        self.output = nn.Sequential(
            nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1)
        )

    def embed(self, x: Tensor, adjacency: csr_array) -> Tensor:
        looped = adjacency + eye_array(adjacency.shape[0], dtype=np.float32)
        scale, hidden = diags_array(looped.sum(1) ** -0.5), self.input(x)
        return hidden + self.convolution(sparse_product((scale @ looped @ scale).tocsr(), hidden))

    def score(self, products: Tensor, common: csr_array, hidden: Tensor) -> Tensor:
        return self.output(self.pair(products) + self.common(sparse_product(common, hidden)))[:, 0]

    @torch.no_grad()
    def scorer(self, x: Tensor, adjacency: csr_array) -> Scorer:
        hidden = self.eval().embed(x, adjacency)

        def row(source: int) -> Tensor:
            common = adjacency[[source]].T.multiply(adjacency).T.tocsr()
            return self.score(hidden * hidden[source], common, hidden)

        return lambda sources, columns: torch.stack(list(map(row, sources.tolist())))


@reusing_memory()
def ncn(graph: StoredGraph, feature_sets: list[np.ndarray]) -> dict[str, float]:
    """Its test MRR with the features that validate best, and the CPU seconds for each set."""
    started = time.process_time()
    adjacency = symmetric(graph.edges("train"), None, graph.num_nodes)
    fits = [(*_fit(graph, x, adjacency), x) for x in map(_standardized, feature_sets)]
    _, model, x = max(fits, key=lambda fit: fit[0])
    scorer = model.scorer(x, adjacency)
    found = {
        task: held_out_ranking(graph, "test", TEST, task == "cold").mrr(scorer)
        for task in ("link", "cold")
    }
    return found | {"seconds": (time.process_time() - started) / len(fits)}


def _standardized(vectors: np.ndarray) -> Tensor:
    unit = F.normalize(torch.from_numpy(vectors))
    return F.normalize(unit - unit.mean(0)) * unit.shape[1] ** 0.5


def _fit(graph: StoredGraph, x: Tensor, adjacency: csr_array) -> tuple[float, Ncn]:
    torch.manual_seed(0)
    rng, edges, model = np.random.default_rng(0), graph.edges("train"), Ncn(x.shape[1], DROPOUT)
    valid = held_out_ranking(graph, "valid", replace(MODEL_VALIDATION, max_queries=600))
    warm = np.flatnonzero(~graph.filled("cold"))
    optimizer, best, misses = torch.optim.Adam(model.parameters(), LEARNING_RATE), (-1.0, model), 0
    for step in range(1, MAX_STEPS + 1):
        batch = edges[:, rng.choice(edges.shape[1], min(MAX_BATCH, edges.shape[1] // 5), False)]
        rest = adjacency - symmetric(batch, None, len(x))  # the paper removes the target links
        sources, targets = rng.permuted(batch, axis=0)
        u = np.tile(sources, 1 + NEGATIVES)
        v = np.concatenate([targets, rng.choice(warm, NEGATIVES * len(sources))])
        hidden = model.train().embed(x, rest)
        scores = model.score(hidden[u] * hidden[v], rest[u].multiply(rest[v]).tocsr(), hidden)
        optimizer.zero_grad()
        # The paper's binary cross-entropy did worse on validation than this softmax.
        (-scores.view(1 + NEGATIVES, -1).log_softmax(0)[0].mean()).backward()
        optimizer.step()
        if step % STEPS_PER_VALIDATION == 0:
            mrr = valid.mrr(model.scorer(x, adjacency))
            best, misses = ((mrr, copy.deepcopy(model)), 0) if mrr > best[0] else (best, misses + 1)
            if misses == PATIENCE:
                break
    return best
