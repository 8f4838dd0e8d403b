"""Whether a dataset has changed since a run last started on it, told without reading its data."""

import json
from dataclasses import astuple, dataclass
from pathlib import Path

from touchup_pipeline.config import Dataset, load_dataset
from touchup_pipeline.errors import RegistryError, SettingsError
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.listing import list_files
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.remote.copy import LocalCopy
from touchup_pipeline.stages.images import image_stats
from touchup_pipeline.storage.artifacts import IMAGE_STATS
from touchup_pipeline.storage.atomic import write_whole
from touchup_pipeline.storage.fingerprint import fingerprint, stats_fingerprint
from touchup_pipeline.storage.home import Home

MAX_IMAGES_WATCHED = 200_000
"""The sensor stats these files on every tick. The nightly run looks at them all."""


@dataclass(frozen=True)
class State:
    files: str
    images: str | None
    """None while the image files are those that the latest graph was made from."""
    champion: str | None = None
    """None while the champion is the one that the latest registration left."""


def changed_state(home: Home, name: str) -> str | None:
    """A digest of the present state, unless a run has started on it.

    So a run that failed, was cancelled or was told to stop early is not started again.
    """
    (now, _), file = read_state(home, name), home.outputs(name).attempt_file
    if file.exists():
        last = State(*json.loads(file.read_bytes()))
        if (
            now.files == last.files
            and now.images in (None, last.images)
            and now.champion in (None, last.champion)
        ):
            return None
    return fingerprint(now)


def note_attempt(home: Home, name: str) -> None:
    """Record that a run has started on the present state, with the dataset file's settings."""
    save_attempt(home, name, read_state(home, name)[0])


def save_attempt(home: Home, name: str, state: State) -> None:
    if home.dataset_file(name).exists():
        write_whole(home.outputs(name).attempt_file, json.dumps(astuple(state)))


def is_remote(home: Home, name: str) -> bool:
    """Whether looking for a change takes a request to a server."""
    try:
        return bool(load_dataset(home.dataset_file(name)).source.urls)
    except SettingsError:
        return False


def read_state(home: Home, name: str, dataset: Dataset | None = None) -> tuple[State, Dump | None]:
    """Return the state, and the source's dump if it is local. `dataset` defaults to the file's.

    A preset that is downloaded, or a model on the hub, has no file to watch.
    """
    file = home.dataset_file(name)
    try:
        dataset = dataset or load_dataset(file)
        source, dump, paths = dataset.source, None, list[Path]()
        if source.path and not source.urls:
            dump = locate_dump(source, home.downloads)
            paths += dump.files
        elif source.path and "path" not in source.urls:
            paths += (found.path for found in list_files(source.path))
        for model in (dataset.encoder.model, dataset.encoder.image_model):
            paths += (
                sorted(Path(model).glob("[!.]*")) if model and Path(model).is_absolute() else []
            )
        remote = LocalCopy(source, home.outputs(name).source_folder).state()
        files = fingerprint(dataset, stats_fingerprint(paths), *remote)
        return State(files, _images(home, name), _moved_alias(home, name)), dump
    except Exception as error:  # the run will report it, once; the sensor must go on
        return State(fingerprint(str(error), stats_fingerprint([file])), None), None


def _images(home: Home, name: str) -> str | None:
    graph = home.outputs(name).latest("graph")
    if not graph or not 0 < graph.record.metrics.get("images", 0) <= MAX_IMAGES_WATCHED:
        return None
    stats = image_stats(graph.folder)
    return None if stats == graph.record.tags[IMAGE_STATS] else stats


def _moved_alias(home: Home, name: str) -> str | None:
    if not (registered := home.outputs(name).latest("registered_encoder")):
        return None
    from touchup_pipeline.registry.versions import CHAMPION, Versions  # MLflow is slow to import

    try:
        champion = Versions.existing(home, name).find(CHAMPION)
    except RegistryError:
        return None  # an outage is no change
    recorded = registered.record.tags[CHAMPION]
    if champion is None or str(champion.version) == recorded:
        return None
    return f"from {recorded} to {champion.version}"
