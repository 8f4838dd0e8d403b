"""Decode an image as a person sees it."""

import base64
import io
import os
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps

from ..errors import ImageError

ImageSource = str | bytes  # a file's path or its content, or "" for a missing image

MAX_BYTES = 50_000_000
MAX_PIXELS = 64_000_000
MAX_ASPECT = 100  # resizing by the shorter side would make a thinner image enormous
# Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF")

NO_FILE, TOO_LARGE, CORRUPT = "no such file", "too large", "corrupt or not an image"


def as_image_source(item: Any) -> ImageSource:
    if isinstance(item, Image.Image):
        to_srgb(item).save(content := io.BytesIO(), "BMP")
        return content.getvalue()
    if isinstance(item, str | bytes | os.PathLike):
        return os.fspath(item) or ""
    if item is None or (isinstance(item, float) and np.isnan(item)):
        return ""
    raise TypeError(f"an image is a path, bytes, a PIL image or None, not {type(item).__name__}")


def from_base64(text: str) -> bytes:
    """The text may be wrapped into lines, or be a `data:` URI."""
    try:
        return base64.b64decode("".join(text.rpartition(";base64,")[2].split()), validate=True)
    except ValueError:
        raise ImageError(
            repr(text[:80]), "not an image in base64. In Python, give a file as a pathlib.Path."
        ) from None


def decode(source: ImageSource) -> Image.Image:
    name = source if isinstance(source, str) else "an image's bytes"
    if isinstance(source, str) and not os.path.isfile(source):  # noqa: PTH113  any text is safe
        raise ImageError(name, NO_FILE)
    size = len(source) if isinstance(source, bytes) else os.path.getsize(source)  # noqa: PTH202
    if size > MAX_BYTES:
        raise ImageError(name, TOO_LARGE)
    try:
        file = source if isinstance(source, str) else io.BytesIO(source)
        with Image.open(file, formats=FORMATS) as image:
            width, height = image.size
            if width * height <= MAX_PIXELS and max(image.size) <= MAX_ASPECT * min(image.size):
                return to_srgb(image)
    except Image.DecompressionBombError:
        pass
    except Exception as error:  # each decoder has errors of its own
        raise ImageError(name, CORRUPT) from error
    raise ImageError(name, TOO_LARGE)


def thumbnail(path: str, pixels: int) -> bytes | None:
    """A small JPEG, or None. A URL is no file, and is not fetched for this."""
    try:
        image = decode(path)
    except ImageError:
        return None
    image.thumbnail((pixels, pixels))
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()


def to_srgb(image: Image.Image) -> Image.Image:
    """Apply the EXIF rotation, convert to sRGB, and fill transparent areas with white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    elif image.mode in ("RGB", "CMYK") and (profile := image.info.get("icc_profile")):
        try:
            srgb = ImageCms.createProfile("sRGB")
            managed = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
            return managed or image
        except ImageCms.PyCMSError:
            pass  # viewers too ignore a broken profile
    return image if image.mode == "RGB" else image.convert("RGB")
