"""Seeded stand-ins for product text and ASINs."""

import random
from string import ascii_lowercase

import numpy as np

_WORDS, _CORPUS_WORDS = 30_000, 4_000_000


class Prose:
    """Stretches of a corpus with Zipf's law, too large for a compressor to notice repeats."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        words = [
            "".join(self.random.choices(ascii_lowercase, k=self.random.randint(2, 9)))
            for _ in range(_WORDS)
        ]
        # Apostrophes and quotes are what make Python literals differ from JSON.
        words[20], words[150], words[400] = "it's", '12"', "caf\u00e9"
        weights = 1 / np.arange(1, _WORDS + 1)
        picks = np.random.default_rng(seed).choice(_WORDS, _CORPUS_WORDS, p=weights / weights.sum())
        self._corpus = " ".join([words[pick] for pick in picks.tolist()])

    def plain(self, mean_chars: int) -> str:
        length = int(self.random.gammavariate(2, mean_chars / 2)) + 1
        start = self.random.randrange(len(self._corpus) - length)
        return self._corpus[start : start + length].strip()

    def scraped(self, mean_chars: int, tags: float, entities: float) -> str:
        """Text that holds tags, or else entities, with those probabilities."""
        draw, part = self.random.random(), mean_chars // 3
        if draw < tags:
            return f"<p>{self.plain(part)} <b>{self.plain(part)}</b><br>{self.plain(part)}</p>"
        if draw < tags + entities:
            return f"{self.plain(part)} &amp; {self.plain(part)}&#8217;s {self.plain(part)}"
        return self.plain(mean_chars)


def asin(number: int) -> str:
    return f"B{number * 2_654_435_761 % 16**9:09X}"
