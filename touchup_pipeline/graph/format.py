"""The mark in the parquet metadata of a stored graph's files."""

from pathlib import Path

import pyarrow.parquet as pq

from touchup_pipeline.errors import TouchupError

FORMAT_KEY = "touchup.graph_format"
PLAIN_FORMAT = 1
"""Files that need no more keep it, since other bytes would have their encoder trained again."""
FORMAT_VERSION = 2
"""Adds the edges' `weight` and `time`, and the interactions."""


def readable(path: Path) -> Path:
    """The path, unless its file has a later format."""
    metadata = pq.read_metadata(path).metadata or {}
    if int(metadata.get(FORMAT_KEY.encode(), PLAIN_FORMAT)) > FORMAT_VERSION:
        raise TouchupError(f"{path} was written by a later release of touchup. Upgrade to read it.")
    return path
