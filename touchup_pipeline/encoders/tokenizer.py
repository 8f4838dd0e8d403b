"""Tokenize texts, and measure how much of them the vocabulary covers. This needs no torch."""

import copy
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

from .layout import Layout

MIN_KNOWN_LETTERS = 8  # with fewer, mostly unknown texts cannot be told apart
CHARACTERS_PER_TOKEN = 7  # an overestimate for most text
_BETWEEN_WORDS = re.compile(r"(?<=\w) (?=\w)")


@dataclass(frozen=True)
class Coverage:
    """Letters are counted, not tokens: a whole sentence of Thai may be one unknown token."""

    known: int
    total: int

    @classmethod
    def of(cls, text: str, decoded: str) -> Self:
        """`decoded` is what comes back from the text's tokens, without the unknown ones."""
        text, decoded = ("".join(unicodedata.normalize("NFKC", t).split()) for t in (text, decoded))
        total, known = (sum(map(str.isalpha, t)) for t in (text, decoded))
        if not total:  # only digits, symbols or emoji
            total, known = len(text), len(decoded)
        return cls(min(known, total), total)

    @property
    def unknown_share(self) -> float:
        return 1 - self.known / self.total if self.total else 0.0

    @property
    def is_readable(self) -> bool:
        return self.unknown_share <= 0.5 or self.known >= MIN_KNOWN_LETTERS


class Tokenizer:
    """A transformers tokenizer, with a layout's prompt, case and length."""

    def __init__(self, tokenizer: Any, layout: Layout) -> None:
        assert layout.max_length is not None
        self.tokenizer, self.layout, self.max_length = tokenizer, layout, layout.max_length
        # A copy, since each call through transformers changes the original's settings.
        self._backend = copy.deepcopy(tokenizer.backend_tokenizer) if tokenizer.is_fast else None
        if self._backend:
            self._backend.no_padding()
            self._backend.enable_truncation(self.max_length, direction=tokenizer.truncation_side)
            self._backend.encode_special_tokens = tokenizer.split_special_tokens
        # A tokenizer of bytes knows every text, and calls its end token the unknown one too.
        unknown = tokenizer.unk_token_id
        self._unknown_id = None if unknown == tokenizer.eos_token_id else unknown

    @classmethod
    def from_backend(cls, backend: Any, layout: Layout, **settings: Any) -> Self:
        """Wrap a tokenizer of the `tokenizers` library. `settings` are transformers' attributes."""
        unknown_token = getattr(backend.model, "unk_token", None)
        defaults = {
            "backend_tokenizer": backend,
            "decode": partial(backend.decode, skip_special_tokens=False),
            "is_fast": True,
            "truncation_side": "right",
            "split_special_tokens": False,
            "unk_token_id": unknown_token and backend.token_to_id(unknown_token),
            "eos_token_id": None,
        }
        return cls(SimpleNamespace(**defaults | settings), layout)

    def list_tokens(self) -> list[str]:
        """Return the vocabulary as text. A token of bytes is decoded."""
        if not self._backend:
            return list(self.tokenizer.get_vocab())
        return list(
            self._backend.decode_batch([[i] for i in range(self._backend.get_vocab_size())])
        )

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        """An unreadable text gets no tokens, since all such texts would share one vector."""
        ids = self.truncated(texts)
        with_unknowns = [index for index, row in enumerate(ids) if self._unknown_id in row]
        coverages = self.coverages([texts[at] for at in with_unknowns])
        for index, found in zip(with_unknowns, coverages, strict=True):
            if not found.is_readable:
                ids[index] = []
        return ids

    def coverages(self, texts: Sequence[str]) -> list[Coverage]:
        """Measure the vocabulary's coverage of each truncated text, without the prompt."""
        texts = [text[: CHARACTERS_PER_TOKEN * self.max_length] for text in texts]
        texts = [text.lower() for text in texts] if self.layout.lower_case else texts
        if self._backend:
            found = self._backend.encode_batch(texts, add_special_tokens=False)
            ids = [encoding.ids for encoding in found]
            for index, encoding in enumerate(found):
                if encoding.overflowing:
                    texts[index] = texts[index][encoding.offsets[0][0] : encoding.offsets[-1][1]]
        else:
            ids = [self.tokenizer.encode(text, add_special_tokens=False) for text in texts]
        known = ([token for token in row if token != self._unknown_id] for row in ids)
        return list(map(Coverage.of, texts, map(self.tokenizer.decode, known)))

    def truncated(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize only the start of a long text, unless that gives too few tokens."""
        prefixes = [self._prefix(text) for text in texts]
        ids = self._encode(prefixes)
        short = [
            index
            for index, (text, prefix) in enumerate(zip(texts, prefixes, strict=True))
            if prefix is not text and len(ids[index]) < self.max_length
        ]
        for index, whole in zip(short, self._encode([texts[at] for at in short]), strict=True):
            ids[index] = whole
        return ids

    def _prefix(self, text: str) -> str:
        gap = _BETWEEN_WORDS.search(text, CHARACTERS_PER_TOKEN * self.max_length)
        return text[: gap.start()] if gap and self.tokenizer.truncation_side == "right" else text

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        prompt, tokenizer = self.layout.prompt, self.tokenizer
        texts = [(prompt + t).lower() if self.layout.lower_case else prompt + t for t in texts]
        if self._backend:  # transformers' own call also finds offsets, at twice the cost
            return [found.ids for found in self._backend.encode_batch_fast(texts)]
        return [tokenizer.encode(t, truncation=True, max_length=self.max_length) for t in texts]
