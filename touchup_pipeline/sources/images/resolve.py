"""Find each image's file, and check that it shows something."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median

from xxhash import xxh3_64_hexdigest

from touchup_pipeline.encoders.decoding import decode
from touchup_pipeline.errors import ImageError
from touchup_pipeline.graph.stored import PLACEHOLDER
from touchup_pipeline.runtime.progress import progress_bar
from touchup_pipeline.sources.images.cache import ImageCache
from touchup_pipeline.sources.images.fetch import fetch_images

FILES_IN_FLIGHT = 1_024
MIN_PLACEHOLDER_USES = 20
MAX_VARIANTS = 500
TITLE_CHARACTERS = 60
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")


@dataclass(frozen=True, slots=True)
class ResolvedImage:
    file: str | None = None
    digest: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class ImageResolver:
    cache: ImageCache
    private_hosts: bool
    local_files: bool
    """Whether a name may be a path. In a published dump it may not."""

    def is_path(self, name: str) -> bool:
        return self.local_files and not _URL.match(name)

    def resolve(self, names: Sequence[str]) -> dict[str, ResolvedImage]:
        """Fetch and decode each of these distinct paths and URLs."""
        urls = [name for name in names if not self.is_path(name)]
        failed = fetch_images(urls, self.cache, self.private_hosts)
        found = {url: ResolvedImage(problem=problem) for url, problem in failed.items()}
        waiting = (name for name in names if name not in failed)
        with (
            ThreadPoolExecutor(os.cpu_count()) as pool,
            progress_bar("checking", len(names) - len(failed), "images") as bar,
        ):
            while some := list(islice(waiting, FILES_IN_FLIGHT)):
                found.update(zip(some, pool.map(self._inspect, some), strict=True))
                bar.update(len(some))
        return found

    def _inspect(self, name: str) -> ResolvedImage:
        file = Path(name) if self.is_path(name) else self.cache.file(name)
        try:
            image = decode(str(file))
        except ImageError as error:
            if not self.is_path(name):
                file.unlink(missing_ok=True)  # it may be the page that a host shows in an outage
            return ResolvedImage(problem=error.problem)
        if max(image.size) == 1:
            return ResolvedImage(problem=PLACEHOLDER)
        return ResolvedImage(str(file), xxh3_64_hexdigest(file.read_bytes()))


def placeholders(nodes: Iterable[tuple[str, str]], found: Mapping[str, ResolvedImage]) -> set[str]:
    """The digests that many unrelated nodes share, in a graph where sharing is not the rule.

    `nodes` has each node's image and the start of its text.
    """
    titles = defaultdict(list)
    for name, title in nodes:
        if digest := found[name].digest:
            titles[digest].append(title)
    uses = list(map(len, titles.values()))
    if len(uses) > 1 and median(uses) > 2:
        return set()
    many = max(MIN_PLACEHOLDER_USES, sum(uses) // 100)
    return {
        digest
        for digest, sharing in titles.items()
        if len(sharing) > MAX_VARIANTS or (len(sharing) >= many and not _are_variants(sharing))
    }


def _are_variants(titles: Sequence[str]) -> bool:
    """The sizes and colors of one product nearly all have some word of its name."""
    words = Counter(word for title in titles for word in set(re.findall(r"\w+", title.casefold())))
    return max(words.values(), default=0) >= 0.9 * len(titles)
