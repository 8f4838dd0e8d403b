"""Open a version's encoder for queries: a static one in numpy, others in ONNX or else in torch."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from touchup_pipeline.encoders.layout import read_metadata
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.encoders.static_files import is_static_model, load_static_model
from touchup_pipeline.encoders.static_model import StaticModel
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.serving.onnx_encoder import FORMAT_VERSION, NETWORK_FILE, OnnxEncoder
from touchup_pipeline.storage.cache import ensure_cache_entry
from touchup_pipeline.storage.fingerprint import fingerprint, stats_fingerprint
from touchup_pipeline.storage.home import Home

if TYPE_CHECKING:
    from touchup_pipeline.encoders.base import Encoder

MAX_EXPORTED_BYTES = 500_000_000
"""BERT-base fits. A larger model gains more from a GPU or bf16 than from a quick start."""


def open_query_encoder(home: Home, encoder_folder: Path) -> StaticModel | OnnxEncoder | Encoder:
    if is_static_model(encoder_folder):
        return load_static_model(encoder_folder)
    if folder := cached_export(home, encoder_folder):
        return OnnxEncoder(folder)
    from touchup_pipeline.encoders.loading import open_encoder

    return open_encoder(EncoderSettings(str(encoder_folder)), ComputeSettings().resolve())


def cached_export(home: Home, encoder_folder: Path) -> Path | None:
    """The first call exports the encoder. An empty entry records that it cannot be exported."""
    if sum(file.stat().st_size for file in encoder_folder.rglob("*")) > MAX_EXPORTED_BYTES:
        return None
    if read_metadata(encoder_folder)["modality"] != "text" or is_static_model(encoder_folder):
        return None
    directory = get_export_directory(home, encoder_folder)
    try:
        ensure_cache_entry(home, directory, partial(_export, encoder_folder))
    except OSError:  # the disk is full or read-only
        return None
    return directory if (directory / NETWORK_FILE).exists() else None


def get_export_directory(home: Home, encoder_directory: Path) -> Path:
    file_stats = stats_fingerprint(sorted(encoder_directory.rglob("*")))
    return home.fetched_artifacts / fingerprint("onnx", FORMAT_VERSION, file_stats)


def _export(encoder_directory: Path, output_directory: Path) -> None:
    from touchup_pipeline.serving.onnx_export import export_encoder

    if not export_encoder(encoder_directory, output_directory):
        for file in output_directory.iterdir():
            file.unlink()
