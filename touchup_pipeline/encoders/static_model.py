"""A static model: a table of token vectors, and the sparse features that pool them. No torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

Library = Literal["model2vec", "sentence-transformers"]
BigramKeys = NDArray[np.int64]
"""first token id × token count + second token id."""

TEXTS_PER_CHUNK = 16_384
POSITION_SCALE = 8


@dataclass(frozen=True, eq=False)
class StaticModel:
    """A text's vector is `features @ table`, normalized or else divided by its token count.

    A plain model gives each token the weight 1. An extended model also has rows for bigrams, and
    gives a row the weight √Σ (1 + position / 8)^-½, summed over its occurrences in the text.
    """

    table: NDArray[np.float32]
    """A row for each token, and then for each of `bigrams`."""
    tokenizer_json: str
    library: Library
    """Whose tokenization to follow. Model2Vec drops unknown tokens; the other keeps them."""
    normalize: bool
    max_length: int | None = None
    prompt: str = ""
    bigrams: BigramKeys | None = None
    """In ascending order. None for a plain model."""

    @property
    def dimension(self) -> int:
        return int(self.table.shape[1])

    @property
    def token_count(self) -> int:
        return len(self.table) - (0 if self.bigrams is None else len(self.bigrams))

    @cached_property
    def tokenizer(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer_json)
        tokenizer.no_padding()
        if self.max_length:
            tokenizer.enable_truncation(self.max_length)
        return tokenizer

    @cached_property
    def _model2vec_tokenizer(self) -> Any:
        import model2vec_rs  # only a Model2Vec model needs it, and a GPU host may lack it

        return model2vec_rs.Tokenizer.from_str(self.tokenizer_json)

    def __getstate__(self) -> dict[str, Any]:
        """Model2Vec's tokenizer cannot be copied, so a copy loads it again."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def tokenize(self, texts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Return the token ids and offsets. Text i has `ids[offsets[i] : offsets[i + 1]]`."""
        if self.prompt:
            texts = [self.prompt + text for text in texts]
        if self.library == "model2vec":
            ids, offsets = self._model2vec_tokenizer.tokenize(texts, self.max_length)
            return ids, offsets
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        return ids, np.cumsum([0, *map(len, encodings)])

    def build_features(self, texts: Sequence[str]) -> csr_array:
        """Return each text's weight for each row of `table`."""
        chunks = [
            self._build_chunk_features(texts[start : start + TEXTS_PER_CHUNK])
            for start in range(0, max(1, len(texts)), TEXTS_PER_CHUNK)
        ]
        return chunks[0] if len(chunks) == 1 else vstack(chunks, format="csr")

    def list_bigrams(self, texts: Sequence[str]) -> BigramKeys:
        """Return each bigram once for each text that contains it."""
        ids, offsets = self.tokenize(texts)
        keys = self._compute_bigram_keys(ids, offsets)
        text_indices = np.repeat(np.arange(len(texts)), np.diff(offsets))
        pairs = np.sort((keys * len(texts) + text_indices)[keys >= 0])
        return np.asarray(pairs[np.diff(pairs, prepend=-1) > 0] // len(texts))

    def with_bigrams(self, keys: BigramKeys) -> Self:
        """Return an extended model that also has these bigrams. New rows are zero."""
        existing = keys[:0] if self.bigrams is None else self.bigrams
        bigrams = np.union1d(existing, keys)
        table = np.zeros((self.token_count + len(bigrams), self.dimension), np.float32)
        table[: self.token_count] = self.table[: self.token_count]
        table[self.token_count + bigrams.searchsorted(existing)] = self.table[self.token_count :]
        return replace(self, table=table, bigrams=bigrams, normalize=True)

    def with_stored_precision(self) -> Self:
        """An extended table is stored in 16 bits. Rounding it now keeps its vectors the same."""
        if self.bigrams is None:
            return self
        return replace(self, table=self.table.astype(np.float16).astype(np.float32))

    def encode(self, items: Iterable[str]) -> NDArray[np.float32]:
        """Embed a few texts, such as a query. `StaticEncoder` is faster for many."""
        features = self.build_features(list(items))
        sums = features @ self.table
        divisors = np.linalg.norm(sums, axis=1) if self.normalize else np.diff(features.indptr)
        return np.asarray(sums / np.maximum(divisors, 1e-12)[:, None], np.float32)

    def _build_chunk_features(self, texts: Sequence[str]) -> csr_array:
        ids, offsets = self.tokenize(texts)
        shape = (len(texts), len(self.table))
        if self.bigrams is None:
            return csr_array((np.ones(len(ids), np.float32), ids, offsets.astype(np.int32)), shape)
        positions = np.arange(len(ids)) - np.repeat(offsets[:-1], np.diff(offsets))
        weights = (1 + positions.astype(np.float32) / POSITION_SCALE) ** -0.5
        keys = self._compute_bigram_keys(ids, offsets)
        bigram_indices = self.bigrams.searchsorted(keys)
        has_row = np.append(self.bigrams, -2)[bigram_indices] == keys
        # Each token has two entries: its own row, and that of the bigram which it starts.
        columns = np.stack([ids, (self.token_count + bigram_indices) * has_row], 1, dtype=np.int32)
        values = np.stack([weights, weights * has_row], 1)
        features = csr_array((values.ravel(), columns.ravel(), 2 * offsets.astype(np.int32)), shape)
        features.eliminate_zeros()
        features.sum_duplicates()
        np.sqrt(features.data, out=features.data)
        return features

    def _compute_bigram_keys(
        self, ids: NDArray[np.int32], offsets: NDArray[np.int64]
    ) -> BigramKeys:
        """Return the key of the bigram that each token starts, or -1 for a text's last token."""
        keys = ids.astype(np.int64) * self.token_count + np.roll(ids, -1)
        keys[offsets[1:][np.diff(offsets) > 0] - 1] = -1
        return keys
