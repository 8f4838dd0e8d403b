import shlex
import shutil
import sqlite3
import uuid

import pandas as pd
import pytest
import sqlalchemy

from tests.servers import DATABASE_PASSWORD, S3_SECRET
from tests.support import until
from touchup_pipeline.stages.watch import changed_state


@pytest.fixture
def read(pipeline, touchup):
    """Builds the graph of a source, and returns its version or else the error."""

    def read(source, name="remote", **settings):
        options = [f"--set=source.{key}={value}" for key, value in settings.items()]
        result = touchup("run", source, "--name", name, "--until", "graph", *options)
        return (
            result.stderr
            if result.returncode
            else pipeline.home.outputs(name).latest("graph").version
        )

    return read


def load(tables, connection):
    for name in ("nodes", "edges"):
        pd.read_csv(tables / f"{name}.csv").to_sql(name, connection, index=False)


def assert_nowhere(home, secret):
    files = [file for file in home.root.rglob("*") if file.is_file()]
    assert not [file for file in files if secret.encode() in file.read_bytes()]


@pytest.mark.slow
def test_a_url_gives_the_graph_of_its_files_and_advice_that_works(pipeline, touchup, read, tables):
    expected = read(tables, "local")
    assert read(tables.as_uri()) == expected and changed_state(pipeline.home, "remote") is None
    assert read(tables, "mixed", edges=f"{tables.as_uri()}/edg*.csv") == expected

    header, *rows = (tables / "edges.csv").read_text().splitlines(keepends=True)
    (tables / "edges.csv").unlink()
    for region, shard in (("north", rows[:300]), ("south", rows[300:])):
        (tables / f"edges_{region}.csv").write_text("".join([header, *shard]))
    assert changed_state(pipeline.home, "remote")
    message = read(tables.as_uri())
    assert ".touchup" not in message
    assert touchup(*shlex.split(message.split("`")[1])[1:], "--until", "graph").returncode == 0
    assert pipeline.home.outputs("remote").latest("graph").version == expected


@pytest.mark.slow
def test_queries_on_sqlite(pipeline, read, tables, tmp_path):
    with sqlite3.connect(file := tmp_path / "shop.db") as database:
        load(tables, database)
    url, query = f"sqlite:///{file}", "SELECT src, dst FROM edges WHERE src NOT LIKE '% :x';"
    assert "a table or a query as source.edges" in read(url)
    assert "no such table: links" in read(url, nodes="nodes", edges="links")
    assert read(url, nodes="nodes", edges=query) == read(tables, "local")
    assert changed_state(pipeline.home, "remote") is None
    with sqlite3.connect(file) as database:
        database.execute("INSERT INTO edges VALUES ('n0', 'n1')")
    assert changed_state(pipeline.home, "remote")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1/shop",
        "postgresql://me:s3cret/@127.0.0.1/shop",
        "postgresql://127.0.0.1/shop?user=me&password=s3cret",
        "http://127.0.0.1/shop.csv?X-Amz-Signature=s3cret",
    ],
)
def test_a_secret_in_a_url_is_refused_and_kept_nowhere(pipeline, read, tables, url):
    for message in (read(url), read(tables, edges=url)):
        assert "environment variable" in message and "s3cret" not in message
    assert_nowhere(pipeline.home, "s3cret")


@pytest.mark.slow
def test_tables_on_s3(pipeline, read, tables, bucket, monkeypatch):
    shutil.copytree(tables, bucket / "shop")
    (bucket / "shop/photos").mkdir()
    (bucket / "shop/photos/index.csv").write_text("not copied")
    expected = read(tables, "local")
    assert read("s3://data/shop") == expected
    urls = {name: f"s3://data/shop/{name}.csv" for name in ("nodes", "edges")}
    assert read("s3://data", "named", **urls) == expected
    copies = sorted(pipeline.home.outputs("remote").source_folder.rglob("*.csv"))
    written = [file.stat().st_mtime_ns for file in copies]
    assert [file.name for file in copies] == ["edges.csv", "nodes.csv"]
    assert read("s3://data/shop") == expected and changed_state(pipeline.home, "remote") is None
    assert [file.stat().st_mtime_ns for file in copies] == written

    nodes = bucket / "shop/nodes.csv"
    nodes.write_text(nodes.read_text().replace("tiger", "zebra"))
    until(lambda: changed_state(pipeline.home, "remote"), 30)  # rclone caches its listing
    assert read("s3://data/shop") != expected
    assert "s3://data/absent: there is no such file" in read("s3://data/absent", "absent")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"wrong-{S3_SECRET}")
    assert read("s3://data/shop").startswith("Error: s3://data/shop: ")
    assert_nowhere(pipeline.home, S3_SECRET)


@pytest.mark.slow
def test_queries_on_postgresql(pipeline, read, tables, postgres, monkeypatch):
    def execute(statement):
        with sqlalchemy.create_engine(postgres, poolclass=sqlalchemy.NullPool).begin() as owner:
            return statement(owner) if callable(statement) else owner.exec_driver_sql(statement)

    execute(lambda owner: load(tables, owner))
    execute(f"CREATE USER reader SUPERUSER PASSWORD '{DATABASE_PASSWORD}'")
    url = "postgresql://reader:${SHOP_PASSWORD}@" + postgres.partition("@")[2]
    typed = f"'{uuid.UUID(int=1)}'::uuid AS maker, 1.50 AS price, '{{}}'::jsonb AS extra"
    typed += """, '[{}]'::jsonb AS records, '[1, "a"]'::jsonb AS mixed, ARRAY['a', 'b'] AS sizes"""
    typed += ", ARRAY[gen_random_uuid()] AS makers"
    queries = {"nodes": f"SELECT *, {typed} FROM nodes", "edges": "public.edges"}
    assert "SHOP_PASSWORD is not set" in read(url, **queries)
    monkeypatch.setenv("SHOP_PASSWORD", f"not {DATABASE_PASSWORD}")
    assert "password authentication failed" in read(url, **queries)
    monkeypatch.setenv("SHOP_PASSWORD", DATABASE_PASSWORD)
    assert read(url, **queries) == read(tables, "local")
    writing = "WITH gone AS (DELETE FROM edges RETURNING *) SELECT * FROM gone"
    assert "Error" in read(url, "writer", nodes="nodes", edges=writing)
    assert execute("SELECT * FROM edges").rowcount > 0

    execute("CREATE TABLE unrelated AS SELECT 1")
    assert changed_state(pipeline.home, "remote") is None
    execute("UPDATE nodes SET text = 'zebra' WHERE id = 'n0'")
    until(lambda: changed_state(pipeline.home, "remote"), 30)
    assert_nowhere(pipeline.home, "s3cret")
