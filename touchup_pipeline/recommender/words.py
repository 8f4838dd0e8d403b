"""TF-IDF vectors of whole texts, with no reduction."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from xxhash import xxh3_64_intdigest

from touchup_pipeline.recommender.sparse import Sparse

BUCKETS = 2**20
"""Words are hashed, so that there is no vocabulary to store or to outgrow."""
MAX_CHARACTERS = 5_000
MAX_WORDS = 100
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"


def word_counts(texts: "pa.Array") -> csr_array:
    """Scripts that have no spaces between words are counted by the character."""
    lower = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, MAX_CHARACTERS))
    spaced = pc.replace_substring_regex(lower, r"[^\pL\pM\pN ]+", " ")
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(spaced, _UNSPACED, r" \1 "))
    words = pc.list_flatten(lists).dictionary_encode()
    distinct = words.dictionary.to_pylist()
    buckets = np.array([xxh3_64_intdigest(word.encode()) % BUCKETS for word in distinct], np.int32)
    is_word = np.array([bool(word) for word in distinct], np.float32)
    entries = (is_word[words.indices], buckets[words.indices], np.array(lists.offsets, np.int32))
    counts = csr_array(entries, (len(texts), BUCKETS))
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts


def fit_tfidf(batches: Iterable["pa.Array"]) -> tuple[Sparse, NDArray[np.float32]]:
    """Return each text's vector, and the inverse document frequencies."""
    counts = list(map(word_counts, batches))
    texts = sum(part.shape[0] for part in counts)
    frequencies = sum(np.bincount(part.indices, minlength=BUCKETS) for part in counts)
    idf = np.log((1 + texts) / (0.5 + frequencies), dtype=np.float32)
    return Sparse.of(vstack([tfidf(part, idf).to_scipy() for part in counts], format="csr")), idf


def tfidf(counts: csr_array, idf: NDArray[np.float32]) -> Sparse:
    """Weigh a word by (1 + log count) × idf, keep the heaviest, and scale to unit length."""
    weights = Sparse.of(counts).with_data((1 + np.log(counts.data)) * idf[counts.indices])
    return weights.top(MAX_WORDS).normalized(order=2)
