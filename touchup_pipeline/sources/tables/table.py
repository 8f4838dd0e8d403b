"""What the three table formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.cells import MISSING
from touchup_pipeline.sources.tables.columns import Columns, Options
from touchup_pipeline.sources.tables.exports import DerivedColumn

PLACE = "\0place"
_SAMPLE_SIZE = 2000
_MAX_COLUMNS_AT_ONCE = 64


class Table(ABC):
    place_name = "line"

    def __init__(self, file: InputFile, settings: SourceSettings) -> None:
        self.file = file
        self.settings = settings

    @abstractmethod
    def header(self) -> Sequence[str]:
        """The column names, from the start of the file."""

    @abstractmethod
    def _cells(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Batches of those columns as strings, with each row's number in `PLACE`."""

    def columns(self) -> Columns:
        return self._with_partitions(self.header())

    def all_columns(self) -> Columns:
        """Like `columns`, at the cost of a whole pass where rows name their own columns."""
        return self.columns()

    @cached_property
    def derived_columns(self) -> dict[str, DerivedColumn]:
        """The columns whose cells `read` computes."""
        columns = self.columns()
        derived: dict[str, DerivedColumn] = {}
        for name, column in columns.export_format.derived_columns.items():
            inputs = {key: [*columns.named(c), c][0] for key, c in column.inputs.items()}
            derived |= dict.fromkeys(columns.named(name), DerivedColumn(column.value, inputs))
        return derived

    @cached_property
    def sample(self) -> dict[str, pl.DataFrame]:
        """Each readable column's first non-missing cells, as `value` with their `PLACE`."""
        columns = list(dict.fromkeys(filter(None, self.columns().header)))
        rows: dict[str, pl.DataFrame] = {}
        for start in range(0, len(columns), _MAX_COLUMNS_AT_ONCE):
            rows |= self._read_sample(columns[start : start + _MAX_COLUMNS_AT_ONCE])
        return {column: rows[column] for column in columns if len(rows.get(column, ()))}

    def read(self, columns: Mapping[str, str]) -> Iterator[pl.DataFrame]:
        """Batches with a column for each key, trimmed and null where empty, and no blank row."""
        partitions = self.file.partitions
        constant = {n: pl.lit(partitions[c]) for n, c in columns.items() if c in partitions}
        own = {name: column for name, column in columns.items() if column not in partitions}
        derived = {n: self.derived_columns[c] for n, c in own.items() if c in self.derived_columns}
        inputs = {f"\0{c}": c for column in derived.values() for c in column.inputs.values()}
        constant |= {
            n: pl.lit(None, pl.String) for n, c in inputs.items() if c not in self.header()
        }
        own |= {name: column for name, column in inputs.items() if name not in constant}
        own = own or {"\0first": self.header()[0]}  # partition columns alone have no rows
        for cells in self._cells(list(dict.fromkeys(own.values()))):
            # Not by pl.col, which takes a name such as `*` for a pattern.
            batch = pl.DataFrame({PLACE: cells[PLACE], **{n: cells[c] for n, c in own.items()}})
            batch = batch.with_columns(pl.col(*own).str.strip_chars(), **constant)
            batch = batch.with_columns(pl.when(pl.col(c) != "").then(c) for c in own | constant)
            batch = batch.filter(pl.any_horizontal(pl.col(*own).is_not_null()))
            for name, column in derived.items():
                aliases = {alias: f"\0{c}" for alias, c in column.inputs.items()}
                values = batch.select(cell=name, **aliases).select(column.value.alias(name))
                batch = batch.with_columns(values.to_series())
            yield batch.select(PLACE, *columns)

    def refuse(
        self, batch: pl.DataFrame, wrong: pl.Expr, cause: str, options: Options | None = None
    ) -> None:
        """Raise at the first wrong row. `cause` may show that row's cells, as `{column}`."""
        for row in batch.filter(wrong).head(1).iter_rows(named=True):
            cells = {name: repr(str(cell or "")[:60]) for name, cell in row.items()}
            place = f"{self.place_name} {row[PLACE]:,}"
            advice = f" {self.columns().advice(options)}" if options else ""
            raise SourceError(f"{self.file}, {place}: {cause.format_map(cells)}{advice}")

    def _read_sample(self, columns: Sequence[str]) -> dict[str, pl.DataFrame]:
        keys = {f"cell{number}": column for number, column in enumerate(columns)}
        try:
            batches = list(islice(filter(len, self.read(keys)), 1))
        except SourceError:  # a column of vectors, say; a damaged row is reported when it is read
            halves = (columns[::2], columns[1::2]) if len(columns) > 1 else ()
            return {name: rows for half in halves for name, rows in self._read_sample(half).items()}
        is_present = ~pl.col("value").str.to_lowercase().is_in(MISSING)
        return {
            column: batch.select(PLACE, value=key).filter(is_present).head(_SAMPLE_SIZE)
            for batch in batches
            for key, column in keys.items()
        }

    def _with_partitions(self, header: Sequence[str]) -> Columns:
        more = [name for name in self.file.partitions if name not in header]
        return Columns(self.file, [*header, *more], self.settings)
