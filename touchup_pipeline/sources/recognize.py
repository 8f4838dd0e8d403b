"""Recognize a published dump by its first records."""

import codecs
import re
from typing import Literal

import msgspec

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import COMMENT_MARKS, first_block
from touchup_pipeline.sources.records import RecordReader, literal_to_json

RecordKind = Literal["amazon2014", "amazon2018", "amazon2023", "snap", "goodreads", "amazon3m"]

_SNAP_RECORD = re.compile(rb"^Id: +\d+\s+ASIN: ", re.MULTILINE)
_Fields = dict[str, msgspec.Raw]
# A key that every record has, and keys of which it has some that a user's table would not.
_SIGNATURES: dict[RecordKind, tuple[str, set[str]]] = {
    "amazon2023": ("parent_asin", {"main_category", "bought_together", "store", "rating_number"}),
    "amazon2018": ("asin", {"also_buy", "also_view", "main_cat", "imageURL", "imageURLHighRes"}),
    "amazon2014": ("asin", {"related", "imUrl", "salesRank"}),
    "goodreads": ("book_id", {"similar_books"}),
    "amazon3m": ("uid", {"target_ind"}),
}


def recognize(file: InputFile) -> RecordKind | None:
    head = file.head(1000).removeprefix(codecs.BOM_UTF8).lstrip()
    if _SNAP_RECORD.search(head):
        return "snap"
    if not head.startswith((b"{", *COMMENT_MARKS)):
        return None
    block = first_block(file)
    if not block.first_record().startswith(b"{"):
        return None
    literal = is_literal(file)
    reader = RecordReader(_Fields, literal_to_json if literal else None)
    keys: set[str] = set()
    for number, line in block.records():
        try:
            keys.update(reader.decode_line(file, number, line))
        except SourceError:
            continue  # reported when the file is read, if it is
    if literal and "asin" in keys and "reviewerID" not in keys:
        return "amazon2014"
    return next((k for k, (key, some) in _SIGNATURES.items() if key in keys and keys & some), None)


def is_literal(file: InputFile) -> bool:
    """Whether the records are Python literals rather than JSON."""
    return re.match(rb"\{\s*u?'", first_block(file).first_record()) is not None
