"""Hashes that no library's upgrade can change, since stored splits depend on them."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Hashes = NDArray[np.uint64]


def hash_ids(ids: pl.Series, seed: int) -> Hashes:
    """XXH3 of each id in UTF-8."""
    hashes = (xxh3_64_intdigest(encoded, seed) for encoded in ids.cast(pl.Binary).to_list())
    return np.fromiter(hashes, np.uint64, len(ids))


def hash_pairs(first: Hashes, second: Hashes) -> Hashes:
    """One hash for each pair, the same in either order."""
    return _mix(_mix(np.minimum(first, second)) + np.maximum(first, second))


def uniform(hashes: Hashes, purpose: int) -> NDArray[np.float64]:
    """A number in [0, 1) for each hash, independent of those drawn for another purpose."""
    return (_mix(hashes + np.uint64(purpose)) >> np.uint64(11)) * 2.0**-53


def _mix(hashes: Hashes) -> Hashes:
    """The finaliser of SplitMix64."""
    hashes = (hashes ^ (hashes >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ (hashes >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return hashes ^ (hashes >> np.uint64(31))
