"""Tables in text: cells divided by commas, semicolons, tabs, bars or `::`."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import polars as pl
import pyarrow as pa

from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import BLOCK_BYTES, MAX_LINE_BYTES, Block, read_blocks
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.header import Header, bare_edge_list, find_header
from touchup_pipeline.sources.tables.table import PLACE, Table

_MAX_NOTES_ABOVE_HEADER = 3  # more lines shaped like rows are rows, as after sorting a file
_SPARK_ESCAPE = re.compile(r'\\(?:(\\)|")')
_QUOTES_HINT = "If quotes in this file are ordinary text, set source.quoted=false."
_MAX_MARGIN = 100


class DelimitedTable(Table):
    def header(self) -> Sequence[str]:
        return self._header.names

    def columns(self) -> Columns:
        columns, header = super().columns(), self._header
        if len(header.names) < 2 or columns.familiar():
            return columns
        return replace(
            columns,
            note=f"If line {header.line} of {self.file.location.name} is a row, a header is "
            f"needed: add a first line that names its {len(header.names)} columns, divided by "
            f"{header.separator!r}.",
        )

    def allow_bare_edge_list(self, ids: pl.Series) -> None:
        if header := bare_edge_list(self.file, self.settings, ids):
            self._header = header
            vars(self).pop("sample", None)  # cached under the previous header

    @cached_property
    def _header(self) -> Header:
        return find_header(self.file, self.settings)

    def _cells(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        names, width, cells = self._header.names, self._header.width, pl.col("cells")
        if self._header.rows_above > _MAX_NOTES_ABOVE_HEADER:
            raise self.file.error(
                "the header stands below some rows. Move it up.", self._header.line
            )
        for rows in self._rows():
            self._check_widths(rows.filter(cells.list.len() != width), width)
            picked = {c: cells.list.get(names.index(c), null_on_oob=True) for c in columns}
            rows = rows.select(PLACE, **picked)
            # Shards that were joined end to end repeat their header.
            yield rows.remove(pl.all_horizontal(pl.nth(n) == c for n, c in enumerate(columns, 1)))

    def _check_widths(self, odd_rows: pl.DataFrame, width: int) -> None:
        cells = pl.col("cells")
        too_short = cells.list.len() < width
        stray = pl.when(too_short).then(cells).otherwise(cells.list.slice(width))
        self.refuse(
            odd_rows.with_columns(row=cells.list.join(self._header.separator)),
            stray.list.join("").str.strip_chars() != "",
            f"the header has {width} columns but this row does not: {{row}}. "
            f"A cell that holds {self._header.separator!r} needs double quotes around it.",
        )

    def _rows(self) -> Iterator[pl.DataFrame]:
        """Each row's cells as a list. Until a quote turns up, a row is a line: that is faster."""
        blocks = self._blocks_below_header()
        # MovieLens, whose separator is `::`, quotes nothing.
        quoted = self.settings.quoted is not False and len(self._header.separator) == 1
        for block in blocks:
            if quoted and b'"' in block.data:
                yield from self._quoted_rows(chain([block], blocks), block.first_line)
                return
            cells = pl.col("line").str.split(self._header.separator)
            yield block.lines().select(pl.col("number").alias(PLACE), cells=cells)

    def _quoted_rows(self, blocks: Iterable[Block], first_line: int) -> Iterator[pl.DataFrame]:
        # The strict reader: laxer ones let an unclosed quote swallow the rows after it.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        texts = (block.text() for block in blocks)
        if self._has_spark_escapes():
            texts = (_SPARK_ESCAPE.sub(lambda m: m[1] or '""', text) for text in texts)
        lines = chain.from_iterable(map(io.StringIO, texts))
        separator = self._header.separator
        reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
        strays = StrayQuotes(self.file, self._header)
        line, size = first_line, 0
        places: list[int] = []
        rows: list[tuple[str, ...]] = []
        try:
            for row in reader:
                places.append(line)
                rows.append(tuple(row))  # the garbage collector passes over tuples of strings
                next_line = first_line + reader.line_num
                if next_line - line > 1:
                    strays.observe(row, line, next_line - 1)
                line, size = next_line, size + len("".join(row)) + 64
                if size > BLOCK_BYTES:
                    yield _frame(places, rows)
                    places, rows, size = [], [], 0
        except csv.Error as error:
            cause = f"a quoted cell is broken ({error}). {_QUOTES_HINT}"
            raise self.file.error(cause, line) from error
        if self.settings.quoted is None:
            strays.refuse()
        yield _frame(places, rows)

    def _has_spark_escapes(self) -> bool:
        """By default Spark puts a backslash before a quote, where other tools double it."""
        inside_a_cell = re.compile(rf'\\"[^"\n{self._header.separator}]'.encode())
        return self.file.stem.startswith("part-") and any(
            inside_a_cell.search(block.data) for block in self._blocks_below_header()
        )

    def _blocks_below_header(self) -> Iterator[Block]:
        for block in read_blocks(self.file, self.settings.encoding):
            above = max(self._header.line + 1 - block.first_line, 0)
            *skipped, data = block.data.split(b"\n", above)
            yield Block(self.file, block.first_line + len(skipped), data)


def _frame(places: list[int], rows: list[tuple[str, ...]]) -> pl.DataFrame:
    cells = pa.array(rows, pa.large_list(pa.large_string()))
    return pl.DataFrame({PLACE: pl.Series(places, dtype=pl.Int64), "cells": cells})


@dataclass
class StrayQuotes:
    """Detects two stray quotes that pair up, and so make one cell of the rows between them.

    Some real cells look like rows by chance, so the majority of multi-line rows decides.
    """

    file: InputFile
    header: Header
    _margin: int = 0
    """The number of genuine multi-line rows so far, minus the number of suspect ones."""
    _first_suspect: tuple[int, int] | None = None

    def observe(self, row: list[str], first_line: int, last_line: int) -> None:
        """Call this for each row that spans several lines."""
        if self._margin > _MAX_MARGIN:
            return
        if self._could_be_rows(row):
            self._first_suspect = self._first_suspect or (first_line, last_line)
            self._margin -= 1
        else:
            self._margin += 1

    def refuse(self) -> None:
        if self._first_suspect and self._margin <= 0:
            first, last = self._first_suspect
            raise self.file.error(
                f"quotes join this line and those down to line {last:,} into one row, but each "
                "looks like a row of its own. Set source.quoted=false if the quotes are ordinary "
                "text, or source.quoted=true if they do enclose a cell.",
                first,
            )

    def _could_be_rows(self, row: list[str]) -> bool:
        separator, width = self.header.separator, self.header.width
        text = separator.join(c if "\n" in c else c.replace(separator, "_") for c in row)
        if separator in ",;" and f"{separator} " in text and not self.header.spaced:
            return False  # punctuation
        lines = [line.split(separator) for line in text.split("\n") if line.strip(f"{separator} ")]
        # A line with only its last cell filled has no id: it is indented text.
        return len(lines) > 1 and all(
            len(cells) >= width and any(cells[: width - 1]) and not any(cells[width:])
            for cells in lines
        )
