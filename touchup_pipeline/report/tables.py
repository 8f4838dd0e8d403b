"""The tables that the terminal, Dagster and the page all show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow.parquet as pq

from touchup_pipeline.evaluation.verdict import MIN_EXAMPLES
from touchup_pipeline.storage.artifacts import SUMMARY_FILE
from touchup_pipeline.storage.outputs import StageOutput

Table = list[dict[str, str]]

TASKS = {"link": "Link", "cold": "Cold", "node": "Node"}
METRICS = {
    "ndcg_at_20": "NDCG@20",
    "recall_at_20": "Recall@20",
    "coverage_at_20": "coverage@20",
    "mrr": "MRR",
    "hits_at_1": "Hits@1",
    "hits_at_10": "Hits@10",
    "accuracy": "accuracy",
}
_NAMES = {
    "sage": "GraphSAGE",
    "gcn": "GCN",
    "gatv2": "GATv2",
    "counts": "co-purchase counts",
    "ease": "EASE",
    "item_knn": "item-kNN",
    "tfidf": "TF-IDF",
    "pretrained": "pretrained cosine",
}


def display_name(name: str) -> str:
    return _NAMES.get(name, name.replace("_", " "))


@dataclass(frozen=True)
class Score:
    """A row of the benchmark's summary."""

    task: str
    candidates: str
    features: str
    model: str
    metric: str
    mean: float
    std: float | None
    low: float | None
    high: float | None
    examples: int | None = None
    baseline: str | None = None

    @property
    def measure(self) -> str:
        alone = "linear probe" if self.task == "node" else "cosine"
        model = alone if self.model == "none" else display_name(self.model)
        return f"{TASKS[self.task]} {METRICS[self.metric]}, {model}"

    @property
    def margin(self) -> float | None:
        return None if self.high is None else self.high - self.mean

    @property
    def is_clear(self) -> bool:
        """Whether this difference rests on enough examples, and its interval leaves out 0."""
        return (self.examples or 0) >= MIN_EXAMPLES and 0 < (self.margin or 0) < abs(self.mean)

    def __str__(self) -> str:
        return f"{self.mean:.3f}" + ("" if self.std is None else f" ± {self.std:.3f}")


class Comparison(NamedTuple):
    """One task, model and metric, before and after finetuning."""

    pretrained: Score
    refreshed: Score
    change: Score


def benchmark_scores(outputs: Mapping[str, StageOutput], brief: bool = False) -> list[Score]:
    """`brief` keeps one metric for each task: NDCG@20 for a log, or else MRR or accuracy."""
    if "gnn_benchmarks" not in outputs:
        return []
    rows = pq.read_table(outputs["gnn_benchmarks"].folder / SUMMARY_FILE).to_pylist()
    present = {row["metric"] for row in rows}
    headlines = ("ndcg_at_20" if "ndcg_at_20" in present else "mrr", "accuracy")
    return [Score(**row) for row in rows if row["metric"] in headlines or not brief]


def comparisons(outputs: Mapping[str, StageOutput], brief: bool = False) -> list[Comparison]:
    scores = {(s.task, s.model, s.metric, s.features): s for s in benchmark_scores(outputs, brief)}
    return [
        Comparison(*(scores[task, model, metric, name] for name in Comparison._fields))
        for task, model, metric, features in scores
        if features == "change"
    ]


def before_and_after(outputs: Mapping[str, StageOutput], brief: bool = False) -> Table:
    before, after = (
        outputs[stage].record.metrics if stage in outputs else {}
        for stage in ("baseline_homophily", "refreshed_homophily")
    )
    rows = []
    for split, name in (("valid", "validation"), ("train", "training")):
        if split in before:
            row = {"Measure": f"Homophily, {name} edges", "N": _count(before.get(f"{split}_edges"))}
            row["Pretrained"] = f"{before[split]:.3f}"
            if split in after:
                row["Finetuned"] = f"{after[split]:.3f}"
                row["Change"] = f"{after[split] - before[split]:+z.3f}"
            rows.append(row)
    for pretrained, refreshed, change in comparisons(outputs, brief):
        row = {"Measure": change.measure, "N": _count(change.examples)}
        row |= {"Pretrained": str(pretrained), "Finetuned": str(refreshed)}
        row["Change"] = f"{change.mean:+z.3f}"
        if change.margin is not None:
            row["95% CI"] = f"±{change.margin:.3f}"
        rows.append(row)
    return _rectangular(rows)


def baselines(outputs: Mapping[str, StageOutput], brief: bool = False) -> Table:
    return [
        {
            "Baseline": score.measure
            + ("" if score.features == "none" else f", on {display_name(score.features)}"),
            "N": _count(score.examples),
            "Score": str(score),
        }
        for score in benchmark_scores(outputs, brief)
        if score.features not in (*Comparison._fields, "lead")
    ]


def _count(examples: float | None) -> str:
    return "" if examples is None else f"{examples:,.0f}"


def _rectangular(rows: Table) -> Table:
    headings = dict.fromkeys((heading for row in rows for heading in row), "")
    return [headings | row for row in rows]
