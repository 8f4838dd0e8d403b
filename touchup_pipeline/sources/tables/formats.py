"""Tell a table's format from its first bytes."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.files import SHARD, InputFile
from touchup_pipeline.sources.lines import first_block
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.delimited import DelimitedTable
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.typed import JsonTable, ParquetTable

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or an archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"ARROW1\0": "a Feather file",
}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_JSON_RECORD = re.compile(rb'^\{\s*"', re.MULTILINE)
_JSON_HEAD_BYTES = 1 << 20
_INDENTED_JSON = re.compile(rb'\{\s*(?:"[^"]*"\s*:\s*[\[{]\s*)?\n\s*\S')
# The first value is a record, or the first key is a code, or the first two values are lists.
_JSON_OF_IDS = re.compile(
    rb'\{\s*"(?:[^"]*"\s*:\s*(?:\{|\[[^\]]*\],\s*"[^"]*"\s*:\s*\[)|[^"a-z]*\d[^"]*"\s*:)'
)
_JSON_ARRAY = re.compile(rb"\[\s*\{")


def open_tables(files: Sequence[InputFile], settings: SourceSettings) -> list[Table]:
    """The shards of one table. Spark writes an empty file for a partition without rows."""
    filled = [file for file in files if file.head(1) or not SHARD.match(file.stem)]
    return [open_table(file, settings) for file in filled or files]


def open_table(file: InputFile, settings: SourceSettings) -> Table:
    magic = file.head(8)
    if magic.startswith(b"PAR1"):
        return ParquetTable(file, settings)
    for start, what in _OTHER_FORMATS.items():
        if magic.startswith(start):
            raise file.error(f"{what}, which touchup does not read. Save it as CSV or parquet.")
    if b"{" in magic and _is_one_json_object(file):
        raise file.error(
            "one JSON object, such as a mapping from ids to values. Save it as JSON lines, with "
            "one record on each line and the id as one of its fields."
        )
    block = first_block(file, settings.encoding)
    start = b"".join(line for _, line in islice(block.records(), 2)).lstrip()
    if _JSON_ARRAY.match(start):
        raise file.error("one JSON array. Save it as JSON lines, with one record on each line.")
    is_json = (
        block.data.lstrip().startswith(b"{")
        or _JSON_RECORD.match(start)  # a brace alone may start an id, below a header `#id,text`
        or (_JSON_SUFFIXES.intersection(file.location.suffixes) and _JSON_RECORD.search(block.data))
    )
    return (JsonTable if is_json else DelimitedTable)(file, settings)


def describe_layout(files: Sequence[InputFile], settings: SourceSettings) -> tuple[str, bool]:
    """Return a hint about a file whose layout is no table's, and whether all files have columns."""
    notes = []
    for file in files:
        with suppress(SourceError):
            table = open_table(file, settings)
            if isinstance(table, DelimitedTable) and _has_basket_per_line(table):
                return (
                    f"{file.location.name} seems to list one basket on each line. Write one row "
                    "for each order and item instead, under the header order_id,item.",
                    False,
                )
            notes.append(table.columns().note)
    return next(filter(None, notes), ""), True


def _has_basket_per_line(table: Table) -> bool:
    """Whether the lines differ in length, and the same values occur at different positions."""
    lines = first_block(table.file, table.settings.encoding).text().splitlines()
    separator = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
    rows = [
        [c.strip(' "') for c in line.rstrip(f"{separator} ").split(separator)] for line in lines
    ]
    rows = [row for row in rows if any(row)]
    positions: dict[str, set[int]] = {}
    for row in rows:
        for index, cell in enumerate(row):
            positions.setdefault(cell, set()).add(index)
    is_moving = [len(positions[cell]) > 1 for row in rows for cell in row]
    is_ragged = len(set(map(len, rows))) > 1 and "" not in positions
    return is_ragged and sum(is_moving) > 0.6 * len(is_moving)


def _is_one_json_object(file: InputFile) -> bool:
    """Whether the file is an indented object, or a single line that maps ids to values."""
    head = file.head(_JSON_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).strip()
    is_one_line = len(head.splitlines()) == 1
    return bool(_INDENTED_JSON.match(head) or (is_one_line and _JSON_OF_IDS.match(head)))
