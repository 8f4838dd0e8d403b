"""`touchup run`, `demo`, `refresh` and `remove`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from touchup_pipeline.assets.datasets import forget_dataset
from touchup_pipeline.assets.stage import REFRESH_JOB
from touchup_pipeline.cli.display import console, show_results, stdout
from touchup_pipeline.cli.instance import open_instance
from touchup_pipeline.cli.materialize import materialize
from touchup_pipeline.cli.record import existing_dataset_file, record_dataset
from touchup_pipeline.cli.results import results_json
from touchup_pipeline.encoders.settings import STATIC_MODEL
from touchup_pipeline.errors import OutageError, TouchupError, is_full_disk, require
from touchup_pipeline.sources.demo import write_demo_tables
from touchup_pipeline.sources.presets import CAVEATS
from touchup_pipeline.stages.catalog import STAGES, stages_until
from touchup_pipeline.stages.watch import note_attempt
from touchup_pipeline.storage.home import Home


def demo_source() -> str:
    """Return the folder of the demo's tables, which are written on the first call.

    A new demo dataset uses the static model, which trains in seconds.
    """
    home = Home.from_environment()
    tables = home.root / "demo"
    if not tables.exists():
        home.root.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=home.root) as aside:
            write_demo_tables(Path(aside) / "demo")
            (Path(aside) / "demo").rename(tables)
    if not home.dataset_file(tables.name).exists():
        record_dataset(home, str(tables), None, [f"encoder.model={STATIC_MODEL}"])
    console.print(f"The demo's graph is nodes.csv and edges.csv in {tables}", style="dim")
    return str(tables)


def run_source(
    source: str,
    name: str | None,
    until: str,
    changes: list[str],
    accept_smaller: bool,
    as_json: bool,
) -> None:
    require(until in STAGES, f"--until {until}: the assets are {', '.join(STAGES)}.")
    home, stages = Home.from_environment(), stages_until(until)
    edit = record_dataset(home, source, name, changes)
    if source in CAVEATS:
        console.print(CAVEATS[source], style="dim")
    try:
        outputs = materialize(home, edit.name, "pipeline", stages, accept_smaller)
    except Exception as error:
        if isinstance(error, TouchupError):
            error.args = (edit.complete_commands(str(error)),)
        if not (isinstance(error, OutageError) or is_full_disk(error)) and edit.undo():
            note_attempt(home, edit.name)  # the sensor would take the undoing for a change
            error.add_note("The settings of this command were not kept.")
        raise
    if as_json:
        print(json.dumps(results_json(outputs, home), indent=2))
    else:
        show_results(edit.name, outputs, home)


def refresh(name: str, accept_smaller: bool) -> None:
    home = Home.from_environment()
    existing_dataset_file(home, name)
    materialize(home, name, REFRESH_JOB, ["raw_dump", "graph", "champion_index"], accept_smaller)


def remove(name: str) -> None:
    home = Home.from_environment()
    require(home.root.exists(), f"There is no dataset {name}.")
    with open_instance(home) as instance:
        stdout.print(forget_dataset(home, instance, name), soft_wrap=True)
