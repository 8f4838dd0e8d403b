"""`touchup clean`."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout
from rich.filesize import decimal

from touchup_pipeline.cli.display import stdout
from touchup_pipeline.registry.cleaning import (
    delete_unaliased,
    find_unused_indexes,
    find_unused_models,
    list_aliased_versions,
    list_runs,
)
from touchup_pipeline.registry.store import open_store
from touchup_pipeline.registry.versions import Versions
from touchup_pipeline.serving.query_encoder import get_export_directory
from touchup_pipeline.stages.catalog import STAGES
from touchup_pipeline.storage.cache import lock_cache
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.outputs import keyed_folders


def clean(with_versions: bool, dry_run: bool) -> None:
    home = Home.from_environment()
    freed_bytes = 0
    all_idle = True
    for name in sorted(stage.parent.name for stage in home.root.glob("outputs/*/raw_dump")):
        try:
            with FileLock(home.dataset_lock(name), blocking=False):
                freed_bytes += _delete_directories(home.outputs(name).superseded(STAGES), dry_run)
                freed_bytes += _clean_registry(home, name, with_versions, dry_run)
        except Timeout:
            all_idle = False
            stdout.print(f"{name} is running, and was left as it is.")
    if all_idle and home.fetched_artifacts.is_dir():
        with lock_cache(home):
            entries = set(keyed_folders(home.fetched_artifacts))
            freed_bytes += _delete_directories(entries - set(_list_used_entries(home)), dry_run)
    stdout.print(f"{'Would free' if dry_run else 'Freed'} {decimal(freed_bytes)}.")


def _clean_registry(home: Home, name: str, with_versions: bool, dry_run: bool) -> int:
    """Return the number of bytes freed."""
    versions = Versions(home, open_store(home), name)
    runs = list_runs(versions)
    # The dataset lock does not cover other machines, whose uploads have no version yet.
    running_ids = [
        run.info.run_id
        for run in runs
        if run.info.status == "RUNNING" and run.info.lifecycle_stage == "active"
    ]
    if running_ids and not home.keeps_own_store:
        stdout.print(
            f"{name}: the MLflow run {running_ids[0]} is RUNNING, so the registry was not cleaned. "
            "Wait for it, or delete it if it was killed."
        )
        return 0
    deleted_numbers = delete_unaliased(versions, dry_run) if with_versions else []
    if deleted_numbers:
        action = "would delete" if dry_run else "deleted"
        stdout.print(f"{name}: {action} version {', '.join(deleted_numbers)}.")
    freed_bytes = 0
    for run in runs:
        for artifact in (
            *find_unused_models(versions, run, deleted_numbers),
            *find_unused_indexes(versions, run.info.artifact_uri, deleted_numbers),
        ):
            freed_bytes += artifact.count_bytes()
            if not dry_run:
                artifact.delete()
    return freed_bytes


def _list_used_entries(home: Home) -> Iterator[Path]:
    """The downloads and the ONNX export of each version that has an alias."""
    for versions, version in list_aliased_versions(home):
        yield versions.get_download_directory(version)
        yield get_export_directory(home, versions.get_encoder_path(version))


def _delete_directories(directories: Iterable[Path], dry_run: bool) -> int:
    """Return the number of bytes freed."""
    freed_bytes = 0
    for directory in directories:
        freed_bytes += sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())
        if not dry_run:
            shutil.rmtree(directory)
    return freed_bytes
