"""Tables whose cells have types: parquet and JSON lines. Cells are read as a CSV shows them."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from touchup_pipeline.graph.format import FORMAT_KEY
from touchup_pipeline.sources.files import max_unpacked_bytes
from touchup_pipeline.sources.lines import Block, first_block, read_blocks
from touchup_pipeline.sources.records import RecordReader
from touchup_pipeline.sources.tables.cells import NEXT_ITEM
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.table import PLACE, Table

_BATCH_ROWS = 1 << 17
_LISTS = [pl.List(item) for item in (pl.String, pl.Int32, pl.Int64)]
_Cell = str | int | float | bool | list[str | int] | None


class ParquetTable(Table):
    place_name = "row"

    def header(self) -> Sequence[str]:
        with self._open() as parquet:
            schema = parquet.schema_arrow
        if FORMAT_KEY.encode() in (schema.metadata or {}) and "src" in schema.names:
            raise self.file.error(
                "the edges of a graph that touchup stored, which hold row numbers and not ids. "
                "Give the source that it was built from."
            )
        return [*schema.names, *_ranges(schema)]

    def _cells(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        row = 1
        with self._open() as parquet:
            ranges = _ranges(parquet.schema_arrow)
            stored = [column for column in columns if column not in ranges]
            for batch in self._batches(parquet, stored):
                counted = (
                    pl.Series(name, numbers[row - 1 : row - 1 + len(batch)])
                    for name, numbers in ranges.items()
                )
                frame = pl.DataFrame(map(self._strings, [*pl.DataFrame(batch), *counted]))
                yield frame.with_row_index(PLACE, row)
                row += len(batch)

    def _batches(self, parquet: pq.ParquetFile, columns: list[str]) -> Iterator[pa.Table]:
        """A repeated cell is stored once, so only decoding shows how large a file is."""
        size, metadata = self.file.path.stat().st_size, parquet.metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = (group.column(n) for group in groups for n in range(group.num_columns))
        texts = (c.total_uncompressed_size for c in chunks if c.physical_type == "BYTE_ARRAY")
        longest_cell = max([1, *texts])  # at most
        self.file.check_expansion(size, longest_cell)
        # No single step can decode more than the limit.
        step = min(max_unpacked_bytes(size) // longest_cell, _BATCH_ROWS)

        def steps() -> Iterator[pa.RecordBatch]:
            decoded = 0
            for batch in parquet.iter_batches(step, columns=columns):
                decoded += sum(map(_decoded_bytes, batch.columns))
                self.file.check_expansion(size, decoded)
                yield batch

        batches = steps()
        while some := list(islice(batches, _BATCH_ROWS // step)):
            yield pa.Table.from_batches(some)

    def _strings(self, column: pl.Series) -> pl.Series:
        try:
            if column.dtype in _LISTS:
                return column.cast(pl.List(pl.String)).list.join(NEXT_ITEM)
            if column.dtype.is_float():  # as pandas stores whole numbers once one is missing
                return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
            if not column.dtype.is_nested():
                return column.cast(pl.String)
        except pl.exceptions.PolarsError:
            pass
        raise self.file.error(
            f"column {column.name!r} holds {column.dtype}, not text or numbers. In the settings, "
            'name another in its place, or "" for none.'
        )

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self.file.open() as contents:
            stream = contents.stream
            try:
                # Parquet is read from its end, which a compressed stream cannot seek.
                plain = isinstance(stream, io.BufferedReader)
                yield pq.ParquetFile(stream if plain else io.BytesIO(stream.read()))
            except (pa.ArrowException, UnicodeError) as error:
                raise self.file.error(f"the file is cut off or damaged ({error})") from error


class JsonTable(Table):
    def header(self) -> Sequence[str]:
        return _keys([first_block(self.file, self.settings.encoding)])

    def all_columns(self) -> Columns:
        return self._with_partitions(_keys(read_blocks(self.file, self.settings.encoding)))

    def _cells(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        fields = {f"field{number}": column for number, column in enumerate(columns)}
        shape: Any = msgspec.defstruct(
            "Row", [(field, _Cell, None) for field in fields], rename=fields, gc=False
        )
        reader = RecordReader(shape)
        for block in read_blocks(self.file, self.settings.encoding):
            places = [number for number, _ in block.records()]
            rows = reader.decode(block)
            if len(rows) != len(places):
                raise self.file.error("each record must have a line of its own")
            cells = {c: [_string(getattr(row, f)) for row in rows] for f, c in fields.items()}
            yield pl.DataFrame(cells, dict.fromkeys(columns, pl.String)).with_columns(
                pl.Series(PLACE, places, pl.Int64)
            )


def _decoded_bytes(column: pa.Array[Any]) -> int:
    plain = column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column
    return int(plain.get_total_buffer_size())


def _ranges(schema: pa.Schema) -> dict[str, range]:
    """pandas stores an index of evenly spaced numbers as a note, and not as a column."""
    try:
        return {
            index["name"]: range(index["start"], index["stop"], index["step"])
            for index in (schema.pandas_metadata or {})["index_columns"]
            if isinstance(index, dict) and index["name"] not in (None, *schema.names)
        }
    except KeyError, TypeError, ValueError:
        return {}


def _keys(blocks: Iterable[Block]) -> list[str]:
    reader = RecordReader(dict[str, msgspec.Raw])
    return list({key: None for block in blocks for row in reader.decode(block) for key in row})


def _string(cell: _Cell) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, list):
        return NEXT_ITEM.join(map(str, cell))
    return str(cell).lower().removesuffix(".0")
