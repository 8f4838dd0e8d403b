"""List the files that a path, a glob or a zip stands for."""

import glob
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import cast

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.files import InputFile, is_hidden
from touchup_pipeline.sources.lakehouse import (
    TreePath,
    reject_lakehouse_files,
    reject_lakehouse_table,
)

# Other directories may hold millions of images, or other datasets.
_DATA_DIRECTORY = re.compile(
    r"(nodes?|edges?|links|interactions|reviews|amazon-3m)([._-].*)?|(ogbn[_-])?(arxiv|products)"
    r"|raw|mapping|splits?|time|sales_ranking|(meta|review)_categories|train|valid|val|test"
    r"|\w+=.*|.*\.(csv|parquet|jsonl?)",
    re.IGNORECASE,
)
_NOT_DATA = re.compile(
    r"(?:\.(?:jpe?g|png|gif|webp|bmp|svg|pdf|md|py|ipynb|ya?ml|npy|npz|pt|pkl|crc|part|lock|receipt|bak)"
    r"|^(?:readme|licen[cs]e).*)$",
    re.IGNORECASE,
)
_MAX_DEPTH = 4
SUCCESS_MARKER = "_SUCCESS"


def list_files(pattern: str | Path, directory: Path = Path()) -> list[InputFile]:
    """Return the files that a name or a glob in the settings denotes."""
    path = directory / pattern
    if path.exists():
        return _list_input_files([path])
    if files := list_matching(directory, str(pattern)):
        return files
    raise SourceError(f"{path}: there is no such file or folder")


def list_matching(directory: Path, pattern: str) -> list[InputFile]:
    """Return the data files under a glob, in order of name."""
    # Unlike Path.glob, this takes absolute patterns and excludes hidden directories.
    names = glob.glob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
    paths = sorted(directory / name for name in names if is_glob_match_listed(name, pattern))
    return _list_input_files(paths)


def folder_of(pattern: str) -> Path:
    """The folder that a path or a glob lies in, or is."""
    return next(path for path in (Path(pattern), *Path(pattern).parents) if path.is_dir())


def walk_data_files[P: TreePath](path: P, depth: int = _MAX_DEPTH) -> Iterator[P]:
    """Yield a file, or the data files of a directory, on disk or on a server."""
    if not path.is_dir():
        yield path
        return
    children = sorted(filter(lambda child: is_data(child.name), path.iterdir()), key=str)
    reject_lakehouse_table(path)
    for child in children:
        if not child.is_dir():
            yield child
        elif depth and (len(children) == 1 or _is_data_directory(child)):
            yield from walk_data_files(child, depth - 1)


def is_glob_match_listed(match: str, pattern: str) -> bool:
    """Exclude a match that is no data, or whose wildcards matched a directory like `_temporary`."""
    path, literal_names = PurePosixPath(match), PurePosixPath(pattern).parts
    matched_names = (name for name in path.parent.parts if name not in literal_names)
    return is_data(path.name) and not any(map(is_hidden, map(PurePosixPath, matched_names)))


def _list_input_files(roots: Iterable[Path]) -> list[InputFile]:
    files: dict[InputFile, None] = {}
    for root in roots:
        with InputFile(root).reporting_damage():
            paths = list(walk_data_files(root))
        for path in paths:
            if path.exists() and not path.is_file():
                raise SourceError(f"{path}: a pipe or a device, not a file")
            is_zip = path.suffix.lower() == ".zip"
            files |= dict.fromkeys(_list_zip_members(path) if is_zip else [InputFile(path)])
    reject_lakehouse_files(file.path.absolute() for file in files)
    return list(files)


def _list_zip_members(path: Path) -> list[InputFile]:
    with InputFile(path).reporting_damage(), zipfile.ZipFile(path) as archive:
        names = sorted(info.filename for info in archive.infolist() if not info.is_dir())
        names = [name for name in names if is_data(PurePosixPath(name).name)]
        root = zipfile.Path(archive)
        reject_lakehouse_files(cast(TreePath, root / name) for name in names)
    common_directory = posixpath.commonpath([name.lstrip("/") for name in names] or [""])
    return [InputFile(path, name) for name in names if is_glob_match_listed(name, common_directory)]


def _is_data_directory(directory: TreePath) -> bool:
    has_data_name = _DATA_DIRECTORY.fullmatch(directory.name) is not None
    return has_data_name or directory.joinpath(SUCCESS_MARKER).exists()


def is_data(name: str) -> bool:
    return not is_hidden(PurePosixPath(name)) and not _NOT_DATA.search(name)
