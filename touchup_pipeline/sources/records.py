"""Decode files that hold a record on each line, as JSON or as Python literals."""

import json
import re
from collections.abc import Callable, Iterator

import msgspec

from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import Block, read_blocks

_BATCH_BYTES = 1 << 16  # records that stay in the processor's cache are decoded twice as fast

# Text that was cut in the middle of an emoji. Escaped backslashes and whole pairs match first.
_HALF_SURROGATE = re.compile(
    rb"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)
# Python's json writes a missing number as NaN, which JSON does not have. Strings match first.
_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN')
# A stretch that only needs its quotes swapped, then a string or a word that needs more.
_STRETCH = re.compile(
    rb"""( (?: [^'"A-Za-z]++ | [eE] | '[^'"\\\t]*+' )*+ )
         (?: u? ( '(?:[^'\\]++|\\.)*+' | "(?:[^"\\]++|\\.)*+" ) | (None|True|False) | \Z | (.) )""",
    re.VERBOSE | re.DOTALL,
)
_WORDS = {b"None": b"null", b"True": b"true", b"False": b"false"}


class RecordReader[Record]:
    """Checks each line against a type, and skips the fields that the type does not name."""

    def __init__(self, shape: type[Record], to_json: Callable[[bytes], bytes] | None = None):
        self._decoder = msgspec.json.Decoder(shape)
        self._to_json = to_json

    def read(self, file: InputFile) -> Iterator[list[Record]]:
        for block in read_blocks(file):
            yield from map(self.decode, block.parts(_BATCH_BYTES))

    def decode(self, block: Block) -> list[Record]:
        if self._to_json is None:
            try:
                return self._decoder.decode_lines(block.data)
            except ValueError, RecursionError:
                pass  # go through it line by line, to skip comments or name the place
        return [self.decode_line(block.file, *numbered) for numbered in block.records()]

    def decode_line(self, file: InputFile, number: int, line: bytes) -> Record:
        try:
            json = self._to_json(line) if self._to_json else line
            if b"\\u" in json:
                json = _HALF_SURROGATE.sub(lambda match: match[1] or b"", json)
            if b"NaN" in json:
                json = _NAN.sub(lambda match: match[1] or b"null", json)
            return self._decoder.decode(json)
        except RecursionError:
            raise file.error("the record is nested too deeply", number) from None
        except msgspec.ValidationError as error:
            raise file.error(f"unexpected record: {error}", number) from error
        except ValueError as error:
            raise file.error(f"malformed or cut-off record: {error}", number) from error


def literal_to_json(line: bytes) -> bytes:
    """Rewrite a line of Python literals, as in Amazon's 2014 dump, without evaluating it.

    A stray word or quote raises ValueError. Other faults are left to the JSON parser.
    """
    return _STRETCH.sub(_rewrite, line)


def _rewrite(match: re.Match[bytes]) -> bytes:
    plain, string, word, stray = match.groups()
    if stray:
        raise ValueError(f"not a Python literal (byte {match.start(4)})")
    swapped = plain.replace(b"'", b'"')
    if string:
        escaped = string[1:-1].decode().encode("latin-1", "backslashreplace")
        return swapped + json.dumps(escaped.decode("unicode_escape")).encode()
    return swapped + _WORDS.get(word, b"")
