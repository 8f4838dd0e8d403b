import gzip

import polars as pl
import pytest

from tests.sources.support import ingest, refusal, write

GOOD = {"nodes.csv": "id,text\na,x\nb,y\n", "edges.csv": "src,dst\na,b\n"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("nodes.csv", "id,text\na,x\nb,y, and z\n", ", line 3: the header has 2 columns"),
        ("nodes.csv", 'Title\nid,text\na,"x\ny"\nb\n', ", line 5: the header has 2 columns"),
        ("nodes.csv", 'id,text\na,"x\nb,y\n', ", line 2: a quoted cell is broken"),
        ("nodes.csv", "id,text\na,x\n,y\n", ", line 3: the row has no id"),
        ("nodes.csv", b"id,text\na,x\nb,caf\xe9\n", ", line 3: not UTF-8 text"),
        ("nodes.csv", "id,text\na,x\n".encode("utf-16"), ", line 1: not UTF-8 text"),
        ("nodes.csv", "a,x\nb,x\nc,x\nd,x\nid,text\nz,x\n", ", line 5: the header stands below"),
        ("nodes.csv", "id,text\n", ": there are no rows"),
        ("nodes.csv", "", ": no id column"),
        ("nodes.csv", "id,text\na,\nb, \n", ": no text and no image in any of the 2 records"),
        ("nodes.csv", '{"id": "a", "text": "x"}\n\n{"id": "b", "te', ", line 3: malformed"),
        ("nodes.csv", [{"id": "a", "text": {"en": "x"}}], ", line 1: unexpected record"),
        ("nodes.csv", '[{"id": "a", "text": "x"}]', ": one JSON array"),
        ("nodes.csv", '// nodes\n[\n  {"id": "a", "text": "x"}\n]', ": one JSON array"),
        ("nodes.csv", '# nodes\n{"id": "a", "text": "x"}\n{"text": "y"}', ", line 3: the row has"),
        ("nodes.csv", b"PK\x03\x04rest of a workbook", ": a workbook"),
        ("nodes.csv", b"ARROW1\0\0", ": a Feather file"),
        (
            "nodes.csv",
            "id,text\n9.78E+12,x\n9.78E+12,y\n",
            ": different rows have the id '9.78E+12'",
        ),
        ("nodes.csv", "author_id,text\na,x\na,y\nb,z\n", ": no id column"),
        ("edges.csv", "0,a,b\n1,b,a\n", ": no src column"),
        ("edges.csv", "src,weight\na,1\n", ": no dst column"),
        ("nodes.csv", b"PAR1 and no more", ": the file is cut off or damaged"),
        (
            "nodes.csv",
            pl.DataFrame({"id": ["a", None], "text": ["x", "y"]}),
            ", row 2: the row has no id",
        ),
        ("nodes.csv", pl.DataFrame({"id": ["a"], "text": [[1.5]]}), ": column 'text' holds List"),
        ("edges.csv", gzip.compress(b"src,dst\na,b\n")[:-6], ": the file is cut off or damaged"),
        ("edges.csv", "src,dst\na,b\nb,\n", ", line 3: the edge from 'b' to '' lacks an end"),
        ("edges.csv", "left,right\na,b\n", ": no src column"),
        ("edges.csv", "src,dst\n", ": the graph has no edges: there are no links"),
        ("edges.csv", "src,dst\na,a\n", ": the graph has no edges: every link joins a node to"),
        (
            "edges.csv",
            "src,dst\n0,1\n",
            ": the graph has no edges: 1 links name an id that matches no node, such as "
            "'0', where the nodes' ids look like 'a'",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_the_message_names_file_place_and_cause(name, content, expected, tmp_path):
    assert refusal(write(tmp_path, GOOD | {name: content})).startswith(
        f"{tmp_path}/{name}{expected}"
    )


@pytest.mark.parametrize("above", ["My nodes", "/* by\nhand */"])
def test_other_text_above_json_lines_is_named(above, tmp_path):
    files = {"nodes.jsonl": above + '\n{"id": "a", "text": "x"}\n', "edges.csv": GOOD["edges.csv"]}
    assert "nodes.jsonl, line 1: malformed" in refusal(write(tmp_path, files))


@pytest.mark.parametrize(("node", "link"), [("007", "7"), ("1234", "1,234"), ("100000", "1E+05")])
def test_an_id_that_a_spreadsheet_rewrote_is_not_dropped_quietly(node, link, tmp_path):
    files = {
        "nodes.csv": f"id,text\na,x\nb,y\n{node},z\n",
        "edges.csv": f"src;dst\na;b\na;{link}\n",
    }
    assert f"no node has the id '{link}', but one has '{node}'" in refusal(write(tmp_path, files))


def test_an_absent_id_that_looks_like_a_linked_one_is_only_counted(tmp_path):
    files = {"nodes.csv": "id,text\na,x\n007,z\n", "edges.csv": "src,dst\na,007\na,7\n"}
    assert ingest(write(tmp_path, files)).counts["dropped_links_to_unknown_ids"] == 1


def test_a_stored_graph_is_not_taken_for_tables(tmp_path):
    files = {"nodes.csv": "id,text\n1,x\n2,y\n3,z\n", "edges.csv": "src,dst\n2,3\n"}
    stored = ingest(write(tmp_path / "tables", files)).files
    assert "row numbers" in refusal(write(tmp_path / "stored", stored))
