"""`touchup similar`, `recommend` and `export`, which read a registered version."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from touchup_pipeline.cli.display import printable, stdout, table
from touchup_pipeline.errors import UnknownItemError, require
from touchup_pipeline.recommender.export import export_index
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.registry.locate import locate
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.serving.recommender import RegisteredRecommender, Result
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.names import check_name

OTHER_COLUMNS_WIDTH = 22


def parse_where(conditions: Sequence[str] | None) -> dict[str, list[str]]:
    """A column that is named twice may have either value."""
    where: dict[str, list[str]] = {}
    for condition in conditions or ():
        column, equals, value = condition.partition("=")
        require(bool(equals), f"--where {condition!r}: write COLUMN=VALUE.")
        where.setdefault(column.strip(), []).append(value.strip())
    return where


def show_similar(name: str, which: str, as_json: bool, **query: Any) -> None:
    """`query` has the arguments of `RegisteredRecommender.recommend`."""
    try:
        answer = _open(name, which, with_encoder=not query.get("ids")).recommend(**query)
    except UnknownItemError as error:
        error.add_note(f"For a new item, run `touchup refresh {name}`, or use --text or --image.")
        raise
    if as_json:
        print(json.dumps(answer, indent=2))
        return
    alias = "" if which.isdigit() else f" ({which})"
    stdout.print(f"{answer['model_uri']}{alias}, ranked by {answer['ranked_by']}")
    if not (results := answer["results"]):
        stdout.print("No item is left to recommend.")
        return
    others = max(len(result["id"]) + len(result["reason"]) for result in results)
    rows = [_table_row(r, max(20, stdout.width - others - OTHER_COLUMNS_WIDTH)) for r in results]
    stdout.print(table(rows, left=("Id", "Linked", "Why", "Content")))


def write_table(name: str, which: str, file: Path, **selection: Any) -> None:
    from touchup_pipeline.recommender.table import check_table_name, write_recommendations

    check_table_name(file)
    served = _open(name, which)
    rows = write_recommendations(
        served.index, served.model_uri, served.selection(**selection), file
    )
    items = counted(len(served.index.items), "item")
    stdout.print(
        f"Wrote {counted(rows, 'recommendation')} for {items}, by {served.model_uri}, to {file}",
        soft_wrap=True,
    )


def export(name: str, which: str, folder: Path, unit: bool = False) -> None:
    from touchup_pipeline.registry.trained_edges import find_trained_edges
    from touchup_pipeline.registry.versions import Versions

    versions = Versions.existing(Home.from_environment(), check_name(name))
    version = versions.get(which)
    index, uri = Index(versions.index_folder(version)), versions.uri(version)
    is_trained = find_trained_edges(versions, version, index)
    files = export_index(index, uri, folder, is_trained, unit)
    stdout.print(f"Exported {uri}:", *files, sep="\n  ", soft_wrap=True)
    if is_trained.all():
        stdout.print(
            "Every edge has the split train, because the encoder has trained on all of them.",
            soft_wrap=True,
        )


def _open(name: str, which: str, with_encoder: bool = False) -> RegisteredRecommender:
    home = Home.from_environment()
    return RegisteredRecommender(home, locate(home, check_name(name), which, with_encoder))


def _table_row(result: Result, room: int) -> dict[str, str]:
    content = printable(result["text"][:1000]) or printable(result["image"] or "")[-room:]
    return {
        "Id": printable(result["id"]),
        "Score": f"{result['score']:.3f}",
        "Linked": "yes" if result["linked"] else "",
        "Why": result["reason"],
        "Content": content if len(content) <= room else content[: room - 1] + "…",
    }
