"""The stages in order, the settings that shape each, and when an output is out of date."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from touchup_pipeline.config import Dataset
from touchup_pipeline.storage.artifacts import STATIC_TAG
from touchup_pipeline.storage.outputs import Outputs, StageOutput


@dataclass(frozen=True)
class StageSpec:
    settings: tuple[str, ...] = ()
    """Sections, or single keys."""
    code_version: int = 1
    """Raise it when a change of code makes the stage's earlier outputs unfit to reuse."""


STAGES = {
    "raw_dump": StageSpec(("source",)),
    "graph": StageSpec(
        ("source", "split", "encoder.modality", "recommendations.keep_items"), code_version=5
    ),
    "pretrained_embeddings": StageSpec(("encoder", "compute.precision")),
    "baseline_homophily": StageSpec(),
    "finetuned_encoder": StageSpec(("encoder", "finetune", "compute.precision")),
    "refreshed_embeddings": StageSpec(("compute.precision",)),
    "refreshed_homophily": StageSpec(),
    "ranker": StageSpec(),
    "gnn_benchmarks": StageSpec(("benchmark",), code_version=3),
    "registered_encoder": StageSpec(("compute.precision",), code_version=2),
    "champion_index": StageSpec(),
    "recommendations": StageSpec(("recommendations",)),
    "report": StageSpec(code_version=2),
}


def stages_until(last: str) -> list[str]:
    return list(STAGES)[: list(STAGES).index(last) + 1]


def stage_settings(stage: str, dataset: Dataset, inputs: Iterable[StageOutput]) -> dict[str, Any]:
    """Unset keys are left out, so that a release that adds one outdates nothing."""
    outputs = {output.stage: output for output in inputs}
    pretrained = outputs.get("pretrained_embeddings")
    if "graph" in outputs and not (pretrained and STATIC_TAG in pretrained.record.tags):
        node_count = int(outputs["graph"].record.metrics["nodes"])
        dataset = replace(dataset, finetune=dataset.finetune.with_transformer_defaults(node_count))
    return {
        f"{section}.{name}": value
        for section, settings in dataset.as_sections().items()
        for name, value in settings.items()
        if value is not None and {section, f"{section}.{name}"} & set(STAGES[stage].settings)
    }


def why_outdated(
    output: StageOutput, dataset: Dataset, others: Collection[StageOutput]
) -> str | None:
    settings = stage_settings(output.stage, dataset, others)
    for key in settings | output.settings:
        if settings.get(key) != output.settings.get(key):
            return f"{key} has changed"
    for other in others:
        if output.inputs.get(other.stage, other.version) != other.version:
            return f"{other.stage} has changed"
    return None


def current_outputs(outputs: Outputs, dataset: Dataset) -> dict[str, StageOutput]:
    """The latest outputs, up to the first that is missing or out of date."""
    current: dict[str, StageOutput] = {}
    for stage in STAGES:
        output = outputs.latest(stage)
        if output is None or why_outdated(output, dataset, current.values()):
            break
        current[stage] = output
    return current
