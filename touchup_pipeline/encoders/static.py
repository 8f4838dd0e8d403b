"""An encoder that pools a static model's token vectors, on any device and with sparse gradients."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor, nn

from ..runtime.device import Device, to_device
from .base import Encoder, OnProgress, Rows, validate_text
from .layout import Layout
from .readability import validate_readability
from .static_files import MODEL2VEC_MAX_LENGTH, save_static_model
from .static_model import StaticModel
from .tokenizer import Tokenizer

DROPOUT_MASK_SIZE = 2**16
MIN_NORM = 2.0
"""In `TokenTable.unit`s. Normalizing a shorter sum inflates its gradient, which is scaled back."""
_HASH_MULTIPLIER = 40_503


class TokenTable(nn.Module):
    """Its backward pass sets `row_gradients` instead of `weight.grad`, which would be dense."""

    def __init__(self, model: StaticModel, device: torch.device) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.from_numpy(model.table).to(device))
        token_rows = model.table[: model.token_count]
        self.unit = float(np.linalg.norm(token_rows) / np.sqrt(token_rows.size))
        """The root mean square of the token rows' values."""
        self.row_gradients: tuple[Tensor, Tensor] | None = None
        """The indices of the rows that the last batch used, and their gradients."""

    def forward(self, features: csr_array) -> Tensor:
        sums: Tensor = _SparseProduct.apply(self.weight, features, self)
        return sums


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, features: csr_array, table: TokenTable) -> Tensor:
        sums = _multiply_sparse(features, weight.detach())
        context.features, context.table = features, table
        context.save_for_backward(sums)
        return sums

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, None]:
        (sums,) = context.saved_tensors
        factors = (sums.norm(dim=1, keepdim=True) / (MIN_NORM * context.table.unit)).clamp(max=1)
        transposed = context.features.T.tocsr()
        used_rows = np.flatnonzero(np.diff(transposed.indptr))
        values = _multiply_sparse(transposed[used_rows], gradient * factors)
        context.table.row_gradients = (to_device(used_rows, gradient.device), values)
        return None, None, None


def _multiply_sparse(matrix: csr_array, dense: Tensor) -> Tensor:
    """`embedding_bag` is the one sparse product that is fast on every device."""
    parts = (matrix.indices, matrix.indptr[:-1], matrix.data)
    indices, offsets, weights = (to_device(part, dense.device) for part in parts)
    return F.embedding_bag(indices, dense, offsets, mode="sum", per_sample_weights=weights)


class StaticEncoder(Encoder):
    modality = "text"
    items_per_shard = 65_536
    network: TokenTable

    def __init__(self, model: StaticModel, device: Device) -> None:
        self.dimension = model.dimension
        self.device = replace(device, half=None)
        self.set_model(model)

    def set_model(self, model: StaticModel, token_dropout: float = 0.0) -> None:
        """On a CPU the network shares the model's table."""
        self._model, self._token_dropout = model, token_dropout
        self._keep_mask: NDArray[np.bool_] | None = None
        self.network = TokenTable(model, self.device.target)

    def get_model(self) -> StaticModel:
        """Return the model with the network's current weights."""
        return replace(self._model, table=self.network.weight.detach().cpu().numpy())

    def checked(self, item: Any) -> str:
        return validate_text(item)

    def require_readable(self, items: Sequence[str]) -> None:
        layout = Layout(max_length=self._model.max_length or MODEL2VEC_MAX_LENGTH)
        validate_readability(items, Tokenizer.from_backend(self._model.tokenizer, layout))

    def prepare(self, items: Sequence[str]) -> csr_array:
        return self._model.build_features(items)

    def seed_step(self, rng: np.random.Generator) -> None:
        self._keep_mask = rng.random(DROPOUT_MASK_SIZE) >= self._token_dropout

    def forward(self, inputs: csr_array, rows: Rows, on_progress: OnProgress = int) -> Tensor:
        is_every_row = np.array_equal(rows, np.arange(inputs.shape[0]))
        features = inputs if is_every_row else inputs[rows]
        if torch.is_grad_enabled() and self._keep_mask is not None:
            features = _drop_tokens(features, self._keep_mask)
        sums = self.network(features)
        on_progress(len(rows))
        if self._model.normalize:
            return F.normalize(sums, out=None if sums.requires_grad else sums)
        token_counts = np.diff(features.indptr).clip(min=1).astype(np.float32)
        return torch.div(sums, to_device(token_counts, sums.device)[:, None])

    def save(self, folder: str | Path) -> None:
        save_static_model(self.get_model(), Path(folder))


def _drop_tokens(features: csr_array, keep_mask: NDArray[np.bool_]) -> csr_array:
    """A hash of the text selects its part of the mask, so that every rank drops the same tokens."""
    totals = np.concatenate([[0], features.indices.cumsum(dtype=np.int64)])[features.indptr]
    offsets = (np.diff(totals) * _HASH_MULTIPLIER).astype(np.uint16)
    hashes = np.repeat(offsets, np.diff(features.indptr)) + features.indices.astype(np.uint16)
    entries = np.flatnonzero(keep_mask[hashes])
    indptr = entries.searchsorted(features.indptr).astype(features.indptr.dtype)
    return csr_array((features.data[entries], features.indices[entries], indptr), features.shape)
