"""A table or a query in a database that SQLAlchemy reaches."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from touchup_pipeline.sources.remote.postgres import read_change_state, register_date_loaders
from touchup_pipeline.sources.urls import with_secrets

ROWS_PER_FILE = 500_000
CONNECT_TIMEOUT_S = 10
_QUERY_START = re.compile(r"(?i)(?:select|with|values|table|from|call|exec\w*)[\s*(]|\(|--|/\*")


@dataclass(frozen=True)
class Query:
    url: str
    table_or_query: str

    def state(self) -> list[list[str]]:
        """PostgreSQL counts the writes to each table. Elsewhere, the query's rows are counted."""
        with self._connect() as connection:
            sql = self._build_sql(connection)
            if connection.dialect.name == "postgresql":
                rows = read_change_state(connection, sql)
            else:
                rows = connection.exec_driver_sql(f"SELECT count(*) FROM ({sql}\n) counted").all()
            return [list(map(str, row)) for row in rows]

    def version(self) -> object:
        """Neither count proves that the rows are the same."""
        return None

    def copy_to(self, directory: Path) -> None:
        directory.mkdir(parents=True)
        with self._connect() as connection:
            sql = self._build_sql(connection)
            result = connection.execution_options(stream_results=True).exec_driver_sql(sql)
            names = list(result.keys())
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"the query has two columns named {repeated[0]!r}")
            for number, rows in enumerate(result.partitions(ROWS_PER_FILE)):
                columns = map(_build_column, names, zip(*rows, strict=True), strict=True)
                pl.DataFrame(columns).write_parquet(directory / f"part-{number:05}.parquet")
        if not any(directory.iterdir()):
            raise ValueError(f"{self.table_or_query!r} has no rows")

    def _build_sql(self, connection: sa.Connection) -> str:
        """Quote the exact name of a table. Other text is SQL, such as `"a b"` or `orders()`."""
        text = self.table_or_query.strip().rstrip(";")
        if _QUERY_START.match(text):
            return text
        inspector, preparer = sa.inspect(connection), connection.dialect.identifier_preparer
        schema, _, name = text.partition(".")
        if inspector.has_table(text):
            text = preparer.quote(text)
        elif name and inspector.has_schema(schema) and inspector.has_table(name, schema):
            text = f"{preparer.quote(schema)}.{preparer.quote(name)}"
        if "%%" not in self.table_or_query:  # `quote` escapes % for statements with parameters
            text = text.replace("%%", "%")
        return f"SELECT * FROM {text}"

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        """Nothing is committed."""
        url = sa.make_url(re.sub(r"^postgres://", "postgresql://", with_secrets(self.url)))
        backend = url.get_backend_name()
        if backend in ("postgresql", "mysql", "mariadb"):
            url = url.update_query_dict({"connect_timeout": str(CONNECT_TIMEOUT_S), **url.query})
        elif backend == "sqlite" and "uri" in url.query:
            url = url.update_query_dict({"mode": "ro"})
        elif backend in ("sqlite", "duckdb") and url.database and ":" not in url.database:
            Path(url.database).stat()  # connecting would create a missing file
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            if connection.dialect.driver == "psycopg":
                register_date_loaders(connection.connection.driver_connection)
            yield connection.execution_options(no_parameters=True, postgresql_readonly=True)


def _build_column(name: str, values: tuple[object, ...]) -> pl.Series:
    """Values without one parquet type, such as decimals, UUIDs, JSON or a mix, become text."""
    types = set(map(type, values)) - {type(None)}
    if types == {list}:
        lists = [
            [_format_value(entry) for entry in value if entry is not None]
            if isinstance(value, list)
            else None
            for value in values
        ]
        return pl.Series(name, lists, pl.List(pl.String))
    if any(issubclass(value_type, date) for value_type in types):
        values = tuple(None if _is_infinite_date(value) else value for value in values)
    is_uniform = len(types) == 1 and types.isdisjoint((dict, Decimal))
    if is_uniform and (series := pl.Series(name, values)).dtype != pl.Object:
        return series
    return pl.Series(name, list(map(_format_value, values)), pl.String)


def _is_infinite_date(value: object) -> bool:
    """psycopg2 loads `infinity` and `-infinity` as Python's last and first day."""
    return isinstance(value, date) and value.toordinal() in (1, date.max.toordinal())


def _format_value(value: object) -> str | None:
    if isinstance(value, Decimal):
        return None if value.is_nan() else f"{value:f}"
    return None if value is None else str(value)
