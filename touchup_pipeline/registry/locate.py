"""Find a registered version's files. MLflow takes seconds to import, so its answer is cached."""

import json
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from touchup_pipeline.errors import require
from touchup_pipeline.storage.atomic import write_whole
from touchup_pipeline.storage.fingerprint import fingerprint, stats_fingerprint
from touchup_pipeline.storage.home import Home

SQLITE_HEADER_BYTES = 100


@dataclass(frozen=True)
class VersionFiles:
    uri: str
    index: Path
    encoder: Path | None


def parse_model_uri(uri: str) -> tuple[str, str]:
    """Return the name, and the version's number or alias."""
    require(
        uri.startswith("models:/"),
        f"{uri!r} is neither models:/NAME@ALIAS nor models:/NAME/NUMBER.",
    )
    name, _, which = uri.removeprefix("models:/").replace("@", "/").partition("/")
    return name, which or "champion"


def locate(home: Home, name: str, which: str, with_encoder: bool = True) -> VersionFiles:
    """Only the home's own registry is cached, and only until its database is next written.

    Without `with_encoder`, another registry's encoder is not downloaded.
    """
    cache = home.fetched_artifacts / f"version-{fingerprint(name, which)}.json"
    if (state := _database_state(home)) and (files := _read_cache(cache, state)):
        return files

    from touchup_pipeline.registry.versions import Versions

    versions = Versions.existing(home, name)
    state = _database_state(home)  # before the query, so that a later write outdates the answer
    version = versions.get(which)
    files = VersionFiles(
        versions.uri(version),
        versions.index_folder(version),
        versions.encoder_folder(version) if state or with_encoder else None,
    )
    if state:
        fields = list(map(str, astuple(files)))
        with suppress(OSError):  # a full or read-only disk only makes the next look-up slower
            write_whole(cache, json.dumps([fingerprint(state, fields), *fields]))
    return files


def _read_cache(cache: Path, state: str) -> VersionFiles | None:
    """Return None if the file is missing or corrupt, or was written in another `state`."""
    try:
        checksum, uri, index, encoder = json.loads(cache.read_bytes())
    except OSError, TypeError, ValueError:
        return None
    if checksum != fingerprint(state, [uri, index, encoder]):
        return None
    return VersionFiles(uri, Path(index), Path(encoder))


def _database_state(home: Home) -> str | None:
    """The header counts commits, even those within one tick of the file system's clock."""
    if not (home.keeps_own_store and home.database.exists()):
        return None
    with home.database.open("rb") as file:
        header = file.read(SQLITE_HEADER_BYTES)
    return stats_fingerprint([home.database, f"{home.database}-wal"]) + header.hex()
