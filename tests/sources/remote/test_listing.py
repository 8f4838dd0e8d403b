import shlex

import polars as pl
import pytest

from tests.sources.remote.support import EDGES, NODES, PAIRS, get_remote_error, ingest_remote
from tests.sources.support import ingest, refusal, write, write_zip

FIRST, SECOND, STALE = (f"src,dst\n{pair}\n" for pair in ("a,b", "c,d", "a,d"))
LAYOUTS = {
    "nested shards": (
        {"edges/2024/part-0.csv": FIRST, "edges/2025/part-1.csv": SECOND}
        | {"edges/2024/_SUCCESS": "", "edges/2025/_SUCCESS": "", "edges/old/part-2.csv": STALE},
        {"edges": "edges"},
    ),
    "lone directory": ({"edges/export/edges.csv": EDGES}, {}),
    "temporary directory": (
        {"edges/part-0.csv": EDGES, "edges/_temporary/0/part-1.csv": STALE},
        {"edges": "edges/**/*.csv"},
    ),
    "temporary directory with a data name": (
        {"edges/part-0.csv": EDGES, "edges/_tmp.csv/part-1.csv": STALE},
        {},
    ),
    "lone partition": (
        {"edges/shop=eu/part-0.csv": EDGES},
        {"edges": "edges", "where": ("shop = eu",)},
    ),
    "split list": (
        {"edges.csv": EDGES, "train.txt": "a\nb\n", "valid.txt": "c\n", "test.txt": "d\n"},
        {"nodes": "nodes.csv", "edges": "edges.csv"},
    ),
    "table outside the directory": ({"../links.csv": EDGES}, {"edges": "../links.csv"}),
}
LAKEHOUSE_METADATA = {
    "Delta Lake": "_delta_log/00000000000000000000.json",
    "Apache Iceberg": "metadata/v1.metadata.json",
    "Apache Hudi": ".hoodie/hoodie.properties",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_directory_url_gives_the_local_graph(layout, tmp_path):
    files, settings = LAYOUTS[layout]
    shop = write(tmp_path / "shop", {"nodes.csv": NODES} | files)
    expected = ingest(shop, **settings)
    assert expected.pairs == PAIRS
    assert ingest_remote(tmp_path, shop.as_uri(), **settings).files == expected.files


@pytest.mark.slow
def test_s3_directory_gives_the_local_graph(bucket, tmp_path):
    for number, (files, _) in enumerate(LAYOUTS.values()):
        write(bucket / f"{number}/shop", {"nodes.csv": NODES} | files)
    write(bucket / "delta", {"part-0.parquet": "", LAKEHOUSE_METADATA["Delta Lake"]: "{}"})
    for number, (_, settings) in enumerate(LAYOUTS.values()):
        shop = bucket / f"{number}/shop"
        graph = ingest_remote(tmp_path, f"s3://data/{number}/shop", **settings)
        assert graph.files == ingest(shop, **settings).files
    for url in ("s3://data/delta", "s3://data/delta/*.parquet"):
        assert get_remote_error(tmp_path, url).startswith("s3://data/delta: this table is in Delta")


@pytest.mark.parametrize("name", ["*.csv", "edges.csv"])
def test_table_setting_is_relative_to_the_directory_of_a_file_or_glob(name, tmp_path):
    shop = write(tmp_path / "shop", {"catalog/items.tsv": NODES, "edges.csv": EDGES})
    graph = ingest_remote(tmp_path, f"{shop.as_uri()}/{name}", nodes="catalog/items.tsv")
    assert graph.pairs == PAIRS


def test_symbolic_link_to_a_directory_is_followed(tmp_path):
    write(tmp_path, {"shop/nodes.csv": NODES, "export/part-0.csv": EDGES})
    (tmp_path / "shop/edges").symlink_to(tmp_path / "export")
    assert ingest_remote(tmp_path, (tmp_path / "shop").as_uri()).pairs == PAIRS


def test_temporary_directory_in_a_zip_is_excluded(tmp_path):
    files = {"nodes.csv": NODES, "edges/part-0.csv": EDGES, "_temporary/edges/part-1.csv": STALE}
    archive = write_zip(tmp_path / "shop.zip", {f"_shop/{n}": text for n, text in files.items()})
    assert ingest(archive).pairs == PAIRS


def test_errors_name_urls_and_quote_them_in_commands(tmp_path):
    files = {"nodes.csv": NODES, "edges_old.csv": EDGES, "edges_new.csv": EDGES}
    url = f"file://{write(tmp_path / 'shop', files)}"
    message = get_remote_error(tmp_path, url, edges="absent.csv")
    assert message.startswith(f"{url}/absent.csv: there is no such file")
    write(tmp_path, {"a&b/nodes.csv": NODES, "a&b/edges.csv": "src,dst,time\na,b,1/2/2021\n"})
    message = get_remote_error(tmp_path, url := f"file://{tmp_path}/a&b")
    assert message.startswith(f"{url}/edges.csv: ") and f"run {shlex.quote(url)} " in message


@pytest.mark.parametrize("table_format", LAKEHOUSE_METADATA)
def test_lakehouse_table_is_rejected(table_format, tmp_path):
    shard = pl.DataFrame({"src": ["a"], "dst": ["b"]})
    files = {"nodes.csv": NODES, f"edges/{LAKEHOUSE_METADATA[table_format]}": "{}"}
    shop = write(tmp_path / "shop", files | {"edges/data/day=1/part-0.parquet": shard})
    archive = write_zip(tmp_path / "shop.zip", files | {"edges/part-0.parquet": ""})
    expected = f"this table is in {table_format} format"
    assert expected in refusal(archive)
    for edges in (None, "edges/data", "edges/**/*.parquet"):
        assert f"{shop}/edges: {expected}" in refusal(shop, edges=edges)
        message = get_remote_error(tmp_path, shop.as_uri(), edges=edges)
        assert f"{shop.as_uri()}/edges: {expected}" in message
