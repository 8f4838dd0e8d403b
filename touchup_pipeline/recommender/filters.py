"""Find the items whose columns have given values. A value is compared, and never evaluated."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from touchup_pipeline.errors import QueryError
from touchup_pipeline.graph.stored import ATTRIBUTES_FILE, NODES_FILE
from touchup_pipeline.recommender.nearest import Mask

Value = str | int | float | bool | None
Where = Mapping[str, Sequence[Value]]
"""An item passes if each named column has one of its values. None stands for an empty cell."""

PUBLIC_COLUMNS = ("id", "label")
MASKS_CACHED = 64
MAX_CACHE_KEY_CHARACTERS = 10_000
"""The cache retains its keys, so larger conditions bypass it."""


def read_attributes(folder: Path) -> dict[str, Any]:
    """The other columns of the user's node table, by name."""
    if not (folder / ATTRIBUTES_FILE).exists():
        return {}
    table = pq.ParquetFile(folder / ATTRIBUTES_FILE).read()
    return dict(zip(table.column_names, table.columns, strict=True))


class Filters:
    def __init__(self, folder: Path, exposed_columns: Collection[str] | None = None) -> None:
        """With `exposed_columns`, any other column but `id` and `label` does not exist here."""
        nodes = pq.ParquetFile(folder / NODES_FILE).read([*PUBLIC_COLUMNS, "split"])
        columns = {name: nodes[name] for name in nodes.column_names} | read_attributes(folder)
        if exposed_columns is not None:
            columns = {name: columns[name] for name in exposed_columns if name in columns}
        self._columns = {name: nodes[name] for name in PUBLIC_COLUMNS} | columns
        self._get_cached_mask = lru_cache(MASKS_CACHED)(self._compute_mask)

    @property
    def column_names(self) -> list[str]:
        return list(self._columns)

    def get_attributes(self, row: int) -> dict[str, Any]:
        return {name: cells[row].as_py() for name, cells in self._columns.items() if name != "id"}

    def passing(self, where: Where) -> Mask:
        masks = [
            self._get_mask(self.resolve_column(column), frozenset(map(_as_text, values)))
            for column, values in where.items()
        ]
        return masks[0] if len(masks) == 1 else np.logical_and.reduce(masks)

    def _get_mask(self, name: str, values: frozenset[str | None]) -> Mask:
        if sum(len(value or "") for value in values) > MAX_CACHE_KEY_CHARACTERS:
            return self._compute_mask(name, values)
        return self._get_cached_mask(name, values)

    def resolve_column(self, column: str) -> str:
        """Letter case matters only if it distinguishes two columns."""
        alike = [name for name in self._columns if name.casefold() == column.casefold()]
        if column not in alike and len(alike) != 1:
            names = ", ".join(map(repr, self._columns))
            raise QueryError(f"There is no column {column[:80]!r}. The columns are {names}.")
        return column if column in alike else alike[0]

    def _compute_mask(self, name: str, values: frozenset[str | None]) -> Mask:
        column = self._columns[name].combine_chunks()
        if not pa.types.is_list(column.type):
            return _is_in(name, column, values)
        mask: Mask = np.asarray(column.is_null()) & (None in values)
        owners = np.asarray(pc.list_parent_indices(column))
        mask[owners[_is_in(name, column.flatten(), values)]] = True
        return mask


def _as_text(value: Value) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return None if value in (None, "") else str(value)


def _is_in(name: str, column: Any, values: frozenset[str | None]) -> Mask:
    if pa.types.is_integer(column.type):
        column = column.cast(pa.float64())
    try:
        wanted = pa.array(list(values), pa.string()).cast(column.type)
    except pa.ArrowInvalid:
        kind = "true or false" if pa.types.is_boolean(column.type) else "numbers"
        shown = ", ".join(sorted(repr(value[:40]) for value in values if value)[:5])
        raise QueryError(f"The column {name!r} holds {kind}, but was given {shown}.") from None
    return np.asarray(pc.is_in(column, wanted))
