"""Directories in the home's `cache/`. Each has a checksum, and is rebuilt if that fails."""

import shutil
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from touchup_pipeline.storage.fingerprint import files_fingerprint, stats_fingerprint
from touchup_pipeline.storage.home import Home

CHECKSUM_FILE = ".checksum"


def lock_cache(home: Home) -> FileLock:
    """Held while an entry is written or deleted. Readers need no lock."""
    return FileLock(home.locks / "cache.lock")


def ensure_cache_entry(home: Home, entry: Path, write: Callable[[Path], object]) -> bool:
    """Rebuild `entry` if it is missing or corrupt, and return whether this call did.

    `write` fills an empty directory, which is renamed to `entry` when it is complete.
    """
    if _is_intact(entry):
        return False
    with lock_cache(home):
        if _is_intact(entry):
            return False
        staging = entry.with_name(f".{entry.name}.partial")
        delete_path(staging)
        staging.mkdir(parents=True)
        try:
            write(staging)
            (staging / CHECKSUM_FILE).write_text(files_fingerprint(_list_files(staging)))
            delete_path(entry)
            staging.rename(entry)
        finally:
            delete_path(staging)
    return True


def delete_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_intact(entry: Path) -> bool:
    try:
        files = _list_files(entry)
        expected = (entry / CHECKSUM_FILE).read_bytes()
        return _compute_checksum(files, stats_fingerprint(files)).encode() == expected
    except OSError:
        return False


@lru_cache
def _compute_checksum(files: tuple[Path, ...], file_stats: str) -> str:
    """`file_stats` only keys the memo, so that a polling service reads unchanged files once."""
    return files_fingerprint(files)


def _list_files(directory: Path) -> tuple[Path, ...]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return tuple(sorted(file for file in files if file.name != CHECKSUM_FILE))
