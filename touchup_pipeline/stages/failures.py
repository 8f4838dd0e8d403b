"""The error or the failed check that stopped a dataset's run, stored for `touchup status`."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from touchup_pipeline.storage.atomic import write_whole
from touchup_pipeline.storage.outputs import Outputs

FAILURE_FILE = "failure.json"


@dataclass(frozen=True)
class StageFailure:
    stage: str
    message: str
    check: str | None = None
    """The name of the failed check, or None if the stage raised an error."""

    def __str__(self) -> str:
        cause = f"failed the check {self.check}" if self.check else "failed"
        return f"{self.stage} {cause}. {self.message}"


def save_failure(outputs: Outputs, failure: StageFailure) -> None:
    with suppress(OSError):  # on a full disk, this error must not replace the stage's own
        write_whole(_get_failure_path(outputs), json.dumps(asdict(failure)))


def load_failure(outputs: Outputs) -> StageFailure | None:
    try:
        return StageFailure(**json.loads(_get_failure_path(outputs).read_bytes()))
    except FileNotFoundError:
        return None


def clear_failure(outputs: Outputs, stage: str) -> None:
    """Delete the stored failure if it is that of `stage`, which has now succeeded."""
    if (failure := load_failure(outputs)) and failure.stage == stage:
        _get_failure_path(outputs).unlink()


def _get_failure_path(outputs: Outputs) -> Path:
    return outputs.root / FAILURE_FILE
