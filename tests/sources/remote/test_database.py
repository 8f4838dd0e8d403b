import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import polars as pl
import pytest
import sqlalchemy as sa

from tests.sources.remote.support import get_remote_error
from tests.support import until
from touchup_pipeline.sources.remote.database import Query


def copy_rows(url, table_or_query, directory):
    directory = directory / f"copy{len(list(directory.iterdir()))}"
    Query(url, table_or_query).copy_to(directory)
    return pl.read_parquet(directory)


def execute(url, statement):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.execution_options(no_parameters=True).exec_driver_sql(statement)


@pytest.mark.parametrize("template", ["sqlite:///{}", "sqlite:///file:{}?uri=true"])
def test_missing_sqlite_file_is_not_created(template, tmp_path):
    url = template.format(file := tmp_path / "absent.db")
    message = get_remote_error(tmp_path, url, edges="edges")
    assert "no such file" in message or "unable to open" in message
    assert not file.exists()


@pytest.mark.parametrize("name", ["order", "order lines", 'a"b', "a.b", "select_lines"])
def test_sqlite_table_name_is_quoted(name, tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "shop.db")) as database:
        database.execute(f"CREATE TABLE [{name}] AS SELECT 7 AS id")
    assert copy_rows(f"sqlite:///{file}", name, tmp_path)["id"].to_list() == [7]


@pytest.mark.slow
def test_postgresql_values_are_copied(postgres, tmp_path):
    query = """
        SELECT 20 * exp(-d / 30.0) AS weight, n::numeric AS amount,
            t::timestamptz AS zoned, t::timestamp AS naive, t::date AS day
        FROM (VALUES (0, '123456789012345678901234567890123456789012', '2024-02-01 10:00'),
            (30, 'NaN', 'infinity'), (3000, 'Infinity', '-infinity')) v (d, n, t)"""
    execute(postgres, "ALTER DATABASE postgres SET timezone = 'UTC'")
    for url in (postgres, postgres.replace("+psycopg2", "")):
        rows = copy_rows(url, query, tmp_path)
        assert rows["weight"].cast(pl.Float64).to_list() == pytest.approx([20, 7.357589, 0])
        assert rows["amount"].to_list() == ["1234567890" * 4 + "12", None, "Infinity"]
        assert rows["zoned"].to_list() == [datetime(2024, 2, 1, 10, tzinfo=UTC), None, None]
        assert rows["naive"].to_list() == [datetime(2024, 2, 1, 10), None, None]
        assert rows["day"].to_list() == [date(2024, 2, 1), None, None]


@pytest.mark.slow
def test_postgresql_table_names_and_change_detection(postgres, tmp_path):
    url = postgres.replace("+psycopg2", "")
    tables = {"Orders": '"Orders"', "order": '"order"', "Old Shop.5% & up": '"Old Shop"."5% & up"'}
    tables |= {'"Old Shop"."order"': '"Old Shop"."order"', "LINES": "lines"}
    execute(url, 'CREATE SCHEMA "Old Shop"')
    for number, (name, identifier) in enumerate(tables.items()):
        execute(url, f"CREATE TABLE {identifier} AS SELECT {number} AS id")
        assert copy_rows(url, name, tmp_path)["id"].to_list() == [number]
    function = "RETURNS SETOF lines LANGUAGE plpgsql AS 'BEGIN RETURN QUERY TABLE lines; END'"
    execute(url, f"CREATE FUNCTION get_lines() {function}")
    execute(url, "CREATE VIEW recent AS SELECT (get_lines()).*")

    def get_state(name):
        return Query(url, name).state()

    until(lambda: all([row[1] for row in get_state(name)] == ["1"] for name in tables), 30)
    changed = ["Old Shop.5% & up", '"Old Shop"."order"', "SELECT * FROM get_lines()", "recent"]
    states = {name: get_state(name) for name in (*changed, "order")}
    assert states == {name: get_state(name) for name in states}
    for identifier in ('"Old Shop"."5% & up"', '"Old Shop"."order"', "lines"):
        execute(url, f"UPDATE {identifier} SET id = 9")
    until(lambda: all(get_state(name) != states[name] for name in changed), 30)
    assert get_state("order") == states["order"]
