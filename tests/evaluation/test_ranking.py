import sys

import numpy as np
import pytest
import torch

from touchup_pipeline.evaluation import ranking
from touchup_pipeline.evaluation.ranking import LinkRanking, dot_product, mean_rank, rank_metrics
from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import both_directions


def test_ties_get_their_mean_rank():
    assert mean_rank(torch.tensor([0.5]), torch.tensor([[0.9, 0.5, 0.5, 0.1]])) == 3
    assert mean_rank(torch.zeros(1), torch.zeros(1, 1000)) == 501


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_ogb(seed, monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # or ogb asks the network for its version
    from ogb.linkproppred import Evaluator

    generator = torch.Generator().manual_seed(seed)
    true, negatives = (
        torch.randint(30, s, generator=generator).float() for s in ((400,), (400, 40))
    )
    theirs = Evaluator("ogbl-citation2").eval({"y_pred_pos": true, "y_pred_neg": negatives})
    names = {"mrr": "mrr_list", "hits_at_1": "hits@1_list", "hits_at_10": "hits@10_list"}
    expected = {ours: theirs[name].mean().item() for ours, name in names.items()}
    found = rank_metrics(mean_rank(true, negatives).numpy())
    assert {name: values.mean() for name, values in found.items()} == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("negatives", [None, np.arange(39, 0, -3)])
@pytest.mark.parametrize("min_scores_by_row", [2, 100])
def test_filtered_ranks_agree_with_a_plain_loop(seed, negatives, min_scores_by_row, monkeypatch):
    monkeypatch.setattr(ranking, "MIN_SCORES_BY_ROW", min_scores_by_row)
    monkeypatch.setattr(ranking, "QUERIES_PER_BLOCK", (7, 7))
    rng = np.random.default_rng(seed)
    x = rng.integers(-2, 3, size=(40, 3)).astype(np.float32)
    known = np.argwhere(np.triu(rng.random((40, 40)) < 0.2, 1)).T
    candidates = rng.random(40) < 0.8
    held_out, linked = known[:, ::2], set(map(tuple, both_directions(known).T))
    expected = []
    for u, v in both_directions(held_out).T:
        scores = [
            x[u] @ x[n]
            for n in (range(40) if negatives is None else negatives)
            if candidates[n] and n != u and (u, n) not in linked
        ]
        expected.append(1 + sum((r > x[u] @ x[v]) + (r == x[u] @ x[v]) / 2 for r in scores))
    task = LinkRanking(both_directions(held_out), Adjacency(known, 40), candidates, negatives)
    found = task.evaluate(dot_product(torch.from_numpy(x[task.nodes]), task.nodes))
    assert (1 / found["mrr"]).tolist() == pytest.approx(expected)


def test_nan_is_refused_rather_than_ranked_first():
    with pytest.raises(ValueError, match="not finite"):
        dot_product(torch.full((3, 2), torch.nan))


def test_pooled_rankings_count_each_link_once():
    rng = np.random.default_rng(0)
    x, cpu = rng.normal(size=(90, 3)).astype(np.float32), torch.device("cpu")
    parts = [
        LinkRanking(links, Adjacency(links, 90), np.ones(90, bool), rng.permutation(90)[:20])
        for links in np.split(rng.permutation(90)[:24].reshape(2, -1), [3], axis=1)
    ]
    expected = np.concatenate([part.evaluate(part.cosine(x, cpu))["mrr"] for part in parts]).mean()
    pooled = ranking.PooledRanking(parts)
    for vectors in (x, x[pooled.nodes]):
        assert pooled.cosine_mrr(vectors, cpu) == pytest.approx(expected)
