"""Tables as pandas and Spark write them when left to their defaults."""

import pandas as pd
import pytest

from tests.sources.support import ingest, refusal, write

NODES = pd.DataFrame({"id": [1, 2, 3], "text": ["x", "NaN", "z"], "label": [0, None, 1]})
EDGES = "src,dst\n1,2\n2,3\n"
WAYS = {
    "unnamed index": lambda path: NODES.set_index("id").rename_axis(None).to_csv(path),
    "index kept as a range": lambda path: (
        NODES.drop(columns="id").set_axis(pd.RangeIndex(1, 4, name="id")).to_parquet(path)
    ),
    "ids as floats": lambda path: NODES.astype({"id": float}).to_csv(path),
    "NA for no label": lambda path: NODES.to_csv(path, na_rep="NA"),
    "json.dumps": lambda path: write(path.parent, {path.name: NODES.to_dict("records")}),
    "another id name": lambda path: NODES.rename(columns={"id": "tweetId"}).to_csv(path),
}


@pytest.mark.parametrize("way", WAYS)
def test_pandas(way, tmp_path):
    WAYS[way](tmp_path / "nodes")
    graph = ingest(write(tmp_path, {"edges.csv": EDGES}))
    assert graph.nodes.select("id", "text", "label").rows() == [
        ("1", "x", "0"),
        ("2", "NaN", None),
        ("3", "z", "1"),
    ]
    assert graph.pairs == {("1", "2"), ("2", "3")}


@pytest.mark.parametrize(
    ("ids", "index"), [("abc", False), ("123", False), ("abc", True), ("021", True)]
)
def test_the_numbers_of_unnamed_columns_are_no_edge(ids, index, tmp_path):
    pairs = [(ids[0], ids[1]), (ids[1], ids[2])]
    write(tmp_path, {"nodes.csv": "id,text\n" + "".join(f"{id},x\n" for id in ids)})
    pd.DataFrame(pairs).to_csv(tmp_path / "edges.csv", index=index)
    graph = ingest(tmp_path)
    assert graph.pairs == {tuple(sorted(pair)) for pair in pairs}
    assert graph.counts["dropped_links_to_unknown_ids"] == 0


def test_a_first_line_0_1_is_an_edge_between_such_nodes_unless_settings_name_the_columns(tmp_path):
    write(tmp_path, {"nodes.csv": "id,text\n0,x\n1,y\n2,z\n", "edges.csv": "0,1\n1,2\n"})
    assert ingest(tmp_path).pairs == {("0", "1"), ("1", "2")}
    assert ingest(tmp_path, src_column="0", dst_column="1").pairs == {("1", "2")}


def test_an_end_written_as_a_float_is_the_whole_number_unless_it_is_an_id(tmp_path):
    files = {"nodes.csv": "id,text\n1,x\n2,y\n2.0,z\n", "edges.csv": "src,dst\n1.0,2.0\n"}
    assert ingest(write(tmp_path, files)).pairs == {("1", "2.0")}


def test_the_index_is_not_taken_for_ids_that_another_column_may_hold(tmp_path):
    NODES.rename(columns={"id": "code"}).to_csv(tmp_path / "nodes.csv")
    write(tmp_path, {"edges.csv": "src,dst\n1,2\n"})
    assert "2 are in column 'Unnamed: 0' and 2 in column 'code'" in refusal(tmp_path)
    assert ingest(tmp_path, id_column="code").of("text")["1"] == "x"
    assert ingest(tmp_path, id_column="Unnamed: 0").of("text")["0"] == "x"


def test_spark_csv_with_backslashes_and_empty_shards(tmp_path):
    files = {
        "papers/_SUCCESS": "",
        "papers/part-00000.csv": "",
        "papers/part-00001.csv": 'id,text\n1,"a \\"b\\", c\\\\"\n2,\\alpha\n',
        "papers/part-00002.csv": 'id,text\n3,"G\\""odel, C:\\"\n',
        "edges.csv": EDGES,
    }
    assert ingest(write(tmp_path, files)).of("text") == {
        "1": 'a "b", c\\',
        "2": "\\alpha",
        "3": 'G\\"odel, C:\\',
    }


def test_a_column_that_became_folders(tmp_path):
    labelled = NODES.assign(label=["a/b", "c", "a/b"])
    labelled.to_parquet(tmp_path / "nodes", partition_cols=["label"], index=False)
    graph = ingest(write(tmp_path, {"edges.csv": EDGES}))
    assert graph.of("label") == {"1": "a/b", "2": "c", "3": "a/b"}
