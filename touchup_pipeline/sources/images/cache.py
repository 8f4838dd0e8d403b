"""The cache of fetched images, keyed by URL and written atomically."""

from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from touchup_pipeline.storage.atomic import write_whole


@dataclass(frozen=True)
class ImageCache:
    folder: Path

    def file(self, url: str) -> Path:
        key = xxh3_128_hexdigest(url.encode())
        return self.folder / key[:2] / key

    def store(self, url: str, content: bytes) -> None:
        write_whole(self.file(url), content)

    def remember(self, url: str, problem: str) -> None:
        """Record a permanent failure, so that the URL is not fetched again."""
        write_whole(self.file(url).with_suffix(".gone"), problem)

    def remembered(self, url: str) -> str | None:
        note = self.file(url).with_suffix(".gone")
        return note.read_text() if note.exists() else None
