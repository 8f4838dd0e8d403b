"""Reject lakehouse tables, whose parquet files also hold deleted and overwritten rows."""

from collections.abc import Iterable, Iterator
from typing import Protocol, Self

from touchup_pipeline.errors import SourceError


class TreePath(Protocol):
    """The part of `pathlib.Path` that paths in a zip file and on a server implement too."""

    @property
    def name(self) -> str: ...
    @property
    def parent(self) -> Self: ...
    def joinpath(self, name: str, /) -> Self: ...
    def exists(self) -> bool: ...
    def is_dir(self) -> bool: ...
    def iterdir(self) -> Iterator[Self]: ...


def reject_lakehouse_table(directory: TreePath) -> None:
    if table_format := _detect_table_format(directory):
        raise SourceError(
            f"{directory}: this table is in {table_format} format, which touchup does not read. "
            "Its parquet files also contain deleted and overwritten rows. Export its current rows "
            "as parquet or CSV to another directory."
        )


def reject_lakehouse_files(files: Iterable[TreePath]) -> None:
    """Check the ancestors of parquet files, since a path or a glob may point inside a table."""
    visited = set()
    for path in (file for file in files if file.name.endswith(".parquet")):
        while (path := path.parent).name and str(path) not in visited:
            visited.add(str(path))
            if "=" not in path.name:  # a partition is not a table, and there may be thousands
                reject_lakehouse_table(path)


def _detect_table_format(directory: TreePath) -> str | None:
    if directory.joinpath("_delta_log").is_dir():
        return "Delta Lake"
    if directory.joinpath(".hoodie").is_dir():
        return "Apache Hudi"
    metadata = directory.joinpath("metadata")
    if metadata.is_dir() and any(".metadata.json" in file.name for file in metadata.iterdir()):
        return "Apache Iceberg"
    return None
