"""The benchmark's results: per query, per seed, and summed up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from scipy.special import stdtrit

from touchup_pipeline.evaluation.ranking import Values

NO_GNN = NO_FEATURES = "none"
RECOMMENDER = "recommender"
CHANGE = "change"
"""In place of a feature set: refreshed minus pretrained."""
LEAD = "lead"
"""In place of a feature set: the served recommender minus the best simple baseline."""
METRICS = (
    "ndcg_at_20",
    "recall_at_20",
    "coverage_at_20",
    "mrr",
    "hits_at_1",
    "hits_at_10",
    "accuracy",
)

Cell = dict[str, Values]
"""By `task/model/metric`, the value for each test query."""

_NAMES = dict.fromkeys(("task", "candidates", "features", "model"), pa.string())
_FORMAT = {"touchup.format": "1"}
RESULTS = pa.schema(
    _NAMES | {"seed": pa.int64(), "metric": pa.string(), "value": pa.float64()}, _FORMAT
)
SUMMARY = pa.schema(
    _NAMES
    | {"metric": pa.string(), "examples": pa.int64(), "baseline": pa.string()}
    | dict.fromkeys(("mean", "std", "low", "high"), pa.float64()),
    _FORMAT,
)


@dataclass(frozen=True)
class Queries:
    """What a task asked of every model."""

    candidates: str
    clusters: NDArray[np.int64]
    """Equal for queries that were not drawn independently."""
    examples: int
    """How many links, or how many nodes to classify."""


class Key(NamedTuple):
    task: str
    model: str
    features: str
    metric: str


@dataclass(frozen=True)
class Results:
    queries: Mapping[str, Queries]
    cells: Mapping[Key, Sequence[Values]]
    """For each seed, the value for each query."""

    def results(self) -> Iterator[dict[str, Any]]:
        for key in self._keys():
            for seed, values in enumerate(self.cells[key]):
                yield self._names(key) | {"seed": seed, "value": values.mean()}

    def summary(self) -> Iterator[dict[str, Any]]:
        for key in self._keys():
            means = np.mean(self.cells[key], axis=1)
            spread = means.std(ddof=1) if len(means) > 1 else None
            yield self._names(key) | {"mean": means.mean(), "std": spread}
            if key.features != "refreshed":
                continue
            yield self._difference(key, key._replace(features="pretrained"), CHANGE)
            if key.model == RECOMMENDER:
                best = self._best_baseline(key)
                name = best.model if best.features == NO_FEATURES else best.features
                yield self._difference(key, best, LEAD) | {"baseline": name}

    def _keys(self) -> list[Key]:
        return [key for task in self.queries for key in self.cells if key.task == task]

    def _names(self, key: Key) -> dict[str, Any]:
        queries = self.queries[key.task]
        return key._asdict() | {"candidates": queries.candidates, "examples": queries.examples}

    def _difference(self, key: Key, other: Key, name: str) -> dict[str, Any]:
        differences = np.subtract(self.cells[key], self.cells[other])
        interval = paired_interval(differences, self.queries[key.task].clusters)
        if key.metric == "coverage_at_20":  # a property of all the lists together
            interval = {"mean": interval["mean"]}
        return self._names(key._replace(features=name)) | interval

    def _best_baseline(self, key: Key) -> Key:
        """Of those that need no training. It is chosen on test data, which can only favor it."""
        simple = (
            other
            for other in self.cells
            if (other.task, other.metric) == (key.task, key.metric)
            and other.features != "refreshed"
            and (other.model == NO_GNN or other.features == NO_FEATURES)
        )
        return max(simple, key=lambda other: self.cells[other][0].mean())


def paired_interval(differences: Values, clusters: NDArray[np.int64]) -> dict[str, float]:
    """The mean of [seeds, queries], and its 95% interval for both other queries and seeds."""
    mean = float(differences.mean())
    totals = np.bincount(clusters, differences.mean(0) - mean)
    if len(totals) < 2:
        return {"mean": mean}
    variance = len(totals) / (len(totals) - 1) * np.square(totals).sum() / len(clusters) ** 2
    half_widths = [stdtrit(len(totals) - 1, 0.975) * np.sqrt(variance)]
    if (seeds := len(differences)) > 1:
        error = differences.mean(1).std(ddof=1) / np.sqrt(seeds)
        half_widths.append(stdtrit(seeds - 1, 0.975) * error)
    half = float(np.linalg.norm(half_widths))
    return {"mean": mean, "low": mean - half, "high": mean + half}


def write_table(path: Path, rows: Sequence[dict[str, Any]], schema: "pa.Schema") -> None:
    pq.write_table(pa.Table.from_pylist(list(rows), schema), path)


def mlflow_metrics(summary: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Name each mean `task/model/metric/features`, and add `_std`, `_low` or `_high` for those."""
    suffixes = {"mean": "", "std": "_std", "low": "_low", "high": "_high"}
    return {
        "{task}/{model}/{metric}/{features}".format(**row) + suffix: float(row[column])
        for row in summary
        for column, suffix in suffixes.items()
        if row.get(column) is not None
    }
