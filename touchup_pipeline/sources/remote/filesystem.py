"""Files on a file system that fsspec reads, such as `s3://bucket/shop`."""

import glob
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fsspec import AbstractFileSystem, url_to_fs

from touchup_pipeline.sources.lakehouse import reject_lakehouse_files
from touchup_pipeline.sources.listing import is_glob_match_listed, walk_data_files
from touchup_pipeline.sources.remote.files import RemoteFile, RemoteFiles
from touchup_pipeline.sources.tables.locate import SPLIT_LIST_NAME
from touchup_pipeline.sources.urls import with_secrets


class RemotePath:
    """A `TreePath` on a server. It requests each path's metadata and listing at most once."""

    def __init__(
        self, system: AbstractFileSystem, path: str, info: dict[str, Any] | None = None
    ) -> None:
        self.system, self.path = system, path.rstrip("/") or path
        self.name = posixpath.basename(self.path)
        self._info = None if info and info.get("islink") else info  # `info` follows the link
        self._children: dict[str, RemotePath] | None = None

    def __str__(self) -> str:
        return str(self.system.unstrip_protocol(self.path))

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self.system, posixpath.dirname(self.path))

    def joinpath(self, name: str) -> RemotePath:
        path = posixpath.normpath(posixpath.join(self.path, name))
        if self._children is None or "/" in name or name in (".", ".."):
            return RemotePath(self.system, path)
        return self._children.get(name) or RemotePath(self.system, path, info={})

    def get_info(self) -> dict[str, Any]:
        """Raise the server's error if the path is missing or forbidden."""
        if self._info is None:
            self._info = {}
            self._info = self.system.info(self.path)
        return self._info

    def exists(self) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            return bool(self.get_info())
        return False

    def is_dir(self) -> bool:
        return self.exists() and self.get_info()["type"] == "directory"

    def iterdir(self) -> Iterator[RemotePath]:
        if self._children is None:
            infos = self.system.ls(self.path, detail=True)
            paths = (RemotePath(self.system, info["name"], info) for info in infos)
            # Object stores list a directory's own marker object, and allow any key.
            self._children = {
                path.name: path
                for path in paths
                if path.path != self.path and path.name not in (".", "..")
            }
        return iter(self._children.values())

    def download(self, local_path: object) -> None:
        self.system.get_file(self.path, str(local_path))


class FileSystemFiles(RemoteFiles):
    def list_files(self) -> dict[str, RemoteFile]:
        system, path = url_to_fs(
            with_secrets(self.url), skip_instance_cache=True, use_listings_cache=False
        )
        root = base = RemotePath(system, path)
        is_glob = glob.has_magic(path) and not root.exists()
        if is_glob:
            while glob.has_magic(base.path):
                base = base.parent
        elif root.exists() and not root.is_dir():
            base = root.parent
        files = []
        if base is root and self.has_both_tables:
            with suppress(FileNotFoundError, PermissionError):
                files = [f for f in walk_data_files(root) if SPLIT_LIST_NAME.fullmatch(f.name)]
        else:
            files = _list_matches(root)
        for pattern in self.table_patterns:
            with suppress(FileNotFoundError):  # reported by name when the mirror is listed
                files += _list_matches(base.joinpath(pattern))
        if not files and not self.has_both_tables:
            raise FileNotFoundError(path)
        reject_lakehouse_files(files)
        return {
            posixpath.relpath(f"/{file.path}", f"/{root.path}"): RemoteFile(
                file.get_info()["size"], file.get_info(), file.download
            )
            for file in files
        }


def _list_matches(pattern: RemotePath) -> list[RemotePath]:
    """Return the data files that a file, a directory or a glob denotes."""
    system, matches = pattern.system, [pattern]
    if glob.has_magic(pattern.path) and not pattern.exists():
        infos = system.glob(pattern.path, detail=True)
        names = (name for name in infos if is_glob_match_listed(name, pattern.path))
        matches = [RemotePath(system, name, infos[name]) for name in names]
    elif not pattern.exists():
        system.info(pattern.path)  # raises the cause
    return [file for match in matches for file in walk_data_files(match)]
