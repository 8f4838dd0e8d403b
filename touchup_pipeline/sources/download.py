"""Download an archive. It gets its final name only once its checksums have passed."""

import asyncio
import gzip
import json
import zipfile
from http import HTTPStatus
from pathlib import Path

import aiohttp
from filelock import FileLock

from touchup_pipeline.errors import SourceError
from touchup_pipeline.runtime.progress import progress_bar
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.retry import REQUEST_ERRORS, retry_after_s, retrying
from touchup_pipeline.storage.atomic import write_whole

_RECEIPT = ".receipt"
_TIMEOUT = aiohttp.ClientTimeout(connect=30, sock_read=30)
_BACKOFF_S = (1.0, 2.0, 4.0, 8.0)


def download(url: str, folder: Path, backoff_s: tuple[float, ...] = _BACKOFF_S) -> Path:
    """Fetch a zip or a gzip into `folder` unless it is there, resuming an earlier attempt."""
    path = folder / url.rpartition("/")[2]
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():  # another run may have fetched it meanwhile
            _fetch(url, path, backoff_s)
    return path


def refresh(folder: Path) -> None:
    """Download each file again if its publisher has changed it. The user's own files are kept."""
    for receipt in folder.glob(f"*{_RECEIPT}"):
        path, recorded = receipt.with_suffix(""), json.loads(receipt.read_bytes())
        if not path.exists() or path.stat().st_mtime_ns != recorded["written"]:
            continue
        with FileLock(f"{path}.lock"):
            version = asyncio.run(_remote_version(recorded["url"]))
            if version and version != recorded["edition"]:
                _fetch(recorded["url"], path, _BACKOFF_S)


def _fetch(url: str, path: Path, backoff_s: tuple[float, ...]) -> None:
    partial = path.with_name(f"{path.name}.part")
    furthest, version = _size(partial), asyncio.run(_remote_version(url))

    def made_progress() -> bool:
        nonlocal furthest
        before, furthest = furthest, max(furthest, _size(partial))
        return furthest > before

    @retrying(backoff_s, made_progress)
    def attempt() -> None:
        asyncio.run(_resume(url, partial))
        _verify(partial, is_zip=path.suffix == ".zip")

    try:
        attempt()
    except REQUEST_ERRORS as error:
        raise SourceError(
            f"{url}: the download failed ({describe_request_error(error)}). Run again to resume "
            f"it, or fetch the file yourself and put it at {path}"
        ) from error
    partial.replace(path)
    recorded = {"url": url, "edition": version, "written": path.stat().st_mtime_ns}
    write_whole(path.with_name(path.name + _RECEIPT), json.dumps(recorded))


def create_session(
    timeout: aiohttp.ClientTimeout = _TIMEOUT, auto_decompress: bool = False
) -> aiohttp.ClientSession:
    """The session uses the environment's proxy, and does not re-encode a signed redirect."""
    return aiohttp.ClientSession(
        timeout=timeout, auto_decompress=auto_decompress, trust_env=True, requote_redirect_url=False
    )


async def _remote_version(url: str) -> list[str | None] | None:
    """The headers that identify the file's current version, if the publisher answers."""
    try:
        async with create_session() as session, session.head(url, allow_redirects=True) as reply:
            reply.raise_for_status()
    except REQUEST_ERRORS:
        return None
    return [reply.headers.get(name) for name in ("ETag", "Last-Modified", "Content-Length")]


async def _resume(url: str, partial: Path) -> None:
    headers = {"Accept-Encoding": "identity"}
    if start := _size(partial):
        headers["Range"] = f"bytes={start}-"
    async with create_session() as session, session.get(url, headers=headers) as reply:
        if start and reply.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch
        reply.raise_for_status()
        if reply.status != HTTPStatus.PARTIAL_CONTENT:
            start = 0
        total = start + reply.content_length if reply.content_length else None
        with (
            partial.open("ab" if start else "wb") as file,
            progress_bar(partial.stem, total, "B") as bar,
        ):
            bar.update(start)
            async for chunk in reply.content.iter_any():
                bar.update(file.write(chunk))


def _verify(partial: Path, is_zip: bool) -> None:
    """Checksums catch what lengths cannot: an error page, or a file that changed between parts."""
    try:
        with InputFile(partial).reporting_damage():
            if is_zip:
                with zipfile.ZipFile(partial) as archive:
                    if damaged := archive.testzip():
                        raise zipfile.BadZipFile(damaged)
            else:
                with gzip.open(partial) as stream:
                    if not stream.read(1):
                        raise EOFError("it is empty")
                    while stream.read(1 << 22):
                        pass
    except SourceError:
        partial.unlink()
        raise


def describe_request_error(error: Exception) -> str:
    cause = str(error)
    if isinstance(error, aiohttp.ClientResponseError):
        cause = f"{error.status} {error.message}"
    cause = cause.partition("\n")[0] or type(error).__name__
    if wait_s := retry_after_s(error):
        cause += f"; the server asks for a wait of {wait_s:,.0f} seconds"
    return cause


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
