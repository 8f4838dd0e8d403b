from collections import defaultdict

import numpy as np
import pytest

from touchup_pipeline.graph import cooccurrence
from touchup_pipeline.graph.cooccurrence import Cooccurrence
from touchup_pipeline.graph.interactions import Interactions

ITEMS = 25


def by_a_loop(log, window, weights):
    """Each ordered pair's weight and latest time."""
    totals, times = defaultdict(float), defaultdict(int)
    for row in np.flatnonzero(weights):
        near = range(max(row - window, 0), min(row + window + 1, len(log)))
        partners = [
            other for other in near if other != row and log.groups[other] == log.groups[row]
        ]
        for other in partners:
            if (pair := (log.items[row], log.items[other]))[0] != pair[1]:
                totals[pair] += float(weights[row]) / len(partners)
                times[pair] = max(times[pair], log.times[row])
    return totals, times


@pytest.mark.parametrize("seed", range(24))
def test_pairs_agree_with_a_plain_loop(seed, monkeypatch):
    monkeypatch.setattr(cooccurrence, "PAIRS_PER_BLOCK", [16, 200, 10**6][seed % 3])
    rng = np.random.default_rng(seed)
    rows, window = rng.integers(2, 300), int(rng.choice([1, 3, 100]))
    log = Interactions(
        np.sort(rng.integers(rng.integers(1, 60), size=rows)).astype(np.uint64),
        (rng.random(rows) ** 3 * ITEMS).astype(np.int32),
        np.zeros(rows, np.uint8),
        rng.integers(1000, size=rows),
    )
    weights = (10 ** rng.uniform(-9, 9, rows) * (rng.random(rows) > 0.2)).astype(np.float32)
    totals, times = by_a_loop(log, window, weights)
    counter = Cooccurrence(log, ITEMS, window, weights)
    for count in (None, 3):
        expected, latest, items = defaultdict(float), defaultdict(int), []
        for item in range(ITEMS):
            own = sorted((pair for pair in totals if pair[0] == item), key=totals.get, reverse=True)
            if count and len(own) > count and np.isclose(*map(totals.get, own[2:4]), 1e-5, 0):
                continue  # either of two equal partners may be kept
            items.append(item)
            for pair in own[:count]:
                edge = tuple(sorted(pair))
                expected[edge] = max(expected[edge], totals[pair])
                latest[edge] = max(latest[edge], times[pair])
        found = counter.strongest_pairs(count, np.array(items))
        edges = list(zip(*found.edges.tolist(), strict=True))
        assert dict(zip(edges, found.weights, strict=True)) == pytest.approx(expected, 1e-5, 0)
        assert dict(zip(edges, found.times, strict=True)) == latest
