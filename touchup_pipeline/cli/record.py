"""Turn the SOURCE, --name and --set of a command line into a dataset file."""

import glob
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from touchup_pipeline.config import (
    Sections,
    anchored,
    dataset_text,
    read_anchored,
    validate,
    with_settings,
)
from touchup_pipeline.errors import SourceError, require, without_credentials
from touchup_pipeline.sources.presets import PRESETS
from touchup_pipeline.sources.urls import is_url
from touchup_pipeline.storage.atomic import write_whole
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.names import check_name

_EXTENSIONS = r"(\.(csv|tsv|txt|jsonl?|parquet|ya?ml|gz|bz2|xz|zst|zip|tar))+$"


@dataclass(frozen=True)
class Edit:
    """What a command line did to a dataset file."""

    file: Path
    before: bytes
    """For a new dataset, the file that its source alone gives."""
    after: bytes
    options: list[str]
    """The options that a command needs to repeat this edit, apart from `source.*`."""

    @property
    def name(self) -> str:
        return self.file.stem

    def complete_commands(self, message: str) -> str:
        """Add `options` to the commands that a refusal offers, which repeat only `source.*`."""
        if not self.options or "--set" not in message:
            return message
        return message.replace("`touchup run ", f"`touchup run {shlex.join(self.options)} ")

    def undo(self) -> bool:
        """Returns whether anything was undone. A file that was edited since is left alone."""
        is_ours = self.file.exists() and self.before != self.after == self.file.read_bytes()
        if is_ours:
            write_whole(self.file, self.before)
        return is_ours


def record_dataset(home: Home, source: str, name: str | None, changes: list[str]) -> Edit:
    """Nothing is written unless all the settings are valid."""
    default_name, given, complete = _resolve(home, source)
    file = home.dataset_file(check_name(name or default_name))
    stored = read_anchored(file) if file.exists() else {}
    shown = without_credentials(source)
    old, new = (sections.get("source", {}) for sections in (stored, given))
    for key in ("path", "preset"):
        require(
            name is not None or not stored or new.get(key) in (None, old.get(key)),
            f"{file} already reads {old.get('path') or old.get('preset')}. Give a new "
            f"--name, or --name {file.stem} to point that dataset at {shown}.",
        )
    sections = given if complete else _merged(given, stored)
    options = ["--name", file.stem] if name or complete else []
    parsed = parse_changes(changes)
    for key, value in parsed.items():
        options += [] if key.startswith("source.") else ["--set", f"{key}={value}"]
    sections = anchored(with_settings(sections, parsed, "--set"), Path.cwd())
    validate(sections, "--set" if changes else str(file) if given == stored else shown)
    before = file.read_bytes() if file.exists() else dataset_text(file, given)
    after = before if sections == (stored or given) else dataset_text(file, sections)
    if sections != stored:
        write_whole(file, after)
    return Edit(file, before, after, options)


def unrecorded_dataset(home: Home, source: str, changes: list[str]) -> tuple[str, Sections]:
    """The name and the settings that `touchup run` would use. Nothing is written."""
    name, given, complete = _resolve(home, source)
    file = home.dataset_file(name)
    stored = read_anchored(file) if file.exists() else {}
    is_same_source = given["source"].items() <= stored.get("source", {}).items()
    sections = stored if is_same_source and not complete else given
    sections = anchored(with_settings(sections, parse_changes(changes), "--set"), Path.cwd())
    validate(sections, "--set" if changes else without_credentials(source))
    return name, sections


def existing_dataset_file(home: Home, name: str) -> Path:
    file = home.dataset_file(check_name(name))
    require(file.exists(), f"{home.root} has no dataset {name}. Start with `touchup run SOURCE`.")
    return file


def parse_changes(changes: list[str]) -> dict[str, str]:
    parsed = {}
    for change in changes:
        key, has_value, value = change.partition("=")
        require(bool(has_value), f"--set {change}: expected KEY=VALUE, such as finetune.epochs=5.")
        key = key.strip()
        parsed[key] = value if key == "encoder.prompt" else value.strip()  # as in `query: `
    return parsed


def _resolve(home: Home, source: str) -> tuple[str, Sections, bool]:
    """Return a source's default name, its settings, and whether those are complete."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111  Path raises on ~nobody
    if source in home.dataset_names() and not path.exists():
        return source, read_anchored(home.dataset_file(source)), True
    if is_url(source):
        parts = urlsplit(source)
        name = _name_of(Path("/", parts.hostname or "", parts.path.lstrip("/")))
        return name, {"source": {"path": source}}, False
    if path.is_file() and path.suffix.lower() in (".yaml", ".yml"):
        return _name_of(path), read_anchored(path), True
    if path.exists() or glob.glob(str(path), recursive=True):  # noqa: PTH207
        return _name_of(path), anchored({"source": {"path": source}}, Path.cwd()), False
    if source in PRESETS:
        return source, PRESETS[source], False
    raise SourceError(
        f"{source} is not a file or folder, a preset ({', '.join(PRESETS)}) "
        f"or a dataset ({', '.join(home.dataset_names()) or 'none yet'})."
    )


def _merged(given: Sections, stored: Sections) -> Sections:
    """Earlier settings stay; only where the data comes from is taken from the new source."""
    sections = {name: given.get(name, {}) | stored.get(name, {}) for name in given | stored}
    source = given["source"]
    is_another_preset = source.get("preset") not in (None, stored.get("source", {}).get("preset"))
    return sections | {"source": source if is_another_preset else sections["source"] | source}


def _name_of(path: Path) -> str:
    plain = next(p for p in (path.resolve(), *path.resolve().parents) if not glob.has_magic(p.name))
    stem = re.sub(_EXTENSIONS, "", plain.name, flags=re.IGNORECASE)
    return re.sub(r"[^A-Za-z0-9_-]+", "_", stem).strip("_-")[:100] or "graph"
