"""The two-sided losses on sampled edges and on a log's groups."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support import topic_graph
from touchup_pipeline.errors import EncoderError
from touchup_pipeline.finetuning import contrastive, groups
from touchup_pipeline.finetuning.contrastive import ContrastiveObjective, compute_edge_loss
from touchup_pipeline.finetuning.groups import GroupObjective
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.graph.indexing import both_directions
from touchup_pipeline.graph.interactions import Interactions

_, EDGES, TOPICS = topic_graph()
EVERY_NODE = np.ones(240, bool)


def compute_reference_loss(vectors, edges, weights, inclusion, scale):
    scores = scale * vectors @ vectors.T
    is_negative = ~torch.eye(len(vectors), dtype=bool)
    is_negative[*edges] = False
    partitions = (scores.exp() * is_negative / torch.tensor(inclusion)).sum(1)
    positives = scores[*edges]
    losses = torch.logaddexp(positives, partitions[edges[0]].log()) - positives
    return losses @ torch.tensor(weights)


def build_group_objective(graph, batch_size):
    return GroupObjective(graph, ContrastiveObjective(graph, batch_size))


def build_log(baskets):
    numbers = np.repeat(np.arange(len(baskets)), list(map(len, baskets))).astype(np.uint64)
    items = np.concatenate(baskets).astype(np.int32)
    return Interactions(numbers, items, np.zeros(len(items), np.uint8))


@pytest.mark.parametrize("seed", range(3))
def test_the_written_out_gradient_equals_autograd(seed):
    rng, edges = np.random.default_rng(seed), both_directions(EDGES)
    vectors = F.normalize(torch.tensor(rng.normal(size=(240, 6)))).requires_grad_()
    weights, inclusion = rng.random(edges.shape[1]), rng.uniform(0.1, 1, 240)
    expected = compute_reference_loss(vectors, edges, weights, inclusion, 13.0)
    actual = compute_edge_loss(vectors.float(), *edges, weights, inclusion, 13.0)
    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)
    gradients = [torch.autograd.grad(loss, vectors)[0] for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_samples_estimate_the_loss_of_the_entire_graph(is_weighted):
    rng, edges = np.random.default_rng(0), both_directions(EDGES)
    weights = rng.uniform(0.1, 5, EDGES.shape[1]).astype(np.float32) if is_weighted else None
    objective = ContrastiveObjective(TrainingGraph(EDGES, EVERY_NODE, weights=weights), 100)
    vectors = F.normalize(torch.tensor(5 + np.eye(8)[TOPICS] * 4 + rng.normal(size=(240, 8))))
    edge_weights = np.tile(weights, 2).astype(float) if is_weighted else np.ones(edges.shape[1])
    edge_weights *= np.bincount(edges[0], edge_weights)[edges[0]] ** (
        contrastive.DEGREE_EXPONENT - 1
    )
    expected = compute_reference_loss(
        vectors, edges, edge_weights / edge_weights.sum(), np.ones(240), objective.scale
    )
    samples = (objective.nodes(step, rng) for step in range(150))
    losses = [objective.loss(nodes, vectors[nodes].float(), rng).item() for nodes in samples]
    assert np.mean(losses) == pytest.approx(expected.item(), rel=0.03)


def test_the_group_loss_learns_pairs_that_the_graph_lacks():
    rng = np.random.default_rng(0)
    baskets = [rng.choice(np.arange(n % 8, 240, 8), rng.integers(1, 30), False) for n in range(400)]
    graph = TrainingGraph(EDGES[:, :1], EVERY_NODE, groups=build_log(baskets))
    objective = build_group_objective(graph, 60)
    vectors = torch.tensor(rng.normal(size=(240, 16)), dtype=torch.float32, requires_grad=True)
    optimizer = torch.optim.Adam([vectors], 0.1)
    for step in range(80):
        nodes = objective.nodes(step, rng)
        optimizer.zero_grad()
        objective.loss(nodes, vectors[nodes], rng).backward()
        optimizer.step()
    cosines = F.normalize(vectors.detach()) @ F.normalize(vectors.detach()).T
    assert (TOPICS[cosines.topk(10).indices] == TOPICS[:, None]).mean() > 0.95


def test_a_step_reads_a_bounded_span_of_a_huge_group():
    everyone = np.ones(50_000, bool)
    graph = TrainingGraph(EDGES, everyone, groups=build_log([np.arange(50_000), [1, 2], [3]]))
    nodes = build_group_objective(graph, 100).nodes(0, np.random.default_rng(0))
    assert 100 < len(nodes) <= 100 * (groups.ROWS_PER_PASS + 1)


def test_the_group_loss_needs_a_log():
    with pytest.raises(EncoderError, match="needs a log"):
        build_group_objective(TrainingGraph(EDGES, EVERY_NODE), 48)
