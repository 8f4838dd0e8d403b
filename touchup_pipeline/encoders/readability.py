"""Reject texts that a model's vocabulary does not cover."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import islice

import numpy as np

from ..errors import EncoderError
from .settings import MULTILINGUAL_MODEL
from .tokenizer import Tokenizer

MAX_TEXTS_SAMPLED = 500
MAX_CHARACTERS_SAMPLED = 300
MAX_UNKNOWN_FRACTION = 0.2
"""On average over a graph's texts."""
MIN_TOKENS_PER_SCRIPT = 200
"""A vocabulary with fewer tokens in a script has at most its alphabet, and none of its words."""
MIN_WORD_TOKENS = 1_000
"""With fewer Latin tokens, it is a model of characters or bytes, which spells every script."""
_LATIN = "LATIN"


def validate_readability(items: Sequence[str], tokenizer: Tokenizer) -> None:
    """Raise if too much of the text is unknown, or in a script that the model only spells out."""
    order = map(int, np.random.default_rng(0).permutation(len(items)))
    texts = list(islice((items[i] for i in order if items[i].strip()), MAX_TEXTS_SAMPLED))
    if not texts:
        return
    samples = [text[:MAX_CHARACTERS_SAMPLED] for text in texts]
    fractions = np.maximum(
        [coverage.unknown_share for coverage in tokenizer.coverages(samples)],
        _measure_unsupported_scripts(samples, tokenizer),
    )
    if fractions.mean() > MAX_UNKNOWN_FRACTION:
        raise EncoderError(
            f"The model cannot read this text: {fractions.mean():.0%} of it is not in its "
            f"vocabulary, as in {texts[fractions.argmax()][:40]!r}. "
            f"Use a multilingual model, such as --set encoder.model={MULTILINGUAL_MODEL}"
        )


def _measure_unsupported_scripts(texts: Sequence[str], tokenizer: Tokenizer) -> list[float]:
    """Return each text's fraction of letters in scripts for which the vocabulary has no words."""
    letter_counts = [Counter() if text.isascii() else _count_scripts(text) for text in texts]
    non_latin = [1 - counts[_LATIN] / counts.total() if counts else 0.0 for counts in letter_counts]
    if np.mean(non_latin) <= MAX_UNKNOWN_FRACTION:  # decoding the vocabulary takes a second
        return [0.0] * len(texts)
    token_counts = Counter(
        script for token in tokenizer.list_tokens() for script in _count_scripts(token)
    )
    if token_counts[_LATIN] < MIN_WORD_TOKENS:
        return [0.0] * len(texts)
    return [
        sum(
            count
            for script, count in counts.items()
            if token_counts[script] < MIN_TOKENS_PER_SCRIPT
        )
        / max(1, counts.total())
        for counts in letter_counts
    ]


def _count_scripts(text: str) -> Counter[str]:
    return Counter(map(_get_script, filter(str.isalpha, unicodedata.normalize("NFKC", text))))


@cache
def _get_script(letter: str) -> str:
    """A letter's Unicode name starts with its script, as in CYRILLIC SMALL LETTER A."""
    return unicodedata.name(letter, "").replace("-", " ").partition(" ")[0]
