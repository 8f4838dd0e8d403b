"""Look up the row numbers of ids, one batch at a time."""

import polars as pl


class IdIndex:
    """A hash table that is built once. polars rebuilds an `Enum`'s or a join's for each batch."""

    def __init__(self, ids: pl.Series) -> None:
        self._categorical = pl.Categorical(pl.Categories.random())
        self._ids = ids.cast(self._categorical)  # the categories live as long as a series does
        codes = self._ids.to_physical()
        self._rows = pl.Series(dtype=pl.Int32).clear(int(codes.to_numpy().max(initial=0)) + 1)
        self._rows.scatter(codes, pl.int_range(len(ids), dtype=pl.Int32, eager=True))

    def rows(self, ids: pl.Series) -> pl.Series:
        """Null for an unknown id."""
        codes = ids.cast(self._categorical).to_physical()
        return self._rows.gather(codes, null_on_oob=True).alias(ids.name)
