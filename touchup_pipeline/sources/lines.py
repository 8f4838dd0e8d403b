"""Read a file as blocks of whole lines, keeping count so that errors can name a line."""

import codecs
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from touchup_pipeline.runtime.progress import progress_bar
from touchup_pipeline.sources.files import InputFile

MAX_LINE_BYTES = 16 << 20
BLOCK_BYTES = 4 << 20
COMMENT_MARKS = (b"#", b"//", b"%")
_ENCODING_HINT = "Save it as UTF-8, or set source.encoding (for example to cp1252 or utf-16)."


@dataclass(frozen=True)
class Block:
    file: InputFile
    first_line: int
    data: bytes
    """Whole lines, each ending in a line feed."""

    def records(self) -> Iterator[tuple[int, bytes]]:
        """The lines, with their numbers, that are neither blank nor comments."""
        for number, line in enumerate(self.data.split(b"\n"), self.first_line):
            if (start := line.lstrip()) and not start.startswith(COMMENT_MARKS):
                yield number, line

    def first_record(self) -> bytes:
        return next((line.lstrip() for _, line in self.records()), b"")

    def parts(self, size: int) -> Iterator[Block]:
        start, line = 0, self.first_line
        while start < len(self.data):
            end = self.data.find(b"\n", start + size) + 1 or len(self.data)
            data = self.data[start:end]
            yield Block(self.file, line, data)
            start, line = end, line + _count_lines(data)

    def lines(self) -> pl.DataFrame:
        """Each `line` with its `number`."""
        lines = pl.Series("line", [self.text()]).str.split("\n").explode()
        return lines.to_frame().with_row_index("number", self.first_line)

    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            line = self.first_line + self.data.count(b"\n", 0, error.start)
            raise self.file.error(f"not UTF-8 text. {_ENCODING_HINT}", line) from error


def read_blocks(
    file: InputFile, encoding: str = "utf-8", size: int = BLOCK_BYTES
) -> Iterator[Block]:
    """The file in UTF-8, without a byte-order mark and with line feeds for line ends."""
    # Latin-1 passes UTF-8 through undecoded: that is faster, and `Block.text` can name a bad line.
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    decode_as, encode_as = ("latin-1", "latin-1") if is_utf8 else (encoding, "utf-8")
    with (
        file.open() as contents,
        io.TextIOWrapper(contents.stream, decode_as) as text,
        progress_bar(file.location.name, contents.stored_size, "B") as bar,
        ThreadPoolExecutor(1) as ahead,  # decompress the next block while this one is parsed
    ):

        def read() -> bytes:
            return (text.read(size) + text.readline(MAX_LINE_BYTES + 1)).encode(encode_as)

        try:
            line, data = 1, read().removeprefix(codecs.BOM_UTF8)
            while data:
                bar.update(contents.stored_position() - bar.n)
                pending = ahead.submit(read)
                data = data if data.endswith(b"\n") else data + b"\n"
                next_line = line + _count_lines(data)
                if len(data) - data.rfind(b"\n", 0, -1) - 2 > MAX_LINE_BYTES:
                    limit = f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
                    raise file.error(limit, next_line - 1)
                yield Block(file, line, data)
                line, data = next_line, pending.result()
        except UnicodeError as error:
            raise file.error(f"not {encoding} text ({error}). {_ENCODING_HINT}") from error


def first_block(file: InputFile, encoding: str = "utf-8") -> Block:
    """Enough of a file to tell what it is."""
    return next(read_blocks(file, encoding, size=1 << 16), Block(file, 1, b""))


def _count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # beats bytes.count
