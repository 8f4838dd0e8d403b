"""The files of a source that hold its graph."""

from dataclasses import dataclass
from pathlib import Path

from touchup_pipeline.sources.files import InputFile


@dataclass(frozen=True)
class Dump:
    kind: str
    nodes: tuple[InputFile, ...]
    """The files that hold the nodes' content."""
    links: tuple[InputFile, ...] = ()
    """The files that hold the links, unless the nodes' own records do."""
    splits: tuple[InputFile, ...] = ()
    """The files that only list the nodes of a split."""
    unused: tuple[InputFile, ...] = ()
    """The other data files under the source's path."""

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file on disk that the graph is read from."""
        return tuple(dict.fromkeys(file.path for file in self.nodes + self.links + self.splits))
