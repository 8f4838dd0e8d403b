"""The same two tables, saved the ways people save them, give the same bytes."""

import bz2
import csv
import gzip
import io
import lzma

import polars as pl
import pyarrow as pa
import pytest

from tests.sources.support import as_bytes, ingest, refusal, write, write_zip

NODES = [
    ["id", "text", "label"],
    ["007", "Bond, James; a spy", "film"],
    ["7", 'a < b and List<int> &amp; "so" on', "code"],
    ["NA", "two\nlines", "null"],
    ["1e5", "Café", ""],
    ["null", "", "film"],
]
EDGES = [["src", "dst"], ["007", "7"], ["NA", "1e5"], ["null", "007"], ["7", "NA"]]


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def parquet(rows):
    file = io.BytesIO()
    pl.DataFrame(records(rows)).write_parquet(file)
    return file.getvalue()


WAYS = {
    "semicolons": lambda rows: saved(rows, delimiter=";"),
    "tabs": lambda rows: saved(rows, delimiter="\t"),
    "bars": lambda rows: saved(rows, delimiter="|"),
    "byte-order mark": lambda rows: "\ufeff" + saved(rows),
    "CRLF": lambda rows: saved(rows).replace("\n", "\r\n"),
    "CR CR LF": lambda rows: saved(rows, lineterminator="\r\r\n"),
    "CR": lambda rows: saved(rows).replace("\n", "\r"),
    "CR, but LF within cells": lambda rows: saved(rows, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no last line end": lambda rows: saved(rows).rstrip("\n"),
    "all quoted": lambda rows: saved(rows, quoting=csv.QUOTE_ALL),
    "header case": lambda rows: saved([[f" {name.upper()} " for name in rows[0]], *rows[1:]]),
    "blank rows": lambda rows: saved([[], rows[0], [], rows[1], ["", ""], [" "], *rows[2:], []]),
    "title row": lambda rows: saved([["Source data, by id"], ["Exported", "2024"], [], *rows]),
    "Excel's separator line": lambda rows: "sep=;\n" + saved(rows, delimiter=";"),
    "empty last columns": lambda rows: saved([[*row, "", ""] for row in rows]),
    "pandas' index": lambda rows: saved([[n - 1 if n else "", *r] for n, r in enumerate(rows)]),
    "columns reversed": lambda rows: saved([row[::-1] for row in rows]),
    "rows reversed": lambda rows: saved([rows[0], *rows[:0:-1]]),
    "repeated header": lambda rows: saved([*rows[:3], rows[0], *rows[3:]]),
    "padded cells": lambda rows: saved([[f" {cell} " for cell in row] for row in rows]),
    "gzip": lambda rows: gzip.compress(saved(rows).encode()),
    "gzip twice": lambda rows: gzip.compress(gzip.compress(saved(rows).encode())),
    "bzip2": lambda rows: bz2.compress(saved(rows).encode()),
    "xz": lambda rows: lzma.compress(saved(rows).encode()),
    "zstd": lambda rows: pa.compress(saved(rows).encode(), "zstd", asbytes=True),
    "JSON lines": records,
    "JSON lines from Windows": lambda r: (
        b"\xef\xbb\xbf" + as_bytes(records(r)).replace(b"\n", b"\r\n\r\n")
    ),
    "JSON lines with comments": lambda r: (
        b"# id, text\n\n// by hand\n" + as_bytes(records(r)).replace(b"\n", b"\n  # more\n", 1)
    ),
    "parquet": parquet,
    "gzipped parquet": lambda rows: gzip.compress(parquet(rows)),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    files = {"nodes.csv": saved(NODES), "edges.csv": saved(EDGES)}
    return ingest(write(tmp_path_factory.mktemp("clean"), files))


def test_ids_and_text_stay_as_typed(clean):
    assert clean.of("text") == {id: text for id, text, _ in NODES[1:]}
    assert clean.of("label") == {id: label or None for id, _, label in NODES[1:]}
    assert clean.pairs == {tuple(sorted(edge)) for edge in EDGES[1:]}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_gives_the_same_graph(way, clean, tmp_path):
    graph = ingest(write(tmp_path, {"nodes.csv": WAYS[way](NODES), "edges.csv": WAYS[way](EDGES)}))
    assert graph.files == clean.files
    assert graph.counts == clean.counts


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_a_setting(encoding, clean, tmp_path):
    files = {"nodes.csv": saved(NODES).encode(encoding), "edges.csv": saved(EDGES).encode(encoding)}
    assert ingest(write(tmp_path, files), encoding=encoding).files == clean.files


def test_a_zip_of_tables(clean, tmp_path):
    files = {
        "g/nodes.csv": saved(NODES),
        "g/edges.csv": saved(EDGES),
        "__MACOSX/g/._nodes.csv": "x",
    }
    assert ingest(write_zip(tmp_path / "graph.zip", files)).files == clean.files


@pytest.mark.parametrize(
    "edges",
    [
        "# A graph\n# Nodes: 5 Edges: 4\n# FromNodeId\tToNodeId\n"
        + saved(EDGES[1:], delimiter="\t"),
        saved(EDGES[1:]),
        saved(sorted(EDGES)),
        saved(EDGES[1:], delimiter=" "),
        "% made by hand\n% last year\n"
        + saved([[*edge, 0.5] for edge in EDGES[1:]], delimiter=" "),
        saved([["source", "from", "to"], *(["7", *edge] for edge in EDGES[1:])]),
        saved([["citing_paper_id", "cited_paper_id"], *EDGES[1:]]),
        [{"src": "7", "dst": ["007", "NA"]}, *records([EDGES[0], *EDGES[2:4]])],
        saved([["Source", "Target", "Id", "Weight"], *([*edge, 0, 1.0] for edge in EDGES[1:])]),
    ],
    ids=[
        "SNAP",
        "no header",
        "sorted with its header",
        "networkx",
        "weights",
        "origin",
        "citations",
        "neighbors",
        "Gephi",
    ],
)
def test_edge_lists_of_other_tools(edges, clean, tmp_path):
    write(tmp_path, {"nodes.csv": saved(NODES), "edges.txt": edges})
    graph = ingest(tmp_path, weight_column="")
    assert (graph.files, graph.counts) == (clean.files, clean.counts)


@pytest.mark.parametrize("first", ["", "gone,#a\n"])
def test_an_edge_list_may_start_with_a_hashtag_or_an_unknown_id(first, tmp_path):
    files = {"nodes.csv": "id,text\n#a,x\n#b,y\nc,z\n", "edges.csv": first + "#a,#b\nc,#a\n"}
    assert ingest(write(tmp_path, files)).pairs == {("#a", "#b"), ("#a", "c")}


def test_ids_in_an_edge_list_may_hold_double_colons(tmp_path):
    files = {"nodes.csv": "id,text\na,x\nGene::5,y\n5,z\n", "edges.csv": "a,Gene::5\n"}
    assert ingest(write(tmp_path, files)).pairs == {("Gene::5", "a")}


@pytest.mark.parametrize("separator", ["::", "\t"])
@pytest.mark.parametrize("chosen", [{}, {"nodes": "films.dat", "edges": "seen.dat"}])
def test_tables_without_a_header_are_read_once_the_advice_is_followed(separator, chosen, tmp_path):
    films = [["1", "Kite, The (2001)", "A|B|C|D"], ["2", '"Drum" Night', "B"], ["3", "Cup", "A"]]
    seen = [["7", "1", "10"], ["7", "3", "20"], ["8", "2", "5"], ["8", "3", "6"]]

    def save(**tables):
        texts = {f"{name}.dat": "\n".join(map(separator.join, t)) for name, t in tables.items()}
        return write(tmp_path, texts)

    assert (
        "line 1 of films.dat is a row, a header is needed: add a first line that names its "
        f"3 columns, divided by {separator!r}"
    ) in refusal(save(films=films, seen=seen), **chosen)
    save(films=[["id", "title", "genres"], *films], seen=[["user", "item", "time"], *seen])
    graph = ingest(tmp_path, quoted=None if separator == "::" else False, **chosen)
    assert graph.of("text") == {id: title for id, title, _ in films}
    assert graph.pairs == {("1", "3"), ("2", "3")}


def test_a_header_may_look_like_a_comment_above_json(tmp_path):
    files = {"nodes.csv": "#id,text\n{A},x\n{B},y\n", "edges.csv": "src,dst\n{A},{B}\n"}
    assert ingest(write(tmp_path, files)).pairs == {("{A}", "{B}")}


def test_numbers_read_as_a_csv_shows_them(tmp_path):
    text = {"nodes.csv": "id,text,label\n10,a,1\n2,b,\n", "edges.csv": "src,dst\n10,2\n"}
    typed = {
        "nodes.parquet": pl.DataFrame({"id": [10, 2], "text": ["a", "b"], "label": [1.0, None]}),
        "edges.jsonl": [{"src": 10, "dst": 2.0}],
    }
    graph = ingest(write(tmp_path / "typed", typed))
    assert graph.files == ingest(write(tmp_path / "text", text)).files
    assert graph.nodes["id"].to_list() == ["2", "10"]


def test_rows_keep_their_place_across_blocks(tmp_path):
    rows = [[n, f'"{n}"\n' + "x" * 2000 if n > 2500 else "y" * 2000] for n in range(5000)]
    files = {"nodes.csv": saved([["id", "text"], *rows]), "edges.csv": "src,dst\n0,4999\n"}
    assert ingest(write(tmp_path, files)).of("text") == {str(n): text for n, text in rows}
