"""Whatever happens to a source's bytes, the outcome is a sound graph or one message."""

import gzip
import lzma
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources import test_amazon, test_goodreads, test_ogb, test_snap
from tests.sources.support import as_bytes, examples, ingest, write, write_zip
from tests.sources.tables.test_as_saved import EDGES, NODES, parquet, records, saved
from touchup_pipeline.errors import SourceError

SOURCES = {
    "csv": {"nodes.csv": saved(NODES), "edges.csv": saved(EDGES)},
    "typed": {"nodes.jsonl": records(NODES), "edges.parquet": parquet(EDGES)},
    "compressed": {
        "nodes.csv": pa.compress(saved(NODES).encode(), "zstd", asbytes=True),
        "edges.csv": lzma.compress(saved(EDGES).encode()),
    },
    "2014": {"meta.json": "\n".join(map(repr, test_amazon.PRODUCTS))},
    "2018": {"meta.json": test_amazon.PRODUCTS},
    "2023": {"meta_Toys.jsonl": test_amazon.ITEMS, "Toys.jsonl": test_amazon.REVIEWS},
    "goodreads": {"books.json": test_goodreads.BOOKS},
    "snap": {"meta.txt": test_snap.DUMP},
    "arxiv": test_ogb.ARXIV | {"titleabs.tsv": gzip.compress(test_ogb.tar(test_ogb.TITLEABS))},
}
JUNK = st.sampled_from([b"", *(bytes([c]) for c in b"\"'\\,;\t\r\n\0\xff{}[]-9 "), b"null"])
DAMAGE = st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 2, 8, 40, 10**6]), JUNK)


def damaged(content, damage):
    share, length, junk = damage
    start = int(share * len(content))
    return content[:start] + junk + content[start + length :]


def graph_or_none(path):
    try:
        graph = ingest(path)
    except SourceError as error:
        assert str(path) in str(error)
        assert "\n" not in str(error)
        return None
    assert graph.nodes["text"].null_count() == 0
    assert (graph.nodes["id"].fill_null("") != "").all()
    assert all(src < dst < len(graph.nodes) for src, dst, *_ in graph.edges.iter_rows())
    return graph


@pytest.mark.parametrize("source", SOURCES)
def test_a_damaged_file(source, tmp_path):
    files = {name: as_bytes(content) for name, content in SOURCES[source].items()}
    whole = ingest(write(tmp_path, files))
    outcomes = set()

    @examples(60)
    @given(st.sampled_from(list(files)), DAMAGE)
    def check(name, damage):
        changed = files | {name: damaged(files[name], damage)}
        graph = graph_or_none(write(tmp_path, changed))
        if changed == files:
            assert graph.files == whole.files
        else:
            outcomes.add("read" if graph else "refused")

    check()
    assert outcomes == {"read", "refused"}


def test_a_damaged_zip_is_refused_or_gives_the_same_graph(tmp_path):
    path = write_zip(tmp_path / "graph.zip", SOURCES["csv"])
    content, whole = path.read_bytes(), ingest(path)
    refused = 0
    for place in range(0, len(content), 3):
        path.write_bytes(content[:place] + b"\xff" + content[place + 1 :])
        if graph := graph_or_none(path):
            assert graph.files == whole.files
        else:
            refused += 1
    assert 0 < refused < len(content) // 3


@examples(100)
@given(
    st.lists(st.text("ab\"',;|\t#\\ \n", max_size=8), min_size=2, max_size=5),
    st.sampled_from(",;|\t"),
)
def test_whatever_a_csv_writer_wrote_is_read_back(texts, separator):
    rows = {f"n{number}": text for number, text in enumerate([*texts, "some text"])}
    nodes = saved([["id", "text"], *rows.items()], delimiter=separator)
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), {"nodes.csv": nodes, "edges.csv": "src,dst\nn0,n1\n"})
        texts = ingest(folder, quoted=True).of("text")
    assert texts == {id: text.strip() for id, text in rows.items()}
