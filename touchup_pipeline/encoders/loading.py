"""Open the encoder that some settings describe."""

from pathlib import Path

from ..errors import EncoderError
from ..runtime.device import Device
from .base import Encoder
from .both import IMAGE_FOLDER, TEXT_FOLDER, BothEncoder
from .hub import model_folder, model_folders
from .layout import own_modality, read_metadata
from .settings import EncoderSettings
from .static import StaticEncoder
from .static_files import is_static_model, load_static_model


def open_encoder(settings: EncoderSettings, device: Device) -> Encoder:
    """If the settings give no modality, the model's own is used."""
    modality = settings.modality
    if modality is None:
        modality = (settings.model and own_modality(model_folder(settings.model))) or "text"
    folders = model_folders(settings.reading(modality))
    if modality == "text":
        return _open_text_encoder(folders[0], settings, device)
    if modality == "image":
        return _open_image_encoder(folders[0], settings, device)
    text, image = (
        folders if len(folders) > 1 else (folders[0] / TEXT_FOLDER, folders[0] / IMAGE_FOLDER)
    )
    return BothEncoder(
        _open_text_encoder(text, settings, device),
        _open_image_encoder(image, settings, device),
        read_metadata(folders[0]).get("image_share", 0.5),
    )


def _open_text_encoder(directory: Path, settings: EncoderSettings, device: Device) -> Encoder:
    _require_modality("text", directory)
    if is_static_model(directory):
        model = load_static_model(directory, settings.max_length, settings.prompt)
        return StaticEncoder(model, device)
    from .text import TextEncoder  # transformers takes seconds to import

    return TextEncoder(directory, device, settings.max_length, settings.prompt)


def _open_image_encoder(directory: Path, settings: EncoderSettings, device: Device) -> Encoder:
    from .image import ImageEncoder

    return ImageEncoder(_require_modality("image", directory), device, settings.image_size)


def _require_modality(modality: str, folder: Path) -> Path:
    if (own := own_modality(folder)) not in (None, modality):
        raise EncoderError(
            f"{folder} is a model for {own}, not {modality}. Set encoder.modality to {own}; "
            "with both, encoder.model reads text and encoder.image_model reads images."
        )
    return folder
