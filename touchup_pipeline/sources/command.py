"""Build the commands that error messages offer as a fix."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import fields

from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.listing import folder_of
from touchup_pipeline.sources.settings import SourceSettings


def run_command(settings: SourceSettings, **changes: str) -> str:
    """The command repeats the other `source` settings, since a failed run does not keep them."""
    given = {
        field.name: _as_typed(value)
        for field in fields(settings)
        if (value := getattr(settings, field.name)) != field.default
    }
    words = ["touchup", "run", given.pop("path" if settings.path else "preset")]
    for name, value in (given | changes).items():
        words += ["--set", f"source.{name}={value}"]
    return f"`{shlex.join(words)}`"


def offered_commands(settings: SourceSettings, options: Mapping[str, Mapping[str, str]]) -> str:
    return " ".join(f"{when}, run {run_command(settings, **o)}." for when, o in options.items())


def file_setting(file: InputFile, settings: SourceSettings) -> str:
    """The file as `source.nodes` or `source.edges` names it."""
    return os.path.relpath(file.path, folder_of(settings.path)) if settings.path else str(file.path)


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):  # a comma within a column's name is not needed to find it
        return ",".join(item.replace(",", " ") for item in value) or "[]"
    return str(value).lower() if isinstance(value, bool) else str(value)
