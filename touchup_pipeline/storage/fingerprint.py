"""Short digests of settings and content, by which outputs are named and reused."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from hashlib import file_digest
from pathlib import Path

from xxhash import xxh3_64, xxh3_64_hexdigest


def fingerprint(*parts: object) -> str:
    """Hash JSON values and dataclasses."""
    return xxh3_64_hexdigest(json.dumps(parts, sort_keys=True, default=asdict).encode())


def files_fingerprint(files: Iterable[Path]) -> str:
    """Hash the files' names and content, but not their folders or modification times."""
    return fingerprint([(file.name, _digest(file)) for file in files])


def folder_fingerprint(folder: Path) -> str:
    """Hash the files in a folder and its direct subfolders, except for hidden ones."""
    paths = [*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")]
    return files_fingerprint(sorted(path for path in paths if path.is_file()))


def stats_fingerprint(paths: Iterable[str | Path]) -> str:
    """Hash the files' sizes and times, which is fast and changes after any write."""
    digest = xxh3_64()
    for path in paths:
        try:
            stat = os.stat(path)  # noqa: PTH116  a Path for each of many files is slow
            digest.update(f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}".encode())
        except (OSError, ValueError):
            digest.update(b"absent")
    return digest.hexdigest()


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return file_digest(stream, xxh3_64).hexdigest()
