"""Images inside a page."""

import base64
from pathlib import Path

from PIL import Image


def data_uri(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def scaled_png_uri(file: Path, shown_width: int) -> str:
    """Markdown cannot size an image, so this wraps it in an SVG that has a width."""
    with Image.open(file) as image:
        width, height = image.size
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{shown_width}" '
        f'viewBox="0 0 {width} {height}"><image href="{data_uri(file.read_bytes(), "png")}"/></svg>'
    )
    return data_uri(svg.encode(), "svg+xml")
