"""Open an input, however it is compressed. Archives are read in place and never unpacked."""

import io
import lzma
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression.zstd import ZstdError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, cast
from urllib.parse import unquote

from isal import isal_zlib
from xopen import xopen

from touchup_pipeline.errors import SourceError

SHARD = re.compile(r"part\b|data_\d|[0-9a-f]{32}|\d+$")
"""How Spark, Dask, DuckDB, pyarrow and polars name the files in a table's folder."""

MAX_EXPANSION = 200  # text shrinks 3 to 30 times
EXPANSION_ALLOWANCE_BYTES = 128 << 20

_MAX_LAYERS = 4
_CHUNK_BYTES = 4 << 20
_COMPRESSIONS: dict[bytes, Literal["gz", "bz2", "xz", "zst"]] = {
    b"\x1f\x8b": "gz",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zst",
}
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    NotImplementedError,  # a zip of an unknown version
    OSError,
    UnicodeDecodeError,  # in a zip's names
    isal_zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    ZstdError,
)


@dataclass(frozen=True)
class Contents:
    stream: IO[bytes]
    """The bytes inside every layer of packing."""
    stored_size: int
    stored_position: Callable[[], int]
    """How much of `stored_size` has been read."""


@dataclass(frozen=True)
class InputFile:
    path: Path
    member: str = ""
    """The name inside `path`, when that is a zip."""

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    @property
    def location(self) -> PurePosixPath:
        """The path that the file would have if its zip were a folder."""
        return PurePosixPath(self.path.as_posix(), self.member.lstrip("/"))

    @property
    def stem(self) -> str:
        """The name without any extension, in lower case."""
        return self.location.name.partition(".")[0].lower()

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that Spark moves into the names of folders, as in `split=test/part-0`."""
        if not SHARD.match(self.stem):
            return {}
        folders = takewhile(lambda name: "=" in name, reversed(self.location.parent.parts))
        cells = (unquote(folder).partition("=") for folder in folders)
        return {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, _, value in cells}

    def error(self, cause: str, line: int | None = None) -> SourceError:
        cause = " ".join(cause.splitlines())  # it may quote a library
        return SourceError(f"{self}, line {line:,}: {cause}" if line else f"{self}: {cause}")

    def head(self, size: int) -> bytes:
        with self.open() as contents:
            return contents.stream.read(size)

    def check_expansion(self, stored_bytes: int, unpacked_bytes: int) -> None:
        if unpacked_bytes > max_unpacked_bytes(stored_bytes):
            raise self.error(
                f"unpacks to more than the limit of {MAX_EXPANSION} times its size plus "
                f"{EXPANSION_ALLOWANCE_BYTES >> 20} MiB. If it really holds that much, give it as "
                "a plain file, without compression."
            )

    @contextmanager
    def open(self) -> Iterator[Contents]:
        with self.reporting_damage(), ExitStack() as stack:
            stored = stack.enter_context(self.path.open("rb"))
            stream: IO[bytes] = stored
            start, size = 0, self.path.stat().st_size
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(stored))
                self.check_expansion(size, sum(info.file_size for info in archive.infolist()))
                info = archive.getinfo(self.member)
                start, size = info.header_offset, info.compress_size
                self.check_expansion(size, info.file_size)
                try:
                    stream = stack.enter_context(archive.open(info))
                except RuntimeError as error:  # encrypted, or packed by an unknown method
                    raise self.error(f"{error}. Unpack the zip first.") from error

            def position() -> int:
                return min(stored.tell() - start, size)

            with self.reporting_damage(position):
                yield Contents(self._unwrap(stream, position, stack), size, position)

    @contextmanager
    def reporting_damage(self, position: Callable[[], int] | None = None) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError) as error:
            raise self.error(f"cannot be opened: {error.strerror}") from error
        except _DAMAGE as error:
            place = f" within its first {position():,} bytes" if position else ""
            raise self.error(f"the file is cut off or damaged{place} ({error})") from error

    def _unwrap(
        self, stream: IO[bytes], position: Callable[[], int], stack: ExitStack
    ) -> IO[bytes]:
        # Names mislead: titleabs.tsv.gz holds a tar, and some dumps are gzipped twice.
        for _ in range(_MAX_LAYERS + 1):
            head = stream.read(tarfile.BLOCKSIZE)
            stream.seek(0)
            kind = next((k for magic, k in _COMPRESSIONS.items() if head.startswith(magic)), None)
            if kind:
                stream = stack.enter_context(xopen(stream, "rb", threads=0, format=kind))
            elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
                stream = stack.enter_context(self._only_member(stream))
            else:
                return stream
            stream = cast(IO[bytes], _LimitedStream(stream, self, position))
        raise self.error(f"packed more than {_MAX_LAYERS} times over")

    @contextmanager
    def _only_member(self, stream: IO[bytes]) -> Iterator[IO[bytes]]:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            files = [m for m in archive if m.isreg() and not is_hidden(PurePosixPath(m.name))]
            stream.read(tarfile.RECORDSIZE)  # a compressed stream is verified at its end
            member = archive.extractfile(files[0]) if len(files) == 1 else None
            if member is None:
                raise self.error(f"a tar of {len(files)} files. Unpack it and give the folder.")
            yield member


class _LimitedStream(io.BufferedIOBase):
    """Unpacks in steps, and stops as soon as the output outgrows the stored bytes read so far."""

    def __init__(self, stream: IO[bytes], file: InputFile, position: Callable[[], int]) -> None:
        self._stream, self._file, self._stored_position = stream, file, position
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return b"".join(self._chunks(sys.maxsize if size is None or size < 0 else size))

    read1 = read

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position}[whence]
        if target < self._position:
            self._position = self._stream.seek(0)
        for _ in self._chunks(target - self._position):
            pass
        return self._position

    def _chunks(self, size: int) -> Iterator[bytes]:
        while size and (chunk := self._stream.read(min(size, _CHUNK_BYTES))):
            size -= len(chunk)
            self._position += len(chunk)
            self._file.check_expansion(self._stored_position(), self._position)
            yield chunk


def max_unpacked_bytes(stored_bytes: int) -> int:
    return MAX_EXPANSION * stored_bytes + EXPANSION_ALLOWANCE_BYTES


def is_hidden(path: PurePosixPath) -> bool:
    """Whether this is bookkeeping by macOS, Spark or Excel rather than data."""
    return path.name.startswith((".", "_", "~$"))


def names(files: Sequence[InputFile]) -> str:
    """Format a list of files for a message."""
    shown = ", ".join(map(str, files[:3]))
    return f"{shown} and {len(files) - 3:,} more" if len(files) > 3 else shown
