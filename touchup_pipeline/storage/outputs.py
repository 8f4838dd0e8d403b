"""Stage outputs on disk: keyed by fingerprint, written in a staging folder that is then renamed."""

import json
import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from touchup_pipeline.errors import TouchupError
from touchup_pipeline.storage.atomic import write_whole

FORMAT_VERSION = 2
RECORD_FILE = "stage.json"
LATEST_FILE = "latest.json"
RESUME = "resume"
"""The folder, within an output being built, that outlives a failed attempt."""
CONTENT = "content"
"""The tag under which a stage may give a digest of its output, to stand as its version."""
_FORMAT_1_NAMES = {"figures": "metrics", "facts": "tags"}


@dataclass
class Record:
    """A stage's metrics and tags, which are stored beside its files."""

    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    summary: str = ""
    """One line for the terminal."""
    device: str = "cpu"
    seconds: float = 0.0


@dataclass(frozen=True)
class StageOutput:
    stage: str
    folder: Path
    record: Record
    inputs: dict[str, str]
    """The version of each stage that it was made from."""
    settings: dict[str, Any]

    @property
    def version(self) -> str:
        return self.record.tags.get(CONTENT, self.folder.name)


@dataclass(frozen=True)
class Outputs:
    """One dataset's outputs: `STAGE/FINGERPRINT/`, and `STAGE/latest.json` naming one."""

    root: Path
    pointers: Path | None = None
    """An experiment shares the outputs, but keeps its own `latest.json` files here."""

    def find(self, stage: str, fingerprint: str) -> tuple[Path, Record] | None:
        folder = self.root / stage / fingerprint
        return (folder, record) if (record := _intact_record(folder)) else None

    def build(
        self, stage: str, fingerprint: str, write: Callable[[Path], Record]
    ) -> tuple[Path, Record]:
        """The caller holds the dataset's lock. An output with this fingerprint is replaced."""
        folder = self.root / stage / fingerprint
        staging = folder.with_name(f".{fingerprint}.partial")
        _clear_except_resume(staging)
        (staging / RESUME).mkdir(parents=True, exist_ok=True)
        try:
            record = write(staging)
            shutil.rmtree(staging / RESUME)
            _write(staging / RECORD_FILE, record=asdict(record), sizes=_sizes(staging))
            shutil.rmtree(folder, ignore_errors=True)
            staging.rename(folder)
        finally:
            _clear_except_resume(staging)
        return folder, record

    @property
    def attempt_file(self) -> Path:
        """Notes the state of the dataset when a run last started on it."""
        return self.root / "attempt.json"

    @property
    def source_folder(self) -> Path:
        """Holds the copy of tables that come from a server or from other Dagster assets."""
        return self.root / "source"

    def superseded(self, names: Collection[str]) -> list[Path]:
        """The folders of these stages that no pointer names, interrupted attempts among them."""
        pointers = self.root.glob(f"*/{LATEST_FILE}")
        latest = {pointer.parent / _read(pointer)["fingerprint"] for pointer in pointers}
        stages = (stage for stage in self.root.glob("*") if stage.name in names)
        return [path for stage in stages for path in keyed_folders(stage) if path not in latest]

    def set_latest(self, output: StageOutput) -> None:
        pointer = self._pointer(output.stage)
        _write(
            pointer, fingerprint=output.folder.name, inputs=output.inputs, settings=output.settings
        )

    def latest(self, stage: str) -> StageOutput | None:
        if not self._pointer(stage).exists():
            return None
        pointer = _read(self._pointer(stage))
        found = self.find(stage, pointer["fingerprint"])
        return found and StageOutput(stage, *found, pointer["inputs"], pointer["settings"])

    def _pointer(self, stage: str) -> Path:
        return (self.pointers or self.root) / stage / LATEST_FILE


def keyed_folders(parent: Path) -> list[Path]:
    """List the folders named by a fingerprint. Other folders are not ours to delete."""
    named = (path for path in parent.glob("*") if path.is_dir())
    return [path for path in named if re.fullmatch(r"\.?[0-9a-f]{16}(\.partial)?", path.name)]


def _clear_except_resume(staging: Path) -> None:
    if not any(staging.glob(f"{RESUME}/*")):
        shutil.rmtree(staging, ignore_errors=True)
    for path in staging.glob("*"):
        if path.is_file():
            path.unlink()
        elif path.name != RESUME:
            shutil.rmtree(path)


def _intact_record(folder: Path) -> Record | None:
    """Return None if the output is missing, or if one of its files was deleted or truncated."""
    if not (folder / RECORD_FILE).exists():
        return None
    stored = _read(folder / RECORD_FILE)
    if stored["format"] == 1:
        stored["record"] = {_FORMAT_1_NAMES.get(k, k): v for k, v in stored["record"].items()}
    return Record(**stored["record"]) if stored["sizes"].items() <= _sizes(folder).items() else None


def _sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def _write(path: Path, **content: object) -> None:
    write_whole(path, json.dumps({"format": FORMAT_VERSION, **content}, indent=2))


def _read(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_bytes())
    if content["format"] > FORMAT_VERSION:
        raise TouchupError(f"{path} was written by a later release of touchup. Upgrade to read it.")
    return content
