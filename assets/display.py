"""What Dagster shows of a stage: links, tables, plots and the progress of training."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg

from touchup_pipeline.report.inline import scaled_png_uri
from touchup_pipeline.report.tables import Table, baselines, before_and_after
from touchup_pipeline.storage.artifacts import REPORT_FILE
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.outputs import StageOutput

if TYPE_CHECKING:
    from mlflow.entities import RunInfo

    from touchup_pipeline.registry.runs import RunLog

PLOT_WIDTH_PX = 640  # Dagster's dialog cuts off a wider one

Markdown = dict[str, dg.MarkdownMetadataValue]


@dataclass
class TrainingLog:
    """Sends each point of a curve to MLflow, and says in Dagster's log how far training is."""

    stage: str
    mlflow: RunLog
    dagster: dg.DagsterLogManager
    share_done: float = 0.0

    def add_point(self, curve: str, passes: int, value: float) -> None:
        from touchup_pipeline.report.plots import CURVES
        from touchup_pipeline.stages.jobs import SHARE_DONE

        if curve == SHARE_DONE:
            self.share_done = value
        else:
            self.mlflow.log_metric(f"{self.stage}/{curve}", value, passes)
            self.dagster.info(f"{self.share_done:.0%} done. {CURVES[curve]}: {value:.3f}")


def link_metadata(
    home: Home, run: RunInfo | None, output: StageOutput | None = None
) -> dict[str, Any]:
    from touchup_pipeline.registry.links import run_url, version_url

    urls = {}
    if run and output and output.stage == "report":
        urls["report"] = run_url(home, run, REPORT_FILE)
    if run:
        urls["mlflow_run"] = run_url(home, run)
    if output and "model_uri" in output.record.tags:
        urls["model_version"] = version_url(home, output.record.tags["model_uri"])
    links = {name: dg.MetadataValue.url(url) for name, url in urls.items()}
    return {**links, **({"mlflow_run_id": run.run_id} if run else {})}


def rounded(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: round(value, 4) for name, value in metrics.items()}


def table_metadata(outputs: Mapping[str, StageOutput]) -> Markdown:
    tables = {"table": before_and_after(outputs), "baselines": baselines(outputs)}
    return {name: dg.MetadataValue.md(_markdown(table)) for name, table in tables.items() if table}


def plot_metadata(folder: Path) -> Markdown:
    return {
        plot.stem: dg.MetadataValue.md(f"![{plot.stem}]({scaled_png_uri(plot, PLOT_WIDTH_PX)})")
        for plot in sorted(folder.glob("*.png"))
    }


def _markdown(table: Table) -> str:
    headings = list(table[0])
    alignments = [":--", *["--:"] * (len(headings) - 1)]
    lines = [headings, alignments, *(list(row.values()) for row in table)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
