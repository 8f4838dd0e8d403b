"""Files behind a URL, which are mirrored so that the local listing finds the same ones."""

import glob
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from touchup_pipeline.sources.listing import SUCCESS_MARKER
from touchup_pipeline.sources.urls import split_chained_url

_VERSION_FIELDS = {"etag", "generation", "lastmodified", "last-modified", "last_modified", "mtime"}


@dataclass(frozen=True)
class RemoteFile:
    size: object
    metadata: Mapping[str, Any]
    download: Callable[[Path], object]

    @property
    def versions(self) -> list[str]:
        keys = (key for key in sorted(self.metadata) if key.lower() in _VERSION_FIELDS)
        return [str(self.metadata[key]) for key in keys]


@dataclass(frozen=True)
class RemoteFiles(ABC):
    url: str
    """A file, a directory or a glob."""
    table_patterns: tuple[str, ...] = ()
    """`source.nodes` and `source.edges`, where they are relative to `url`."""
    has_both_tables: bool = False
    """Whether the settings name both tables, so that other tables in `url` are not needed."""

    @abstractmethod
    def list_files(self) -> dict[str, RemoteFile]:
        """Return the files by their path relative to `url`, such as `.` or `../edges.csv`."""

    def get_url_path(self) -> str:
        """Return the host and path of `url`, in which `${VARIABLE}` is not expanded."""
        return re.sub(r"^[^:]*://(?:[^/]*@)?", "", split_chained_url(self.url)[0])

    def get_local_path(self, directory: Path) -> Path:
        """Directory names can give a table's role, split or partition, so all are mirrored."""
        return directory / posixpath.normpath(f"/{self.get_url_path()}").lstrip("/")

    def state(self) -> list[list[str]]:
        """Each file's name and size, and its ETag or modification time if the server gives one."""
        files = sorted(self.list_files().items())
        return [[name, str(file.size), *file.versions] for name, file in files]

    def version(self) -> object:
        """Equal only for equal content. None if the server gives no more than sizes."""
        state = self.state()
        return state if all(versions for _, _, *versions in state) else None

    def copy_to(self, directory: Path) -> None:
        root = self.get_local_path(directory)
        for name, file in self.list_files().items():
            path = Path(os.path.normpath(root / name))
            if not path.is_relative_to(directory):
                raise ValueError(f"the path {name!r} leaves the server's root directory")
            path.parent.mkdir(parents=True, exist_ok=True)
            file.download(path)
            # The server's markers are not data files, but the local listing depends on them.
            for parent in path.relative_to(directory).parents:
                (directory / parent / SUCCESS_MARKER).touch()
        if not root.exists() and not glob.has_magic(self.get_url_path()):
            root.mkdir(parents=True)  # all tables are outside it
