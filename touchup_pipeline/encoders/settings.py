"""The `encoder` section of a dataset file."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from ..errors import require

Modality = Literal["text", "image", "both"]

DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STATIC_MODEL = "minishlab/potion-base-8M"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"


@dataclass(frozen=True)
class EncoderSettings:
    model: str | None = None
    """A Hugging Face model's name or folder; with `both`, the one that reads text."""
    modality: Modality | None = None
    """What the encoder reads of each node; by default text, or images where there is no text."""
    image_model: str | None = None
    """With `both`, the model that reads images."""
    max_length: int | None = None
    """Tokens kept of each text; by default the model's own limit."""
    image_size: int | None = None
    """Pixels along each side of the image that the model sees; by default its own size."""
    prompt: str | None = None
    """Put before each text, such as `query: ` for e5; by default the model's own, if any."""

    def __post_init__(self) -> None:
        require(self.max_length is None or self.max_length >= 4, "max_length must be 4 or more")
        require(
            self.image_size is None or 16 <= self.image_size <= 2048,
            "image_size must be from 16 to 2048",
        )

    def reading(self, modality: Modality) -> Self:
        """Fill in the default models for a modality, and unset the one that it does not use."""
        image_model = self.image_model or DEFAULT_IMAGE_MODEL
        return replace(
            self,
            modality=modality,
            model=self.model or (image_model if modality == "image" else DEFAULT_TEXT_MODEL),
            image_model=image_model if modality == "both" else None,
        )
