"""The test results of a registered version, read from the MLflow run that registered it."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities.model_registry import ModelVersion

from touchup_pipeline.errors import RegistryError
from touchup_pipeline.registry.store import plain_errors
from touchup_pipeline.registry.versions import Versions
from touchup_pipeline.report.headline import format_headlines
from touchup_pipeline.report.tables import Table, before_and_after
from touchup_pipeline.stages.tracking import GRAPH_TAG, get_metrics_path
from touchup_pipeline.storage.artifacts import PRETRAINED, SUMMARY_FILE
from touchup_pipeline.storage.outputs import Record, StageOutput

_RESULT_STAGES = ("baseline_homophily", "refreshed_homophily", "gnn_benchmarks")
_PRETRAINED_COLUMNS = ("Measure", "N", "Pretrained")


@dataclass(frozen=True)
class VersionResults:
    headlines: list[str]
    table: Table


def load_version_results(
    versions: Versions, version: ModelVersion, current_graph: StageOutput | None
) -> VersionResults:
    """Load the results of `version`. If its run lacks them, the only headline says so."""
    number = str(version.version)
    is_pretrained = version.tags.get("weights") == PRETRAINED
    with TemporaryDirectory() as directory:
        try:
            outputs = _download_outputs(versions, version, Path(directory))
        except RegistryError:
            return VersionResults([f"MLflow returned no test results for version {number}."], [])
        headlines = format_headlines(outputs, number, is_pretrained)
        table = before_and_after(outputs, brief=True)
    if is_pretrained:
        table = [{column: row[column] for column in _PRETRAINED_COLUMNS} for row in table]
    if headlines and current_graph and current_graph.version != version.tags.get(GRAPH_TAG):
        headlines.append(f"Version {number} was tested on an earlier graph.")
    return VersionResults(headlines, table)


@plain_errors()
def _download_outputs(
    versions: Versions, version: ModelVersion, directory: Path
) -> dict[str, StageOutput]:
    """Rebuild the outputs of `_RESULT_STAGES` in `directory`, from the run's artifacts."""
    if not (run_id := version.run_id):
        raise RegistryError(f"{versions.uri(version)} has no run.")

    def download_artifact(path: str) -> Path:
        return Path(versions.client.download_artifacts(run_id, path, str(directory)))

    download_artifact(SUMMARY_FILE)
    outputs = {}
    for stage in _RESULT_STAGES:
        metrics = json.loads(download_artifact(get_metrics_path(stage)).read_bytes())
        outputs[stage] = StageOutput(stage, directory, Record(metrics), inputs={}, settings={})
    return outputs
