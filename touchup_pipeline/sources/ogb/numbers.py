"""Read OGB's files of numbers, which have commas and no header."""

from collections.abc import Iterator, Mapping

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import MAX_LINE_BYTES, Block, first_block, read_blocks

_MAX_COUNT = 2**31 - 1


def read_count(file: InputFile) -> int:
    counts = read_column(file, below=_MAX_COUNT)
    if len(counts) != 1:
        raise file.error(f"expected one count, found {len(counts):,}")
    return int(counts[0])


def read_column(file: InputFile, below: int, rows: int | None = None) -> pl.Series:
    batches = [batch.to_series() for batch in read_indices(file, ["index"], below, rows)]
    return pl.concat(batches) if batches else pl.Series(dtype=pl.Int32)


def read_indices(
    file: InputFile, columns: list[str], below: int, rows: int | None
) -> Iterator[pl.DataFrame]:
    valid = pl.all().is_between(0, below, closed="left")
    expected = f"{len(columns)} whole number(s) from 0 to {below - 1:,}"
    return _read(file, dict.fromkeys(columns, pl.Int32), valid, expected, rows)


def read_floats(file: InputFile, rows: int) -> Iterator[pl.DataFrame]:
    width = first_block(file).data.partition(b"\n")[0].count(b",") + 1
    schema = dict.fromkeys(map(str, range(width)), pl.Float32)
    return _read(file, schema, pl.all().is_finite(), f"{width} finite numbers", rows)


def _read(
    file: InputFile,
    schema: Mapping[str, type[pl.DataType]],
    valid: pl.Expr,
    expected: str,
    rows: int | None,
) -> Iterator[pl.DataFrame]:
    def parse(data: bytes) -> pl.DataFrame | None:
        try:
            frame = pl.read_csv(data, has_header=False, schema=schema, quote_char=None)
        except pl.exceptions.PolarsError:
            return None
        return frame if all(frame.select(valid.fill_null(False).all()).row(0)) else None

    def first_fault(block: Block) -> SourceError:
        lines = block.data.splitlines(keepends=True)
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            is_valid = parse(b"".join(lines[low:middle])) is not None
            low, high = (middle, high) if is_valid else (low, middle)
        found = lines[low][:60].decode(errors="replace").strip()
        return file.error(f"expected {expected}, found {found!r}", block.first_line + low)

    seen = 0
    for block in read_blocks(file, size=MAX_LINE_BYTES):
        frame = parse(block.data)
        if frame is None:
            raise first_fault(block)
        seen += len(frame)
        yield frame
    if rows is not None and seen != rows:
        raise file.error(f"{seen:,} rows, where the set's own count is {rows:,}")
