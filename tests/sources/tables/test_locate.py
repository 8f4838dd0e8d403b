import pytest

from tests.sources.support import followed, ingest, refusal, write
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.settings import SourceSettings

NODES, MORE_NODES = "id,text\na,x\nb,y\n", "id,text\nc,z\n"
EDGES, MORE_EDGES = "src,dst\na,b\n", "src,dst\nb,c\n"
PAIRS = {("a", "b"), ("b", "c")}


@pytest.mark.parametrize(
    "names",
    [
        ["nodes-0.csv", "nodes-1.csv.gz", "edges-9.csv", "edges-10.csv"],
        ["papers_1.csv", "papers_2.csv", "cites_1.tsv", "cites_2.tsv"],
        ["a.csv/part-0.csv", "a.csv/part-1.csv", "b.csv/part-0.csv", "b.csv/part-1.csv"],
        ["nodes-0.csv", "nodes-1.csv", "node_links_0.csv", "node_links_1.csv"],
        ["nodes/part-0.csv", "nodes/part-1.csv", "edges.csv/0.csv", "edges.csv/1.csv"],
    ],
)
def test_shards_are_found_by_name_or_by_columns(names, tmp_path):
    write(tmp_path, dict(zip(names, [NODES, MORE_NODES, EDGES, MORE_EDGES], strict=True)))
    write(tmp_path, {"README.md": "id,text", "node_years.csv": "id,year\na,1\n", "notes": b"\xff"})
    assert ingest(tmp_path).pairs == PAIRS
    assert set(locate_dump(SourceSettings(str(tmp_path)), None).files) == {
        tmp_path / n for n in names
    }


def test_a_shard_with_other_columns_is_refused_rather_than_left_out(tmp_path):
    write(tmp_path, {"papers_1.csv": NODES, "papers_2.csv": "c,z\n", "edges.csv": EDGES})
    assert refusal(tmp_path).startswith(f"{tmp_path}/papers_2.csv: no id column")


def test_globs_in_the_path_and_in_the_settings(tmp_path):
    folder = tmp_path / "data [v2]"
    files = {"a.csv": NODES, "b.csv": MORE_NODES, "l/x.csv": EDGES, "l/y.csv": MORE_EDGES}
    assert ingest(write(folder, files), nodes="?.csv", edges="l/*.csv").pairs == PAIRS
    write(tmp_path, {"g_nodes.csv": NODES, "g_edges.csv": EDGES, "h_edges.csv": MORE_EDGES})
    assert ingest(tmp_path / "g_*.csv").pairs == {("a", "b")}


def test_a_folder_that_holds_only_the_datasets_folder(tmp_path):
    write(tmp_path, {"links/papers.csv": NODES, "links/cites.csv": EDGES, "README.md": ""})
    assert ingest(tmp_path).pairs == {("a", "b")}
    (tmp_path / "links").rename(tmp_path / "unzipped")
    assert ingest(tmp_path).pairs == {("a", "b")}


def test_one_table_leads_to_the_other(tmp_path):
    write(tmp_path, {"nodes.csv": NODES, "edges.tsv": EDGES})
    assert (
        ingest(tmp_path / "nodes.csv").pairs == ingest(tmp_path / "edges.tsv").pairs == {("a", "b")}
    )


@pytest.mark.parametrize(
    "pair",
    [
        ("edges.csv", "edges_negative.csv"),
        ("edges.csv", "edges (1).csv"),
        ("edges.csv", "edges.csv.gz"),
        ("edges_v1.csv", "edges_v2.csv"),
    ],
)
def test_competing_tables_are_not_merged(pair, tmp_path):
    write(tmp_path, {"nodes.csv": NODES, pair[0]: EDGES, pair[1]: MORE_EDGES})
    assert "each could be the table of edges. Choose with source.edges" in refusal(tmp_path)
    assert ingest(tmp_path, edges=pair[0]).pairs == {("a", "b")}


@pytest.mark.parametrize("column", ["user_id", "order_id"])
def test_a_catalog_with_a_user_or_order_column_is_not_a_second_log(column, tmp_path):
    rows = "".join(f"{item},{'word ' * 20}{item},7\n" for item in "abc")
    catalog = f"product_id,title,{column}\n{rows}"
    log = "order_id,product_id\n1,a\n1,b\n2,b\n2,c\n"
    write(tmp_path, {"products.csv": catalog, "sales.csv": log})
    assert ingest(tmp_path).pairs == PAIRS
    # With a repeated item it could be a log of reviews, so the user decides.
    write(tmp_path, {"products.csv": f"{catalog}a,again,8\n"})
    message = refusal(tmp_path)
    assert "source.edges=sales.csv" in message
    assert [graph.pairs for graph in followed(message)] == [PAIRS]


def test_what_is_absent_is_named(tmp_path):
    assert refusal(tmp_path / "gone") == f"{tmp_path}/gone: there is no such file or folder"
    assert "no table of nodes" in refusal(tmp_path)
    assert "no table of edges" in refusal(write(tmp_path, {"nodes.csv": NODES}))
    assert "links.csv: there is no such file" in refusal(tmp_path, edges="links.csv")
