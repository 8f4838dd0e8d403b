"""Keep a local copy of the parts of a source that are on a server."""

import glob
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchup_pipeline.errors import SourceError, TouchupError, is_full_disk, require
from touchup_pipeline.sources.remote.files import RemoteFiles
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.urls import is_url, plain_error
from touchup_pipeline.storage.fingerprint import fingerprint

if TYPE_CHECKING:
    from touchup_pipeline.sources.remote.database import Query

_COMMAND = re.compile(r"""`(touchup run (?:'[^']*'|"'"|[^`'"])*)`""")


@dataclass(frozen=True)
class LocalCopy:
    """For a source without URLs, nothing is copied and the settings stay as they are."""

    source: SourceSettings
    directory: Path

    @property
    def settings(self) -> SourceSettings:
        """The source's settings, with the local path of each URL and query."""
        paths: dict[str, Any] = {name: self._get_local_path(name) for name in self._parts}
        if is_url(self.source.path) or not (self.source.path or self.source.preset):
            paths.setdefault("path", str(self.directory))
        return replace(self.source, **paths)

    def state(self) -> list[object]:
        """Cheap to request, and different after most changes."""
        return [_call_server(part.url, part.state) for part in self._parts.values()]

    def update(self) -> None:
        if not self._parts:
            return
        for name in ("path", "nodes", "edges"):
            directory, version_file = self.directory / name, self.directory / f".{name}.version"
            part = self._parts.get(name)
            version = part and _call_server(part.url, part.version)
            expected = fingerprint(part, version)
            if version and version_file.exists() and version_file.read_text() == expected:
                continue
            version_file.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            if part:
                _call_server(part.url, part.copy_to, directory)
                version_file.write_text(expected)

    @contextmanager
    def named_as_given(self) -> Iterator[None]:
        """Replace local paths with the user's URLs in errors, and in the commands they suggest."""
        try:
            yield
        except SourceError as error:
            if not self._parts:
                raise
            pieces = _COMMAND.split(str(error))
            pieces[::2] = map(self._restore_urls, pieces[::2])
            commands = (map(self._restore_urls, shlex.split(command)) for command in pieces[1::2])
            pieces[1::2] = (f"`{shlex.join(command)}`" for command in commands)
            raise SourceError("".join(pieces)) from None

    def _restore_urls(self, text: str) -> str:
        for name, part in self._parts.items():
            local_path, setting = self._get_local_path(name), getattr(self.source, name)
            text = text.replace(f"{local_path}/", f"{part.url.rstrip('/')}/")
            text = text.replace(local_path, setting)
            # Other files: the matches of a glob, or the siblings of a file.
            url, path = part.url, Path(local_path)
            while path != self.directory / name and "/" in url.partition("://")[2]:
                url, path = url.rstrip("/").rpartition("/")[0], path.parent
                text = text.replace(f"{path}/", f"{url}/")
            text = text.replace(str(self.directory / name), part.url)
        return text.replace(str(self.directory), str(self.source.path))

    def _get_local_path(self, name: str) -> str:
        part, directory = self._parts[name], self.directory / name
        if not isinstance(part, RemoteFiles):
            return str(directory)
        if glob.has_magic(part.get_url_path()):
            directory = Path(glob.escape(str(directory)))
        return str(part.get_local_path(directory))

    @cached_property
    def _parts(self) -> dict[str, Query | RemoteFiles]:
        if not (urls := self.source.urls):
            return {}
        from fsspec import available_protocols  # local sources do without these imports

        from touchup_pipeline.sources.remote.database import Query

        databases = [n for n, u in urls.items() if u.split("://")[0] not in available_protocols()]
        require(
            databases in ([], ["path"]) and bool(self.source.edges or not databases),
            "For a database, give its URL as source.path, and a table or a query as source.edges "
            "and source.nodes.",
        )
        tables = {
            name: value for name in ("nodes", "edges") if (value := getattr(self.source, name))
        }
        relative = {name: value for name, value in tables.items() if name not in urls}
        parts: dict[str, Query | RemoteFiles] = {
            name: _create_files(urls[name]) for name in tables if name in urls
        }
        if databases:
            parts |= {name: Query(urls["path"], value) for name, value in relative.items()}
        elif "path" in urls:
            patterns = tuple(value for value in relative.values() if not value.startswith("/"))
            parts["path"] = _create_files(urls["path"], patterns, len(tables) == 2)
        return parts


def _create_files(
    url: str, table_patterns: tuple[str, ...] = (), has_both_tables: bool = False
) -> RemoteFiles:
    from touchup_pipeline.sources.remote.filesystem import FileSystemFiles
    from touchup_pipeline.sources.remote.http import HttpFiles

    files_class = HttpFiles if url.startswith(("http://", "https://")) else FileSystemFiles
    return files_class(url, table_patterns, has_both_tables)


def _call_server[Result](url: str, call: Callable[..., Result], *arguments: object) -> Result:
    try:
        return call(*arguments)
    except Exception as error:  # each file system and database driver has errors of its own
        if isinstance(error, TouchupError) or is_full_disk(error):
            raise
        failure = plain_error(url, error)
    raise failure  # outside the handler it has no context, which might hold a secret
