"""What `--json` prints."""

from collections.abc import Mapping
from typing import Any

from touchup_pipeline.graph.stored import EDGES_FILE, INTERACTIONS_FILE, NODES_FILE
from touchup_pipeline.storage import artifacts
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.outputs import StageOutput


def results_json(outputs: Mapping[str, StageOutput], home: Home) -> dict[str, Any]:
    """Only the stages that were reached have keys. An undefined homophily is null."""

    def file(stage: str, name: str) -> str | None:
        return str(outputs[stage].folder / name) if stage in outputs else None

    def homophily(stage: str) -> dict[str, float | None] | None:
        if stage not in outputs:
            return None
        return {split: outputs[stage].record.metrics.get(split) for split in ("train", "valid")}

    registered = outputs.get("registered_encoder")
    has_log = "graph" in outputs and "interactions" in outputs["graph"].record.metrics
    has_table = "recommendations" in outputs and outputs["recommendations"].record.metrics
    return _present(
        graph=_present(
            nodes=file("graph", NODES_FILE),
            edges=file("graph", EDGES_FILE),
            interactions=has_log and file("graph", INTERACTIONS_FILE),
        ),
        embeddings=_present(
            pretrained=file("pretrained_embeddings", artifacts.EMBEDDINGS_FILE),
            refreshed=file("refreshed_embeddings", artifacts.EMBEDDINGS_FILE),
        ),
        homophily=_present(
            pretrained=homophily("baseline_homophily"), refreshed=homophily("refreshed_homophily")
        ),
        encoder=file("finetuned_encoder", artifacts.ENCODER_FOLDER),
        benchmarks=file("gnn_benchmarks", artifacts.BENCHMARKS_FILE),
        recommendations=has_table and file("recommendations", artifacts.RECOMMENDATIONS_FILE),
        report=file("report", artifacts.REPORT_FILE),
        model_uri=registered and registered.record.tags["model_uri"],
        tracking_uri=home.shown_tracking_uri,
    )


def _present(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
