"""What a run shows in the terminal. Progress goes to standard error, results to standard output."""

import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from touchup_pipeline.cli.results import results_json
from touchup_pipeline.report.headline import format_headlines
from touchup_pipeline.report.tables import baselines, before_and_after
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.outputs import StageOutput

if TYPE_CHECKING:
    import dagster as dg

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
stdout = Console(markup=False, highlight=False, emoji=False)


def show_event(entry: dg.EventLogEntry) -> None:
    """Print the run's warnings, and a line as each asset is materialized."""
    if not entry.is_dagster_event and int(entry.level) >= logging.WARNING:
        console.print(entry.user_message, style="dim")
    if not (materialization := entry.asset_materialization):
        return
    found: dict[str, Any] = {key: value.value for key, value in materialization.metadata.items()}
    took = "reused" if found["reused"] else duration(found["seconds"])
    stage = f"{materialization.asset_key.path[-1]:<21} "
    console.print(Text.assemble(("✓ ", "green"), stage, (f"{took:>7}  ", "dim"), found["summary"]))
    for fact, style in (("inputs", "dim"), ("verdict", "cyan")):
        for line in found.get(fact, "").splitlines():
            console.print(f"  {printable(line)}", style=style)


def show_results(name: str, outputs: Mapping[str, StageOutput], home: Home) -> None:
    tags = outputs["registered_encoder"].record.tags if "registered_encoder" in outputs else {}
    if tags.get("version") != tags.get("champion"):
        stdout.print(
            f"Version {tags['version']} is not served. `touchup status` shows the results of the "
            f"champion, version {tags['champion']}.",
            style="yellow",
        )
    for line in format_headlines(outputs):
        stdout.print(line, style="bold")
    for rows in filter(
        None, (before_and_after(outputs, brief=True), baselines(outputs, brief=True))
    ):
        stdout.print(table(rows))
    results = results_json(outputs, home)
    places = {
        "Settings": home.dataset_file(name),
        "Nodes": results.get("graph", {}).get("nodes"),
        "Embeddings": next(reversed(results.get("embeddings", {}).values()), None),
        "Encoder": results.get("encoder"),
        "Top items": results.get("recommendations"),
        "Report": results.get("report"),
        "Model": results.get("model_uri"),
        "MLflow": results["tracking_uri"],
    }
    for label, place in places.items():
        if place:
            stdout.print(Text.assemble((f"{label:<11}", "bold"), str(place)), soft_wrap=True)


def table(rows: list[dict[str, str]], left: Iterable[str] = ("Measure", "Baseline")) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False)
    for heading in rows[0]:
        shown.add_column(heading, justify="left" if heading in left else "right", overflow="fold")
    for row in rows:
        shown.add_row(*row.values())
    return shown


def printable(text: str) -> str:
    """On one line, and without the control codes that a terminal would obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:.0f} min"
