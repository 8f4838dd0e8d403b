"""A sparse matrix whose operations cost only as much as the entries that they touch.

Each of scipy's products fills arrays as wide as the matrix, which for a million items takes longer
than the rest of a look-up. The order of its entries also varies, and with it how ties are broken.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from touchup_pipeline.graph.indexing import Nodes

Values = NDArray[np.float32]
Cells = NDArray[np.int64]
"""Positions in the flattened matrix: row × width + column."""

MAX_PRODUCT_CELLS = 2**32


class Sparse:
    """Compressed sparse rows, each in the order of its columns.

    A look-up makes a hundred small ones, so the methods make as few calls to numpy as they can.
    """

    PARTS = ("data", "indices", "indptr", "width")

    def __init__(self, data: Values, indices: Nodes, indptr: Nodes, width: int) -> None:
        self.data, self.indices, self.indptr, self.width = data, indices, indptr, int(width)
        self.sizes: Nodes = indptr[1:] - indptr[:-1]

    @classmethod
    def of(cls, matrix: csr_array) -> Self:
        matrix.sort_indices()
        return cls(
            matrix.data.astype(np.float32, copy=False),
            matrix.indices,
            matrix.indptr,
            matrix.shape[1],
        )

    @classmethod
    def from_cells(cls, cells: Cells, data: Values, shape: tuple[int, int]) -> Self:
        """`cells` are sorted and distinct."""
        row_starts = np.arange(0, shape[0] * shape[1] + 1, shape[1])
        matrix = cls(data, cells, cells.searchsorted(row_starts), shape[1])
        if shape[0] > 1:
            matrix.indices = cells - row_starts[:-1].repeat(matrix.sizes)
        return matrix

    @classmethod
    def from_rows(cls, columns: Nodes, width: int) -> "Sparse":
        """A matrix of ones. `columns` is [rows, entries of each row], with -1 for no entry."""
        indices, indptr = np.sort(columns).ravel(), np.arange(len(columns) + 1) * columns.shape[1]
        return cls(np.ones(len(indices), np.float32), indices, indptr, width).where(indices >= 0)

    def to_scipy(self) -> csr_array:
        return csr_array((self.data, self.indices, self.indptr), self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.width

    @property
    def rows(self) -> Nodes:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def cells(self) -> Cells:
        if len(self.sizes) == 1:
            return self.indices
        return (
            np.arange(0, len(self.sizes) * self.width, self.width).repeat(self.sizes) + self.indices
        )

    def row_sums(self) -> Values:
        sums, filled = np.zeros(len(self.sizes), np.float32), self.sizes.nonzero()[0]
        sums[filled] = np.add.reduceat(self.data, self.indptr[filled])
        return sums

    def with_data(self, data: NDArray[np.floating]) -> "Sparse":
        return Sparse(data.astype(np.float32, copy=False), self.indices, self.indptr, self.width)

    def normalized(self, order: int = 1) -> "Sparse":
        norms = self.with_data(self.data**order).row_sums() ** (1 / order)
        return self.with_data(self.data / np.maximum(norms, 1e-30).repeat(self.sizes))

    def where(self, is_kept: NDArray[np.bool_]) -> "Sparse":
        kept = is_kept.nonzero()[0]
        indptr = kept.searchsorted(self.indptr)
        return Sparse(self.data.take(kept), self.indices.take(kept), indptr, self.width)

    def top(self, count: int) -> "Sparse":
        """Keep the `count` largest entries of each row."""
        if len(self.data) <= count:
            return self
        is_kept, long_rows = (
            (self.sizes <= count).repeat(self.sizes),
            (self.sizes > count).nonzero()[0],
        )
        for start, size in zip(
            self.indptr[long_rows].tolist(), self.sizes[long_rows].tolist(), strict=True
        ):
            row = slice(start, start + size)
            is_kept[row][self.data[row].argpartition(-count)[-count:]] = True
        return self.where(is_kept)

    def take(self, rows: Nodes) -> "Sparse":
        sizes, indptr = self.sizes[rows], np.zeros(len(rows) + 1, np.int64)
        np.add.accumulate(sizes, out=indptr[1:])
        entries = (self.indptr[rows] - indptr[:-1]).repeat(sizes)
        entries += np.arange(len(entries))
        return Sparse(self.data.take(entries), self.indices.take(entries), indptr, self.width)

    def at(self, cells: Cells) -> Values:
        """The values of these cells, with 0 where there is no entry."""
        if not len(self.data):
            return np.zeros(len(cells), np.float32)
        own = self.cells
        places = own.searchsorted(cells)
        found = own.take(places, mode="clip") == cells
        return np.asarray(self.data.take(places, mode="clip") * found)

    def __matmul__(self, other: "Sparse") -> "Sparse":
        """The result may have at most `MAX_PRODUCT_CELLS` cells."""
        terms, shape = other.take(self.indices), (len(self.sizes), other.width)
        cells = (self.rows * other.width).repeat(terms.sizes) + terms.indices
        values = terms.data * self.data.repeat(terms.sizes)
        if shape[0] * shape[1] <= 3 * len(cells):  # then a dense table is quicker than sorting
            sums = np.bincount(cells, values)
            cells = (sums > 0).nonzero()[0]
            return Sparse.from_cells(cells, sums.take(cells).astype(np.float32), shape)
        return Sparse.from_cells(*_sum_by_cell(cells, values), shape)


def _sum_by_cell(cells: Cells, values: Values) -> tuple[Cells, Values]:
    """Sorting each cell and value as one integer is several times quicker than `argsort`."""
    packed = cells.view(np.uint64) << 32
    packed |= values.view(np.uint32)
    packed.sort()
    cells, values = (packed >> 32).view(np.int64), packed.astype(np.uint32).view(np.float32)
    repeats = (cells[1:] == cells[:-1]).nonzero()[0] + 1
    is_first = np.ones(len(cells), np.bool_)
    is_first[repeats] = False
    sums = values[is_first].astype(np.float64)
    np.add.at(sums, repeats - np.arange(1, len(repeats) + 1), values[repeats].astype(np.float64))
    return cells[is_first], sums.astype(np.float32)
