"""Find a text table's header by the names of its columns, below any title or comments.

Sniffers such as DuckDB's go by the rows' widths. They take a row with a cell too many for the
header and skip all above it, and take a title that a spreadsheet padded for the header.
"""

import csv
from dataclasses import dataclass, replace

import polars as pl

from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import first_block
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.times import are_epochs
from touchup_pipeline.sources.tables.usual_names import PANDAS_INDEX

_SEPARATORS = ("\t", "::", ",", ";", "|", " ")  # a line that holds several is divided by the first
_MAX_LINES_ABOVE = 30
_MAX_CHARS = 100_000
_NUMBERED_BY_PANDAS: dict[tuple[str, ...], list[str]] = {
    ("0", "1"): ["src", "dst"],
    ("", "0", "1"): [PANDAS_INDEX[0], "src", "dst"],
    ("", "0", "1", "2"): [PANDAS_INDEX[0], "src", "dst", "weight"],
}


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    rows_above: int = 0
    """How many of the lines above have as many cells."""
    spaced: bool = False
    """Whether a space follows the separator, as in `id, text`."""

    @property
    def width(self) -> int:
        """Without the blank names with which a spreadsheet pads it to the widest row."""
        return max(number for number, name in enumerate(self.names, 1) if name)


def find_header(file: InputFile, settings: SourceSettings) -> Header:
    """Find the first line with all of a table's columns, or else the one with most known names."""
    candidates = _candidates(file, settings)

    def score(header: Header) -> tuple[int, int, bool]:
        known = Columns(file, header.names, settings).familiar()
        return len(known), -header.line, len(header.names) > 1

    whole = (header for header in candidates if Columns(file, header.names, settings).role())
    header = next(whole, None) or max(candidates, key=score, default=Header(0, ",", []))
    above = [r for r in candidates if r.line < header.line and r.separator == header.separator]
    rows_above = sum(_filled(row) == _filled(header) for row in above)
    # A blank first name is pandas' index. It gets pandas' name, so that a setting can choose it.
    names = [name or PANDAS_INDEX[0] for name in header.names[:1]] + header.names[1:]
    return replace(header, names=names, rows_above=rows_above)


def bare_edge_list(file: InputFile, settings: SourceSettings, ids: pl.Series) -> Header | None:
    """A header for a list of edges whose columns have no names, below any comments."""
    ends = [settings.src_column or "src", settings.dst_column or "dst"]
    for number, line in _first_lines(file, settings):
        is_comment = line[0] in "#%"  # unless it is an edge: ids may be hashtags
        for separator in sorted(_SEPARATORS, key=len):  # ids such as Gene::2157 hold `::`
            cells = _cells(line, separator)
            known = [cell in ids for cell in cells[:4]]
            names = _NUMBERED_BY_PANDAS.get(tuple(cells))
            # Where 0 and 1 are both ids, `0,1` is as likely the first edge of a sorted list.
            if names and not all(known) and not (settings.src_column or settings.dst_column):
                return Header(number, separator, names)
            # A third cell is a weight or a time, unless it could be an end, after a row's number.
            is_edge = known in ([True, True], [True, True, False])
            if sorted(known) == [False, True] and not is_comment:  # or a title above a header
                is_edge = not Columns(file, find_header(file, settings).names, settings).familiar()
            if is_edge and not Columns(file, cells, settings).role():
                third = ["time" if are_epochs(pl.Series([c])) else "weight" for c in cells[2:]]
                return Header(number - 1, separator, [*ends, *third][: min(len(cells), 3)])
        if not is_comment:
            break
    return None


def _first_lines(file: InputFile, settings: SourceSettings) -> list[tuple[int, str]]:
    lines = first_block(file, settings.encoding).text().split("\n")[: _MAX_LINES_ABOVE + 1]
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]


def _candidates(file: InputFile, settings: SourceSettings) -> list[Header]:
    """The first lines that are not blank, each divided by every separator."""
    return [
        Header(number, separator, _cells(line, separator), spaced=f"{separator} " in line)
        for number, line in _first_lines(file, settings)
        for separator in _SEPARATORS
        # Any title would pass for a header if its words counted as cells.
        if separator != " " or len(line.split()) == 2
    ]


def _cells(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return [cell.strip() for cell in line.split(separator)]
    (cells,) = csv.reader([line[:_MAX_CHARS]], delimiter=separator)
    return [cell.strip().strip('"') for cell in cells]


def _filled(header: Header) -> int:
    return sum(map(bool, header.names))
