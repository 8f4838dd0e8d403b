"""`touchup promote` and `touchup rollback`."""

from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion

from touchup_pipeline.cli.display import console, stdout
from touchup_pipeline.registry.aliases import promote_by_hand, roll_back
from touchup_pipeline.registry.versions import CHAMPION, INDEXED_GRAPH_TAG, Versions
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.names import check_name


def promote(name: str, which: str) -> None:
    versions = Versions.existing(Home.from_environment(), check_name(name))
    with FileLock(versions.home.alias_lock(name)):
        version = promote_by_hand(versions, which)
    stdout.print(f"The {CHAMPION} is {versions.uri(version)}.")
    if note := earlier_graph_note(versions, version):
        console.print(note, style="dim")


def rollback(name: str, to: str | None) -> None:
    versions = Versions.existing(Home.from_environment(), check_name(name))
    with FileLock(versions.home.alias_lock(name)):
        old, new = roll_back(versions, to)
    stdout.print(f"The {CHAMPION} is {versions.uri(new)}, in place of version {old.version}.")
    if note := earlier_graph_note(versions, new):
        console.print(note, style="dim")


def earlier_graph_note(versions: Versions, champion: ModelVersion) -> str:
    """Empty unless the champion has not embedded the current graph."""
    served = versions.home.outputs(versions.name).latest("champion_index")
    if not served or served.inputs["graph"] == champion.tags.get(INDEXED_GRAPH_TAG):
        return ""
    return (
        "The champion knows an earlier graph, until the sensor or "
        f"`touchup refresh {versions.name}` has it embed the current one."
    )
