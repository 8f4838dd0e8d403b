import math
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse

from touchup_pipeline import feature_homophily
from touchup_pipeline.evaluation import homophily as score
from touchup_pipeline.evaluation.verdict import verdict


def direct(x, edges):
    a, b = np.asarray(x, np.float64)[edges]
    mean = np.concatenate([a, b]).mean(0)
    a, b = a - mean, b - mean
    return (a * b).sum() / np.sqrt((a * a).sum()) / np.sqrt((b * b).sum())


def test_by_hand():
    x = [[1.0], [1.0], [-1.0], [-1.0]]
    assert feature_homophily(x, [[0, 2], [1, 3]]) == pytest.approx(1)
    assert feature_homophily(x, [[0, 3], [2, 1]]) == pytest.approx(-1)
    assert feature_homophily(x, [[0, 2, 0, 3], [1, 3, 2, 1]]) == pytest.approx(0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [("f4", 0, 1), ("f4", 1e5, 1), ("f8", 1e10, 1), ("f2", 10, 1), ("f4", 0, 1e30), ("i8", 0, 9)],
)
def test_agrees_with_float64(seed, dtype, offset, scale):
    rng = np.random.default_rng(seed)
    groups = rng.integers(5, size=300)
    x = ((rng.normal(size=(5, 24))[groups] + rng.normal(size=(300, 24))) * scale + offset).astype(
        dtype
    )
    edges = rng.integers(250, size=(2, 4000))
    edges = edges[:, (groups[edges[0]] == groups[edges[1]]) | (rng.random(4000) < 0.1)]
    assert feature_homophily(x, edges) == pytest.approx(direct(x, edges), abs=1e-6)


def test_blocks_and_hubs_change_nothing(monkeypatch):
    monkeypatch.setattr(score, "VALUES_PER_BLOCK", 64)
    monkeypatch.setattr(score, "CENTERED_VALUES_HELD", 500)
    monkeypatch.setattr(score, "EDGES_PER_SUM", 7)
    rng = np.random.default_rng(0)
    x, edges = rng.normal(size=(100, 13)), rng.zipf(1.5, size=(2, 900)) % 100
    before = x.copy(), edges.copy()
    assert feature_homophily(x, edges) == pytest.approx(direct(x, edges), abs=1e-6)
    assert (x == before[0]).all() and (edges == before[1]).all()


@pytest.mark.parametrize("offset", [0, 20, 1e4])
def test_one_direction_stands_for_both_at_a_hub_too(offset):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(3000, 16)) + offset).astype(np.float32)
    edges = np.stack([rng.zipf(2, 20_000) % 3000, rng.integers(2900, size=20_000)])
    x[2950:][~np.isin(np.arange(2950, 3000), edges)] = np.nan  # no edge reaches these
    expected = direct(x, np.concatenate([edges, edges[::-1]], axis=1))
    assert score.undirected_homophily(x, edges) == pytest.approx(expected, abs=1e-6)


def test_takes_tensors_and_mapped_files(tmp_path):
    x, edges = torch.randn(20, 4, requires_grad=True), torch.randint(20, (2, 50))
    np.save(tmp_path / "x.npy", x.detach())
    expected = pytest.approx(direct(x.detach().numpy(), edges.numpy()), abs=1e-6)
    assert feature_homophily(x, edges) == expected
    assert feature_homophily(np.load(tmp_path / "x.npy", mmap_mode="r"), edges.int()) == expected


def test_memory_is_far_below_edges_times_dimensions():
    rng = np.random.default_rng(0)
    x, edges = rng.random((1000, 256), np.float32), rng.integers(1000, size=(2, 500_000))
    tracemalloc.start()
    feature_homophily(x, edges)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000 * 256 * 4 / 20


def test_undefined_is_nan():
    assert math.isnan(feature_homophily(np.full((3, 2), 0.1), [[0, 1, 2], [1, 2, 0]]))
    assert math.isnan(feature_homophily(np.eye(3), np.empty((2, 0), int)))


@pytest.mark.parametrize(
    ("x", "edges", "message"),
    [
        (np.eye(3), [[0], [3]], "there are 3"),
        (np.eye(3), [[-1], [0]], "there are 3"),
        (np.eye(3), [[0, 1], [1, 2], [0, 2]], r"\[2, E\]"),
        (np.eye(3), [[0.5], [1]], "whole numbers"),
        ([[0.0], [np.nan]], [[0], [1]], "not finite"),
    ],
)
def test_bad_input(x, edges, message):
    with pytest.raises(ValueError, match=message):
        feature_homophily(x, edges)


def test_verdicts():
    assert "likely to help" in verdict(0.17, 30)
    assert "may help" in verdict(0.4, 30)
    assert "expect little" in verdict(0.8, 30)
    assert "undefined" in verdict(None, 30)
    assert verdict(0.17, 29).startswith("Too few")


def test_a_weight_counts_as_that_many_edges():
    rng = np.random.default_rng(0)
    x, edges, weights = rng.normal(size=(30, 4)), rng.integers(30, size=(2, 90)), np.arange(90) + 1
    expected = feature_homophily(x, edges.repeat(weights, axis=1))
    assert feature_homophily(x, edges, weights) == pytest.approx(expected, abs=1e-5)
    assert abs(feature_homophily(x, edges) - expected) > 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_sparse_features_and_adjacency_give_the_dense_result(seed):
    rng = np.random.default_rng(seed)
    x, adjacency = (sparse.random_array((60, n), density=0.1, rng=rng) for n in (200, 60))
    edges, weights = np.stack(adjacency.coords), adjacency.data
    for weight in (None, weights):
        expected = pytest.approx(feature_homophily(x.toarray(), edges, weight), abs=1e-5)
        assert feature_homophily(sparse.csr_matrix(x), edges, weight) == expected
    tensors = [torch.tensor(matrix.toarray()).to_sparse() for matrix in (x, adjacency)]
    assert feature_homophily(x, adjacency) == expected == feature_homophily(*tensors)
    assert np.isnan(feature_homophily(sparse.csr_array(np.full((60, 3), 0.1)), edges))
