"""`touchup status`."""

from collections.abc import Iterable, Mapping

from touchup_pipeline.cli.display import printable, stdout, table
from touchup_pipeline.config import load_dataset
from touchup_pipeline.errors import RegistryError, TouchupError
from touchup_pipeline.report.headline import format_headlines
from touchup_pipeline.report.tables import Table, before_and_after
from touchup_pipeline.stages.catalog import STAGES, current_outputs
from touchup_pipeline.stages.failures import load_failure
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.outputs import StageOutput

MEASURE_SUFFIXES = ("validation edges", "recommender", "cosine", "linear probe")


def show_status() -> None:
    home = Home.from_environment()
    if not home.dataset_names():
        stdout.print(f"No datasets in {home.root}. Start with `touchup demo`.", soft_wrap=True)
    for note in home.unread_dataset_files():
        stdout.print(note, style="yellow", soft_wrap=True)
    for name in home.dataset_names():
        stdout.print(name, style="bold")
        try:
            outputs = current_outputs(home.outputs(name), load_dataset(home.dataset_file(name)))
            _show_progress(home, name, outputs)
            _show_results(home, name, outputs)
        except TouchupError as error:
            stdout.print(f"  {error}\n", style="red", soft_wrap=True)


def _show_progress(home: Home, name: str, outputs: Mapping[str, StageOutput]) -> None:
    failure = load_failure(home.outputs(name))
    progress = f"{len(outputs)} of {len(STAGES)} assets built"
    if len(outputs) < len(STAGES) and not (failure and failure.check):
        progress += f"; `touchup run {name}` goes on from {list(STAGES)[len(outputs)]}"
    _show_lines([progress, outputs["graph"].record.summary if "graph" in outputs else ""])
    if failure:
        state = "Blocked" if failure.check else "Stopped"
        _show_lines([f"{state}: {printable(str(failure))}"], style="red")


def _show_results(home: Home, name: str, outputs: Mapping[str, StageOutput]) -> None:
    """Show the champion's results, or those of `outputs` if no champion is known."""
    headlines = format_headlines(outputs)
    rows = before_and_after(outputs, brief=True)
    if registration := home.outputs(name).latest("registered_encoder"):
        try:
            headlines, rows = _get_champion_results(home, name, registration, outputs)
        except RegistryError as error:
            _show_lines([f"The champion is not known: {error}"])
    _show_lines(headlines)
    rows = [row for row in rows if row["Measure"].endswith(MEASURE_SUFFIXES)]
    stdout.print(table(rows) if rows else "")


def _get_champion_results(
    home: Home, name: str, registration: StageOutput, outputs: Mapping[str, StageOutput]
) -> tuple[list[str], Table]:
    """Return the lines on the champion, and its table."""
    # MLflow is slow to import.
    from touchup_pipeline.cli.aliases import earlier_graph_note
    from touchup_pipeline.registry.aliases import update_registration
    from touchup_pipeline.registry.versions import CHAMPION, Versions
    from touchup_pipeline.stages.version_results import load_version_results

    versions = Versions.existing(home, name)
    lines = [update_registration(versions, registration.record).summary]
    if champion := versions.find(CHAMPION):
        lines.append(earlier_graph_note(versions, champion))
        is_current = str(champion.version) == registration.record.tags["version"]
        if not (is_current and registration.stage in outputs):
            results = load_version_results(versions, champion, home.outputs(name).latest("graph"))
            return lines + results.headlines, results.table
    return lines + format_headlines(outputs), before_and_after(outputs, brief=True)


def _show_lines(lines: Iterable[str], style: str | None = None) -> None:
    for line in filter(None, lines):
        stdout.print(f"  {line}", style=style, soft_wrap=True)
