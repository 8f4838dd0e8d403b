"""Tell whether a pretrained model is still the same."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from touchup_pipeline.encoders.hub import (
    ModelUnavailableError,
    hub_revision,
    model_folder,
    model_folders,
)
from touchup_pipeline.encoders.layout import projects_images, read_layout
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.encoders.static_files import is_static_model
from touchup_pipeline.storage.fingerprint import fingerprint, folder_fingerprint
from touchup_pipeline.storage.outputs import StageOutput

FROZEN_ENCODERS = "frozen_encoders"


def model_fingerprint(folder: Path) -> str:
    """A hub model's is its revision: other programs add files to its folder."""
    files = hub_revision(folder) or folder_fingerprint(folder)
    if is_static_model(folder):
        return files
    # Stored embeddings that were made without these last steps must not be reused.
    if projects_images(folder) or read_layout(folder).truncate_dim:
        return fingerprint(files, "projected or truncated")
    return files


def pretrained_fingerprint(
    encoder: EncoderSettings,
    code_and_settings: tuple[int, dict[str, Any]],
    last: StageOutput | None,
) -> str:
    try:
        revisions = [model_fingerprint(folder) for folder in model_folders(encoder)]
    except ModelUnavailableError as error:
        return _recorded(last, "encoder", code_and_settings[1], error)
    return fingerprint(code_and_settings, encoder.modality, revisions)


def frozen_fingerprints(
    models: Iterable[str], settings: dict[str, Any], last: StageOutput | None
) -> str:
    try:
        return " ".join(model_fingerprint(model_folder(model)) for model in models)
    except ModelUnavailableError as error:
        return _recorded(last, FROZEN_ENCODERS, settings, error)


def _recorded(
    last: StageOutput | None, tag: str, settings: dict[str, Any], error: Exception
) -> str:
    """Models that cannot be fetched count as unchanged, so what was built needs none of them."""
    if last and last.settings == settings and tag in last.record.tags:
        return last.record.tags[tag]
    raise error
