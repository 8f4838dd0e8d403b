import polars as pl
import pytest

from tests.sources.support import ingest, refusal, write
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.settings import SourceSettings

NODES = "id,text\na,1\nb,2\nc,3\nd,4\n"
EXPECTED = {("a", "b"): "train", ("b", "c"): "valid", ("c", "d"): "test"}


@pytest.mark.parametrize(
    "edges",
    [
        {"edges.csv": "src,dst,split\na,b,Train\nb,c,val\nc,d,TEST\n"},
        {
            "edges.csv": "src,dst,train_mask,val_mask,test_mask\na,b,1,0,0\n"
            "b,c,0,True,0\nc,d,0,0,1\n"
        },
        {
            "edges.csv": "src,dst\na,b\n",
            "edges_val.csv": "src,dst\nb,c\n",
            "test_edges.csv": "src,dst\nc,d\n",
        },
        {"edges.csv": "src,dst\na,b\n", "val.csv": "u,v\nb,c\n", "test.csv": "u,v\nc,d\n"},
        {
            "edges/split=train/part-0.csv": "u,v\na,b\n",
            "edges/split=valid/part-0.csv": "u,v\nb,c\n",
            "edges/split=test/part-0.csv": "u,v\nc,d\n",
        },
        {"train.csv": "src,dst\na,b\n", "dev.csv": "src,dst\nb,c\n", "test.csv": "src,dst\nc,d\n"},
        {
            "edges/train/0.csv": "u,v\na,b\n",
            "edges/valid/0.csv": "u,v\nb,c\n",
            "edges/test/0.csv": "u,v\nc,d\n",
        },
    ],
    ids=[
        "column",
        "masks",
        "file names",
        "beside the edges",
        "partitions",
        "bare names",
        "folders",
    ],
)
def test_own_edge_splits_are_kept_and_no_node_goes_cold(edges, tmp_path):
    graph = ingest(write(tmp_path, {"nodes.csv": NODES, **edges}), SplitSettings(cold=0.9))
    assert graph.splits == EXPECTED
    assert graph.counts["cold_nodes"] == graph.nodes["cold"].count() == 0


def test_a_pair_that_is_held_out_anywhere_never_trains(tmp_path):
    edges = "src,dst,split\na,b,train\nc,b,valid\nb,c,train\nd,c,train\nc,d,test\nc,d,valid\n"
    assert ingest(write(tmp_path, {"nodes.csv": NODES, "edges.csv": edges})).splits == EXPECTED


def test_the_name_of_the_datasets_folder_is_no_split(tmp_path):
    files = {"nodes.csv": NODES, "edges.csv": "u,v\na,b\n", "edges_val.csv": "u,v\nb,c\n"}
    graph = ingest(write(tmp_path / "test", files))
    assert graph.splits == {("a", "b"): "train", ("b", "c"): "valid"}


def test_own_node_split_leaves_some_nodes_in_none(tmp_path):
    nodes = "id,text,split\na,1,train\nb,2,validation\nc,3,\nd,4,train\nd,4,test\n"
    graph = ingest(write(tmp_path, {"nodes.csv": nodes, "edges.csv": "src,dst\na,b\n"}))
    assert graph.of("split") == {"a": "train", "b": "valid", "c": None, "d": "test"}


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ({"edges.csv": "src,dst,split\na,b,train\nb,c,2\n"}, "line 3: the split '2' is not"),
        ({"edges.csv": "src,dst,split\na,b,train\nb,c,\n"}, "line 3: no split"),
        (
            {"edges.csv": "src,dst,train_mask,test_mask\na,b,0,1\nb,c,1,1\n"},
            "line 3: more than one",
        ),
        (
            {"edges0.csv": "src,dst,split\na,b,test\n", "edges1.csv": "src,dst\nb,c\n"},
            "edges1.csv: no split column",
        ),
    ],
)
def test_an_unclear_split_is_refused_unless_switched_off(edges, expected, tmp_path):
    write(tmp_path, {"nodes.csv": NODES, **edges})
    assert expected in refusal(tmp_path)
    drawn = ingest(tmp_path, SplitSettings(0, 0, 0), edge_split_column="")
    assert drawn.splits == {("a", "b"): "train", ("b", "c"): "train"}


TABLES = {"nodes.csv": 'id,text\n1,w\nname,x\n"c, d",y\n4,z\n', "edges.csv": "src,dst\n1,4\n"}
LISTED = {"1": "train", "name": "train", "c, d": "valid", "4": "test"}


@pytest.mark.parametrize(
    "lists",
    [
        {
            "train.txt": "name\n1\n",
            "valid.txt": "c, d",
            "test.txt": "\ufeff# held out\r\n4\r\n\r\n",
        },
        {"train.csv": "id\n1\nname\n", "valid.csv": 'Node ID\n"c, d"\n', "test.csv": "0\n4.0\n"},
        {"nodes_val.csv": ',0\n0,"c, d"\n', "test_node_ids.csv.gz": ",id,label\n0,4,x\n"},
        {"splits/dev.jsonl": [{"id": "c, d"}], "splits/test.parquet": pl.DataFrame({"n": [4]})},
    ],
    ids=["plain", "headers", "pandas", "typed"],
)
def test_lists_of_ids_give_the_same_graph_as_a_column(lists, tmp_path):
    nodes = 'id,text,split\n1,w,train\nname,x,train\n"c, d",y,valid\n4,z,test\n'
    by_column = ingest(write(tmp_path / "column", TABLES | {"nodes.csv": nodes}))
    folder = write(tmp_path / "lists", TABLES | lists | {"train.log": "x", "test_notes.txt": "x"})
    assert by_column.of("split") == LISTED
    assert ingest(folder).files == by_column.files
    watched = locate_dump(SourceSettings(str(folder)), None).files
    assert set(watched) == {folder / name for name in TABLES | lists}


def test_lists_leave_nodes_out_and_give_way_to_a_column(tmp_path):
    write(tmp_path, TABLES | {"train.txt": "1\n", "valid.txt": "", "test.txt": "4\n"})
    for path in (tmp_path, tmp_path / "nodes.csv"):
        assert ingest(path).of("split") == LISTED | {"name": None, "c, d": None}
    write(tmp_path, {"nodes.csv": "id,text,split\n1,w,test\n4,z,train\n"})
    assert ingest(tmp_path).of("split") == {"1": "test", "4": "train"}


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("4\n5\n", ", line 2: no node has the id '5'"),
        ("5\n4\n", ", line 1: no node has the id '5'"),
        ("1 4\n", ", line 1: no node has the id '1 4'"),
        ("[4]", ", line 1: no node has the id '[4]'"),
        ("id\n1\n", ", line 2: '1' is also in another split's list"),
        ([{"left": 1, "right": 4}], ": no id column"),
    ],
)
def test_an_unclear_list_is_refused_unless_switched_off(listed, expected, tmp_path):
    drawn = ingest(write(tmp_path, TABLES))
    write(tmp_path, {"train.txt": "1\n", "val.txt": listed})
    assert refusal(tmp_path).startswith(f"{tmp_path}/val.txt{expected}")
    assert ingest(tmp_path, split_column="").files == drawn.files


def test_a_listed_id_may_look_like_a_header(tmp_path):
    files = {"nodes.csv": "id,text\nBody art,x\nb,y\n", "edges.csv": "u,v\nBody art,b\n"}
    graph = ingest(write(tmp_path, files | {"test.txt": "Body art\n"}))
    assert graph.of("split") == {"Body art": "test", "b": "train"}


def test_a_file_of_held_out_edges_may_lack_its_header(tmp_path):
    files = {"nodes.csv": NODES, "train.csv": "u,v\na,b\n", "dev.csv": "b,c\n", "test.csv": "c,d\n"}
    assert ingest(write(tmp_path, files)).splits == EXPECTED
