import numpy as np
import pytest
from scipy.sparse import random_array

from touchup_pipeline.recommender.sparse import Sparse


def matrix(shape, density, seed):
    return random_array(shape, density=density, format="csr", dtype=np.float32, rng=seed)


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("density", [0, 0.03, 0.6])
@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_dense_arithmetic(rows, density, seed):
    left, right = matrix((rows, 90), density, seed), matrix((90, 200), density, seed + 9)
    product, dense = Sparse.of(left) @ Sparse.of(right), left.toarray() @ right.toarray()
    some = np.random.default_rng(seed).integers(rows, size=7)
    for found, expected in (
        (product, dense),
        (product.take(some), dense[some]),
        (product.top(3), dense * (dense >= np.sort(dense, axis=1)[:, [-3]])),
        (product.where(product.indices < 50), dense * (np.arange(200) < 50)),
        (product.normalized(2), dense / np.linalg.norm(dense, axis=1, keepdims=True).clip(1e-9)),
    ):
        np.testing.assert_allclose(found.to_scipy().toarray(), expected, rtol=1e-5)
        np.testing.assert_allclose(found.at(np.arange(expected.size)), expected.ravel(), rtol=1e-5)
