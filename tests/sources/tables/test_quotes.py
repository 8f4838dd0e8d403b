import pytest

from tests.sources.support import ingest, refusal, write
from tests.sources.tables.test_as_saved import saved

EDGES = "src,dst\na,b\n"


def test_quotes_can_be_plain_text(tmp_path):
    write(tmp_path, {"nodes.tsv": 'id\ttext\na\t"Hi" he said\nb\t"open\n', "edges.csv": EDGES})
    assert "source.quoted=false" in refusal(tmp_path)
    assert ingest(tmp_path, quoted=False).of("text") == {"a": '"Hi" he said', "b": '"open'}


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|", ", "])
@pytest.mark.parametrize(
    "rows",
    [
        [["b", '"Best kite', "x"], ["c", "Yo-yo", ""], ["d", 'Ruler of 12"', "y"]],
        [["b", '"', "x"], ["c", "", "x"], ["d", '"', "y"]],
        [["b", '"Best kite', "x"], [], ["d", "Ruler", '12"']],
    ],
    ids=["inches", "ditto marks", "another column"],
)
def test_stray_quotes_do_not_swallow_rows(rows, separator, tmp_path):
    nodes = "\n".join(map(separator.join, [["id", "text", "label"], ["a", "Top", "x"], *rows]))
    write(tmp_path, {"nodes.txt": nodes, "edges.csv": EDGES})
    assert "nodes.txt, line 3: quotes join this line and those down to line 5" in refusal(tmp_path)
    texts = {"a": "Top"} | {row[0]: row[1] for row in rows if row}
    assert ingest(tmp_path, quoted=False).of("text") == texts


def test_stray_quotes_are_noticed_beside_proper_ones_and_among_edges(tmp_path):
    nodes = 'id,title,text\na,x,"two\nlines"\nb,"Kite, red","Best\nc,Ruler,12"\n'
    write(tmp_path, {"nodes.csv": nodes, "edges.csv": 'src,dst,note\na,b,"\nb,c,"\n'})
    assert "nodes.csv, line 4: quotes join" in refusal(tmp_path)
    write(tmp_path, {"nodes.csv": "id,text\na,x\nb,y\nc,z\n"})
    assert "edges.csv, line 2: quotes join" in refusal(tmp_path)


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize(
    "texts",
    [
        ["Dear Pip\nWell, it flies", "y"],
        ["Red\n\nLight; strong", "y"],
        ["def fly():\n\treturn 1", "y"],
        ["Last line\n", "y"],
        ["Sold\n1,000", "Weight\n5\tkg", "Wink\nat;me", "two\nlines"],
    ],
)
def test_cells_of_several_lines_need_no_setting(texts, separator, tmp_path):
    rows = list(zip("abcd", texts, strict=False))
    nodes = saved([["id", "text"], *rows], delimiter=separator)
    graph = ingest(write(tmp_path, {"nodes.txt": nodes, "edges.csv": EDGES}))
    assert graph.of("text") == {id: text.strip() for id, text in rows}


def test_a_cell_that_looks_like_rows_is_a_setting(tmp_path):
    write(tmp_path, {"nodes.csv": 'id,text\na,"Sold\n1,000"\nb,y\n', "edges.csv": EDGES})
    assert "source.quoted=true" in refusal(tmp_path)
    assert ingest(tmp_path, quoted=True).of("text") == {"a": "Sold\n1,000", "b": "y"}
