"""Report which files and columns a graph was read from, and which were not used."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from touchup_pipeline.sources.files import InputFile

MAX_LISTED = 100
_MAX_NAME_CHARS = 80
_MAX_SHARDS_LISTED = 3


@dataclass
class ColumnUse:
    """The readers record here what they use each column for."""

    headers: dict[InputFile, Sequence[str]] = field(default_factory=dict)
    meanings: dict[InputFile, dict[str, list[str]]] = field(default_factory=dict)
    whole_files: dict[InputFile, str] = field(default_factory=dict)
    """What the files that were read without regard to columns hold."""
    attributes: Sequence[str] = ()
    """The nodes' columns that are kept to filter and to export."""

    def note(self, file: InputFile, header: Sequence[str], wanted: Mapping[str, str]) -> None:
        """`wanted` gives the column for each meaning; `text0` and `text1` are both text."""
        self.headers[file] = header
        meanings = self.meanings.setdefault(file, {})
        for meaning, column in wanted.items():
            meanings.setdefault(meaning.rstrip("0123456789").replace("_", " "), []).append(column)

    def describe(self, file: InputFile) -> str | None:
        if file not in self.meanings:
            return self.whole_files.get(file)
        meanings = self.meanings[file]
        used = {column for columns in meanings.values() for column in columns}
        parts = [f"{meaning} {listed(columns)}" for meaning, columns in meanings.items()]
        others = [column for column in self.headers[file] if column and column not in used]
        kept = [column for column in others if "id" in meanings and column in self.attributes]
        if kept:
            parts.append(f"not used, but kept for filters: {listed(kept)}")
        if unused := [column for column in others if column not in kept]:
            parts.append(f"not used: {listed(unused)}")
        return "; ".join(parts)


def describe_inputs(uses: Mapping[InputFile, str], unused: Sequence[InputFile]) -> list[str]:
    """A line for each table, however many shards it has, and one for the files not used."""
    root = os.path.commonpath([file.path.absolute().parent for file in (*uses, *unused)])

    def name(file: InputFile) -> str:
        return os.path.relpath(file.location, root)

    by_use: dict[str, list[str]] = {}
    for file, use in uses.items():
        by_use.setdefault(use, []).append(name(file))
    lines = [f"{listed(files, _MAX_SHARDS_LISTED)}: {use}" for use, files in by_use.items()]
    return [*lines, f"files not used: {listed(map(name, unused))}"] if unused else lines


def listed(names: Iterable[str], limit: int = MAX_LISTED) -> str:
    """Names are the user's text, so line ends and control characters are escaped."""
    shown = [
        repr(name if len(name) <= _MAX_NAME_CHARS else f"{name[:_MAX_NAME_CHARS]}...")
        for name in names
    ]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
