import numpy as np
import polars as pl
import pytest

from touchup_pipeline.graph.ids import IdIndex


@pytest.mark.parametrize("count", [0, 1, 50_000])
def test_ids_get_their_rows_and_unknown_ones_none_however_often_they_come(count):
    rng = np.random.default_rng(0)
    ids = [f"id {number}" for number in rng.permutation(count)]
    index, rows = IdIndex(pl.Series(ids, dtype=pl.String)), {id_: n for n, id_ in enumerate(ids)}
    asked = [None, "", *(f"id {number}" for number in rng.integers(2 * count + 1, size=500))]
    for _ in range(2):
        assert index.rows(pl.Series(asked)).to_list() == list(map(rows.get, asked))
