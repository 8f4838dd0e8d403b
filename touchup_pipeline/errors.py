"""Errors that the user can fix. The command line shows their message and no traceback."""

import difflib
import errno
import os
import re
import sys

_FULL_DISK_PATTERN = re.compile(
    "|".join(
        [
            *(re.escape(os.strerror(code)) for code in (errno.ENOSPC, errno.EDQUOT)),
            "database or disk is full",  # SQLite
            r"\d+ requested and \d+ written|Not enough free space to write",  # numpy
        ]
    )
)


class TouchupError(Exception):
    """The base class. Its message names the cause."""


class SettingsError(TouchupError, ValueError):
    """A setting is unknown, out of range, or asks for what this machine lacks."""


class SourceError(TouchupError):
    """An input file is missing, malformed, or does not make a graph."""


class EncoderError(TouchupError):
    """A model cannot be found, loaded or trained."""


class ImageError(TouchupError, ValueError):
    """An image cannot be read."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name}: {problem}")
        self.problem = problem


class LaunchError(TouchupError):
    """A job on several processes could not start, or one of them failed."""


class RegistryError(TouchupError):
    """MLflow cannot be reached, or lacks what was asked for."""


class QueryError(TouchupError, ValueError):
    """A request for recommendations cannot be answered as it stands."""


class UnknownItemError(QueryError):
    """A request names an item that is not served."""


class OutageError(TouchupError):
    """A run failed because of MLflow, a full disk or a full GPU, and not of its settings."""


def is_full_disk(error: Exception) -> bool:
    """Libraries wrap the `OSError` or drop its `errno`, so only the message identifies it."""
    return _FULL_DISK_PATTERN.search(str(error)) is not None


def out_of_memory_message(error: Exception) -> str | None:
    """None unless a GPU's memory ran out. torch is slow to import, but has been if it raised."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(error, torch.OutOfMemoryError):
        return None
    return (
        "The GPU ran out of memory. Stop other programs that use it, or set compute.device to cpu "
        "for this stage, and run again: finished work is kept."
    )


def without_credentials(text: str) -> str:
    """Remove the user name, the password and the query from each URI in a text."""
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", re.sub(r"(?<=://)\S*@", "", text))


def require(condition: bool, message: str) -> None:
    """Check a setting at construction."""
    if not condition:
        raise SettingsError(message)


def refuse_unknown(
    key: str, known: list[str], origin: str, kind: type[Exception] = SettingsError
) -> None:
    if key not in known:
        same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
        near = same_name or difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {' or '.join(near)}?" if near else f"Known: {', '.join(known)}."
        raise kind(f"{origin}: unknown key {key}. {hint}")
