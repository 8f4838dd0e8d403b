"""Columns whose names say little or mislead, and the commands that refusals offer."""

import polars as pl
import pytest

from tests.sources.support import followed, ingest, refusal, write

NODES = "id,text\na,Paper kite\nb,Tin drum\nc,Clay cup\n"
NUMBERED = "movieId,title\n1,Kite Day\n2,Drum Night\n3,Cup\n"
EDGES = "src,dst\na,b\n"


def tables(folder, nodes=NODES, edges=EDGES):
    return write(folder, {"nodes.csv": nodes, "edges.csv": edges})


@pytest.mark.parametrize(
    ("name", "cells"),
    [("edge_split", ["train", "test"]), ("*", ["TRAIN", "Test"]), ("is_test", "01")],
)
def test_a_split_is_used_under_any_name(name, cells, tmp_path):
    edges = f"src,dst,{name}\na,b,{cells[0]}\nb,c,{cells[1]}\n"
    nodes = f"id,text,{name}\na,x,{cells[0]}\nb,y,{cells[0]}\nc,z,{cells[1]}\n"
    graph = ingest(tables(tmp_path, nodes, edges))
    assert graph.splits == {("a", "b"): "train", ("b", "c"): "test"}
    assert graph.of("split") == {"a": "train", "b": "train", "c": "test"}


def test_values_are_judged_down_to_the_last_row_beside_columns_of_vectors(tmp_path):
    rows = pl.DataFrame({"src": ["a", "b"], "dst": ["b", "c"], "x": [[0.5], [1.5]]})
    rows = rows.with_columns(phase=pl.Series(["train", "test"]), kept=pl.Series([1, 0]))
    write(tmp_path, {"nodes.csv": NODES, "edges.parquet": rows[[0] * 140_000 + [1]]})
    kept, every = followed(refusal(tmp_path))
    assert kept.splits == {("a", "b"): "train"}
    assert every.splits == {("a", "b"): "train", ("b", "c"): "test"}


def test_competing_or_unclear_splits_are_asked_about(tmp_path):
    tables(tmp_path, edges="src,dst,p,q\na,b,train,test\nb,c,test,train\n")
    by_p, by_q, _ = followed(refusal(tmp_path))
    assert (by_p.splits["a", "b"], by_q.splits["a", "b"]) == ("train", "test")
    tables(tmp_path, edges="src,dst,p\na,b,train\nb,c,holdout\n")
    assert "line 3: the split 'holdout'" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [("edge_label", 1, 0), ("label", 1, -1), ("it's {real} $x", "True", "False"), ("s", 1.0, -1.0)],
)
def test_marks_on_edges_are_asked_about(name, yes, no, tmp_path):
    tables(tmp_path / "my {data}", edges=f",src,dst,{name}\n0,a,b,{yes}\n1,b,c,{no}\n")
    linked, every = followed(refusal(tmp_path / "my {data}"))
    assert (linked.pairs, len(every.pairs)) == ({("a", "b")}, 2)


def test_an_unused_column_may_have_any_name(tmp_path):
    nodes = pl.DataFrame({"id": ["a", "b"], "text": "x", "*": [0.5, 1], "^a.*$": ["p", "q"]})
    write(tmp_path, {"nodes.parquet": nodes, "edges.jsonl": [{"u": "a", "v": "b", "*": {"k": 1}}]})
    assert ingest(tmp_path).pairs == {("a", "b")}


@pytest.mark.parametrize(
    ("nodes", "label"),
    [
        ("id,text,x,y\na,p,1,2\nb,q,3,4\n", None),
        ("id,text,y\na,p,0.25\nb,q,4\n", None),
        ("id,text,y\na,p,2\nb,q,4\n", "2"),
    ],
)
def test_a_coordinate_is_no_class(nodes, label, tmp_path):
    assert ingest(tables(tmp_path, nodes)).of("label")["a"] == label


@pytest.mark.parametrize("settings", [{}, {"text_columns": ("Label",)}])
def test_gephis_label_is_text_and_no_class(settings, tmp_path):
    tables(tmp_path, "Id,Label\na,Kite\nb,Drum\n", "Source,Target,Id\na,b,0\nb,a,1\n")
    graph = ingest(tmp_path, **settings)
    assert graph.nodes.select("text", "label").rows() == [("Kite", None), ("Drum", None)]


@pytest.mark.parametrize("name", ["Body (HTML)", "body_html", "description"])
def test_an_html_column_loses_its_markup(name, tmp_path):
    shop = f"Handle,Title,{name}\na,List<int>,<p>Flies &amp; dives.</p>\na,,\nb,Drum,<p>Loud</p>\n"
    graph = ingest(write(tmp_path, {"export.csv": shop, "edges.csv": EDGES}))
    assert graph.of("text") == {"a": "List<int>. Flies & dives.", "b": "Drum. Loud"}


@pytest.mark.parametrize(
    "files",
    [
        {
            "p.csv": "key:ID(Toy),name:string\n1,Kite\n2,Drum\n",
            "r.csv": ":START_ID(Toy),:END_ID(Toy),:TYPE\n1,2,WITH\n",
        },
        {
            "toy.item": "item_id:token\ttitle:token_seq\n1\tKite\n2\tDrum\n",
            "toy.inter": "user_id:token\titem_id:token\ttimestamp:float\n1\t1\t5\n1\t2\t6\n",
        },
        {
            "movies.csv": "movieId,title\n1,Kite\n2,Drum\n",
            "links.csv": "movieId,imdbId\n1,2\n2,1\n",
            "ratings.csv": "userId,movieId\n1,1\n1,2\n",
        },
    ],
    ids=["Neo4j", "RecBole", "MovieLens"],
)
def test_other_tools_tables_need_no_setting(files, tmp_path):
    graph = ingest(write(tmp_path, files))
    assert (graph.of("text"), graph.pairs) == ({"1": "Kite", "2": "Drum"}, {("1", "2")})


@pytest.mark.parametrize("listed", ['"[""b"", ""c""]"', "\"['b', 'c']\"", "[b c]"])
def test_a_node_table_may_list_neighbors(listed, tmp_path):
    write(tmp_path, {"toys.csv": f"id,text,near,label\na,x,{listed},0\nb,y,[],1\nc,z,,1\n"})
    (graph,) = followed(refusal(tmp_path))
    assert graph.pairs == {("a", "b"), ("a", "c")}
    assert graph.files == ingest(tmp_path, src_column="id", dst_column="near").files


def test_a_list_of_neighbors_may_be_empty(tmp_path):
    edges = [{"src": "a", "dst": ["b"]}, {"src": "c", "dst": []}]
    assert ingest(write(tmp_path, {"nodes.csv": NODES, "edges.jsonl": edges})).pairs == {("a", "b")}


@pytest.mark.parametrize("name", ["edges.csv", "seen.csv"])
def test_advice_does_not_turn_users_into_items(name, tmp_path):
    write(tmp_path, {"films.csv": NUMBERED, name: "member,film,stars\n1,2,1\n1,3,1\n2,3,1\n"})
    (graph,) = followed(refusal(tmp_path))
    assert graph.pairs == {("2", "3")}


def test_a_command_names_what_the_values_suggest_and_repeats_other_settings(tmp_path):
    files = {"a.csv": "code,blurb,kind\np,Red kite,x\nq,Tin drum,x\n", "b.csv": "l,r\np,q\n"}
    (graph,) = followed(refusal(write(tmp_path, files), label_column="kind"))
    assert graph.nodes.select("id", "text", "label").row(0) == ("p", "Red kite", "x")
    assert graph.pairs == {("p", "q")}


@pytest.mark.parametrize(("count", "end"), [(30, "'c29', 'words'."), (120, "'c98' and 22 more.")])
def test_a_refusal_lists_the_columns_or_counts_the_rest(count, end, tmp_path):
    rows = [["id", *(f"c{n}" for n in range(count)), "words"]]
    rows += [[id, *["0"] * count, "Red kite"] for id in "ab"]
    message = refusal(tables(tmp_path, "\n".join(map(",".join, rows))))
    assert end in message
    assert followed(message)[0].of("text")["a"] == "Red kite"


def test_another_ogb_set_is_named_as_such(tmp_path):
    files = {f"collab/raw/{name}.csv.gz": "2\n" for name in ("num-node-list", "num-edge-list")}
    assert "this OGB set is not supported" in refusal(write(tmp_path, files))
