from dataclasses import replace

import numpy as np
import pytest
import torch

from touchup_pipeline.finetuning import bank
from touchup_pipeline.finetuning.bank import BankObjective
from touchup_pipeline.finetuning.objective import Shuffled, TrainingGraph
from touchup_pipeline.finetuning.paper import PaperObjective
from touchup_pipeline.finetuning.settings import FinetuneSettings

# A path 0-1-2-3, a lone node 4, and a cold node 5.
GRAPH = TrainingGraph(np.array([[0, 1, 2], [1, 2, 3]]), usable=np.arange(6) < 5)
VECTORS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


RNG = np.random.default_rng(0)


def bank_objective(stored, graph=GRAPH, **settings):
    return BankObjective(graph, stored, FinetuneSettings(**settings), torch.device("cpu"))


def bank_loss(stored, nodes):
    vectors, rng = torch.from_numpy(VECTORS[nodes]), np.random.default_rng(0)
    return bank_objective(stored).loss(np.array(nodes), vectors, rng).item()


def test_paper_loss_by_hand():
    objective = PaperObjective(GRAPH, 3, seed=0)
    vectors = torch.tensor([[2.0, -7.0], [3.0, 4.0], [4.0, 3.0]])
    loss = objective.loss(np.array([0, 1, 3]), vectors, RNG)
    assert loss.item() == pytest.approx(-np.log(0.6) - np.log(1 - 0.8), rel=1e-5)


def test_paper_negatives_are_usable_non_neighbors():
    objective = PaperObjective(GRAPH, 900, seed=0)
    anchors, neighbors, negatives = np.split(objective.nodes(0, RNG), 3)
    assert (abs(anchors - neighbors) == 1).all()
    assert ((abs(anchors - negatives) > 1) | (negatives == 4)).all()
    assert set(negatives) == {0, 1, 2, 3, 4}


def test_paper_copes_with_a_node_linked_to_all():
    triangle = TrainingGraph(np.array([[0, 0, 1], [1, 2, 2]]), np.ones(3, bool))
    objective = PaperObjective(triangle, 6, seed=0)
    assert objective.loss(objective.nodes(0, RNG), torch.ones(6, 2), RNG).item() == pytest.approx(
        0, abs=1e-5
    )


def test_the_banks_gradient_is_that_of_ranking_in_the_whole_graph(monkeypatch):
    monkeypatch.setattr(bank, "HOMOPHILY_WEIGHT", 0)
    monkeypatch.setattr(bank, "DISTILLATION_WEIGHT", 0)
    monkeypatch.setattr(bank, "SCALE", 1.0)
    # With many negatives, a neighbor adds next to nothing to a softmax's denominator.
    rng, count = np.random.default_rng(0), 400
    edges = np.argwhere(np.triu(rng.random((count, count)) < 0.02, 1)).T
    x = torch.tensor(rng.normal(size=(count, 8)), dtype=torch.float32, requires_grad=True)
    linked = torch.zeros(count, count)
    linked[edges[0], edges[1]] = linked[edges[1], edges[0]] = 1
    scores = torch.cosine_similarity(x[:, None], x[None], dim=2)
    negatives = (scores.exp() * (1 - linked - torch.eye(count))).sum(1, keepdim=True)
    degrees = linked.sum(1)
    per_node = (linked * (torch.log(scores.exp() + negatives) - scores)).sum(1) / degrees.clamp(
        min=1
    )
    whole = per_node @ degrees.sqrt() / degrees[degrees > 0].sqrt().mean() / count

    objective = bank_objective(x.detach().numpy(), TrainingGraph(edges, np.ones(count, bool)))
    loss = objective.loss(np.arange(count), x, rng)
    assert loss.item() == pytest.approx(whole.item(), rel=1e-4)
    ours, expected = (torch.autograd.grad(value, x)[0] for value in (loss, whole))
    assert (ours - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("max_negatives", [3, 100])
def test_cold_nodes_never_reach_the_bank_loss(max_negatives, monkeypatch):
    monkeypatch.setattr(bank, "MAX_NEGATIVES", max_negatives)
    changed = VECTORS.copy()
    changed[5] *= -1
    assert bank_loss(changed, [0, 2]) == bank_loss(VECTORS, [0, 2])
    changed[:5] = changed[4::-1]
    assert bank_loss(changed, [0, 2]) != bank_loss(VECTORS, [0, 2])


def test_every_value_comes_once_before_any_comes_again():
    drawn = np.concatenate([Shuffled(np.arange(5), 12, seed=0).batch(step) for step in range(5)])
    assert (np.sort(drawn.reshape(-1, 5)) == np.arange(5)).all()


@pytest.mark.parametrize(("weights", "favored"), [([9, 1, 1], 0), ([1, 9, 1], 2)])
def test_both_objectives_favor_the_heavier_edge(weights, favored):
    graph = replace(GRAPH, weights=np.array(weights, np.float32))
    anchors, neighbors, _ = np.split(PaperObjective(graph, 900, seed=0).nodes(0, RNG), 3)
    assert (neighbors[anchors == 1] == favored).mean() > 0.75

    stored, vector = np.eye(6, dtype=np.float32), torch.eye(6)[[1]].requires_grad_()
    bank_objective(stored, graph).loss(np.array([1]), vector, RNG).backward()
    assert vector.grad[0, favored] < 2 * vector.grad[0, 2 - favored].clamp(max=0)
