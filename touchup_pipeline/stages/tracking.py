"""What an MLflow run says of its stages: a telling name, a few metrics, and files with the rest."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import PurePath

from mlflow.entities import Dataset as LoggedDataset
from mlflow.entities import DatasetInput, Metric, Param, RunInfo

from touchup_pipeline.config import Dataset
from touchup_pipeline.registry.aliases import update_registration
from touchup_pipeline.registry.runs import DESCRIPTION_TAG, NAME_TAG, RunLog
from touchup_pipeline.registry.store import plain_errors
from touchup_pipeline.report.headline import format_headlines
from touchup_pipeline.report.tables import benchmark_scores
from touchup_pipeline.storage.artifacts import BENCHMARKS_FILE, REPORT_FILE, SUMMARY_FILE
from touchup_pipeline.storage.outputs import StageOutput

GRAPH_TAG = "dataset_fingerprint"
"""The tag of a run or a version that holds the version of its graph."""
_ARTIFACTS = {"gnn_benchmarks": (BENCHMARKS_FILE, SUMMARY_FILE), "report": (REPORT_FILE,)}
_HEADLINE_METRICS = {
    "graph": ("nodes", "edges"),
    "baseline_homophily": ("valid",),
    "refreshed_homophily": ("valid",),
}


@plain_errors()
def log_outputs(
    log: RunLog, job: str, dataset: Dataset, outputs: Mapping[str, StageOutput], built: str | None
) -> RunInfo:
    """Log the outputs that the run lacks. All but the one that was just `built` were reused."""
    client, run_id = log.client, log.open()
    if registration := outputs.get("registered_encoder"):
        record = update_registration(log.versions, registration.record)
        outputs = {**outputs, registration.stage: replace(registration, record=record)}
    new = [o for o in outputs.values() if log.tags.get(_tag(o)) != o.version]
    for output in new:
        record, reused = output.record, output.stage != built
        client.log_dict(
            run_id, record.metrics | {"seconds": record.seconds}, get_metrics_path(output.stage)
        )
        for name in _ARTIFACTS.get(output.stage, ()):
            log.upload(output.folder / name)
        if output.stage == "graph":
            client.log_inputs(run_id, [_as_input(log.dataset, output)])
        log.log_batch(
            _tags(output, reused),
            metrics=_metrics(output, with_curves=reused),
            params=[Param(key, str(value)) for key, value in output.settings.items()],
        )
    log.log_batch({NAME_TAG: _run_name(job, dataset, outputs)})
    if any(output.stage in ("gnn_benchmarks", "registered_encoder") for output in new):
        log.log_batch({DESCRIPTION_TAG: _description(outputs)})
    info: RunInfo = log.opened.info
    return info


def get_metrics_path(stage: str) -> str:
    """Return the path, within a run's artifacts, of the file with all of a stage's metrics."""
    return f"metrics/{stage}.json"


def latest_run_of(log: RunLog, output: StageOutput) -> RunInfo | None:
    run = log.latest_run_with(_tag(output), output.version)
    return run.info if run else None


def _run_name(job: str, dataset: Dataset, outputs: Mapping[str, StageOutput]) -> str:
    """As in `v3: all-MiniLM-L6-v2, epochs=5, 2,320 nodes`."""
    parts = [] if job == "pipeline" else [job]
    if embeddings := outputs.get("pretrained_embeddings"):
        parts += (PurePath(model).name for model in embeddings.record.tags["model"].split(", "))
    for section in () if job == "refresh" else (dataset.encoder, dataset.finetune):
        defaults = asdict(type(section)())
        parts += (
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in asdict(section).items()
            if value != defaults[name] and not name.endswith("model")
        )
    if graph := outputs.get("graph"):
        parts.append(f"{graph.record.metrics['nodes']:,} nodes")
    model_uris = [
        o.record.tags["model_uri"] for o in outputs.values() if "model_uri" in o.record.tags
    ]
    version = f"v{model_uris[0].rpartition('/')[2]}: " if model_uris else ""
    return version + (", ".join(parts) or job)


def _description(outputs: Mapping[str, StageOutput]) -> str:
    registered = outputs.get("registered_encoder")
    standing = [f"{registered.record.summary}."] if registered else []
    return "\n\n".join([*format_headlines(outputs), *standing])


def _as_input(name: str, graph: StageOutput) -> DatasetInput:
    source, profile = {"uri": str(graph.folder)}, graph.record.metrics
    return DatasetInput(
        LoggedDataset(name, graph.version, "local", json.dumps(source), None, json.dumps(profile))
    )


def _metrics(output: StageOutput, with_curves: bool) -> list[Metric]:
    """A stage that computes logs its curves as it goes."""
    record, now = output.record, int(time.time() * 1000)
    names = [*_HEADLINE_METRICS.get(output.stage, ()), *_benchmark_headlines(output)]
    series = {name: [(0, record.metrics[name])] for name in names if name in record.metrics}
    return [
        Metric(f"{output.stage}/{name}", value, now, step)
        for name, points in (series | (record.curves if with_curves else {})).items()
        for step, value in points
    ]


def _benchmark_headlines(output: StageOutput) -> list[str]:
    return [
        f"{score.task}/{score.model}/{score.metric}/{score.features}"
        for score in benchmark_scores({output.stage: output}, brief=True)
        if (score.model == "recommender" and score.features != "pretrained")
        or (score.task, score.model, score.features) == ("node", "none", "refreshed")
    ]


def _tag(output: StageOutput) -> str:
    return f"{output.stage}.fingerprint"


def _tags(output: StageOutput, reused: bool) -> dict[str, str]:
    tags = output.record.tags | {"device": output.record.device, "reused": str(reused).lower()}
    tags = {f"{output.stage}.{name}": value for name, value in tags.items()}
    tags[_tag(output)] = output.version
    return tags | ({GRAPH_TAG: output.version} if output.stage == "graph" else {})
