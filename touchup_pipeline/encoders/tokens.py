"""Tokenize texts once, and keep their ids for batching."""

import itertools
from array import array
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ..runtime.device import to_device
from .base import Rows
from .packing import PackedLayout
from .tokenizer import Tokenizer
from .tower import Batch, preprocess

TEXTS_PER_CALL = 16_384


class Tokens:
    """The token ids of many texts, concatenated without padding."""

    def __init__(self, texts: Sequence[str], tokenizer: Tokenizer) -> None:
        lengths = array("q")

        def tokenize(chunk: Sequence[str]) -> NDArray[np.int32]:
            ids = tokenizer(chunk)
            lengths.extend(map(len, ids))
            return np.fromiter(itertools.chain.from_iterable(ids), np.int32)

        self._ids = preprocess(tokenize, texts, TEXTS_PER_CALL, "tokenizing", "texts")
        self.lengths = np.array(lengths, np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths

    def batch(self, rows: Rows, target: torch.device) -> Batch:
        packing = PackedLayout(self.lengths[rows], target)
        shifts = np.repeat(self._starts[rows] - packing.starts, packing.lengths)
        ids = self._ids[shifts + np.arange(len(shifts))].astype(np.int64)
        return {"input_ids": to_device(ids, target), "packing": packing}
