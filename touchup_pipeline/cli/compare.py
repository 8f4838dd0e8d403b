"""`touchup compare`."""

import itertools
import json
import math
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from touchup_pipeline.cli.display import console, duration, stdout, table
from touchup_pipeline.cli.materialize import run_experiment
from touchup_pipeline.cli.record import existing_dataset_file
from touchup_pipeline.config import Sections, anchored, read_anchored, validate, with_settings
from touchup_pipeline.errors import require
from touchup_pipeline.registry.links import run_url
from touchup_pipeline.registry.promotion import Comparison
from touchup_pipeline.registry.runs import PARENT_TAG, RunLog
from touchup_pipeline.registry.store import plain_errors
from touchup_pipeline.registry.versions import CHAMPION, Versions
from touchup_pipeline.report.tables import METRICS
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.stages.experiments import Row, compare_runs, compare_versions
from touchup_pipeline.storage.artifacts import read_graph
from touchup_pipeline.storage.home import Home

COMMAND = "compare"
MAX_COMBINATIONS = 64
_COLUMNS = {
    ("warm", "recommender"): "Linked items",
    ("cold", "recommender"): "New items",
    ("cold", "cosine"): "New, by cosine",
}


def compare(name: str, grid: Sequence[str], as_json: bool) -> None:
    home = Home.from_environment()
    file = existing_dataset_file(home, name)
    sections, url = read_anchored(file), None
    device = validate(sections, str(file)).compute.resolve_here()
    if grid:
        rows, url = _compare_grid(home, name, _combinations(sections, grid), device)
    else:
        versions = Versions.existing(home, name)
        versions.get(CHAMPION)  # before any work is done
        graph = read_graph(run_experiment(home, COMMAND, name, sections, "graph")["graph"])
        with TemporaryDirectory(dir=home.root) as scratch:
            rows = compare_versions(versions, graph, device, Path(scratch))
    if as_json:
        print(json.dumps({"results": list(map(_as_json, rows))}, indent=2))
    else:
        _show(rows, url)


def _combinations(sections: Sections, grid: Sequence[str]) -> dict[str, Sections]:
    """Each one's settings, by its name. All are checked before the first one runs."""
    axes: dict[str, list[str]] = {}
    for axis in grid:
        key, _, values = axis.partition("=")
        require(bool(values), f"--grid {axis}: expected KEY=A,B, such as finetune.epochs=1,3.")
        with_settings(sections, {(key := key.strip()): None}, "--grid")
        require(
            key.startswith(("encoder.", "finetune.", "compute.")),
            f"--grid {key}: every combination runs on one graph and split, so only encoder, "
            "finetune and compute settings can vary.",
        )
        is_prompt = key == "encoder.prompt"  # as in `query: `
        axes.setdefault(key, []).extend(v if is_prompt else v.strip() for v in values.split(","))
    count = math.prod(map(len, axes.values()))
    require(count <= MAX_COMBINATIONS, f"--grid: {count} combinations; {MAX_COMBINATIONS} at most.")
    combinations = {}
    for chosen in itertools.product(*axes.values()):
        changes = dict(zip(axes, chosen, strict=True))
        name = ", ".join(f"{key.partition('.')[2]}={value}" for key, value in changes.items())
        combinations[name] = anchored(with_settings(sections, changes, "--grid"), Path.cwd())
        validate(combinations[name], "--grid")
    return combinations


def _compare_grid(
    home: Home, name: str, combinations: Mapping[str, Sections], device: Device
) -> tuple[list[Row], str]:
    """Return the parent MLflow run's address too."""
    parent, runs, children = RunLog(home, name, str(uuid.uuid4())), {}, []
    try:
        with parent.computing():
            with plain_errors():
                parent.client.update_run(parent.open(), name=f"compare: {' | '.join(combinations)}")
            for title, sections in combinations.items():
                console.print(title, style="bold")
                runs[title] = run_experiment(home, COMMAND, name, sections, "ranker", parent.open())
                children.append(parent.latest_run_with(PARENT_TAG, parent.open()))
            rows = compare_runs(runs, device)
            with plain_errors():
                for child, row in zip(filter(None, children), rows, strict=True):
                    parent.client.update_run(child.info.run_id, name=row.name)
                    for c in row.comparisons:
                        metric = f"valid/{c.links}/{c.output}/{c.metric}"
                        parent.client.log_metric(child.info.run_id, metric, c.new)
                parent.client.log_dict(
                    parent.open(), {"results": list(map(_as_json, rows))}, "compare.json"
                )
                return rows, run_url(home, parent.opened.info)
    finally:
        parent.close(failed=False)


def _as_json(row: Row) -> dict[str, Any]:
    scores = [
        {"links": c.links, "output": c.output, "metric": c.metric, "examples": c.num_links}
        | {"value": c.new, "difference": c.new - c.old}
        | {"margin": c.margin if math.isfinite(c.margin) else None}
        for c in row.comparisons
    ]
    return {"name": row.name, "finetuning_seconds": row.finetuning_seconds, "scores": scores}


def _show(rows: Sequence[Row], url: str | None) -> None:
    def cell(comparison: Comparison, row: Row) -> str:
        difference = f"\n{comparison.new - comparison.old:+z.3f}{comparison.interval}"
        return f"{comparison.new:.3f}" + ("" if row is rows[0] else difference)

    lines = [
        {
            "Encoder": row.name,
            **{
                _COLUMNS[key]: cell(c, row)
                for c in row.comparisons
                if (key := (c.links, c.output)) in _COLUMNS
            },
            "Finetuning": ""
            if row.finetuning_seconds is None
            else duration(row.finetuning_seconds),
        }
        for row in rows
    ]
    stdout.print(table(lines, left=["Encoder"]))
    first = rows[0].comparisons
    counts = " and ".join(c.examples for c in first if c.output == "cosine")
    stdout.print(
        f"{METRICS[first[0].metric]} on {counts}. Below each score is its "
        "difference from the first row, with the paired 95% interval."
    )
    if url:
        note = "" if Home.from_environment().tracks_on_server else ", while `touchup ui` runs"
        stdout.print(f"In MLflow{note}: {url}", soft_wrap=True)
