import gzip
import re

import pytest

from tests.sources.support import ingest, refusal, write


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "classes"),
    [
        ("wikispeedia", 4598, 106534, 15),
        ("citeseer", 3186, 4225, 6),
        ("arxiv_2023", 33868, 303379, 39),
        ("noto_emoji", 1332, 11689, 8),
    ],
)
def test_tables(name, nodes, edges, classes, real_data):
    graph = ingest(real_data / name)
    assert (len(graph.nodes), len(graph.edges)) == (nodes, edges)
    assert graph.nodes["label"].drop_nulls().n_unique() == classes
    assert graph.nodes["split"].null_count() == (9057 if name == "arxiv_2023" else 0)


def test_magazines(real_data):
    graph = ingest(real_data / "amazon2018_magazines")
    assert (len(graph.nodes), len(graph.edges)) == (2320, 5458)
    assert graph.counts["dropped_repeated_ids"] == 3385 - 2320
    for text in [*graph.nodes["text"], *graph.nodes["label"].drop_nulls()]:
        assert not re.search(r"[<>]|&#?\w+;|a-size-medium|href=", text)
    assert graph.of("text")["B00005N7NQ"].startswith("Reason Magazine. REASON is edited")
    assert graph.of("label")["B00005N7NQ"] == "Professional & Educational Journals"


def test_snap_sample(real_data):
    counts = ingest(real_data / "amazon_snap_sample").counts
    assert (counts["nodes"], counts["edges"], counts["nodes_without_text"]) == (462, 2, 4)


def test_instant_video_has_no_text(real_data):
    message = refusal(real_data / "amazon2014_instant_video")
    assert "Video.json.gz: no text and no image in any of the 30,648 records" in message


def test_arxiv_is_refused_until_it_is_completed(real_data, tmp_path):
    assert "lacks raw/edge.csv.gz" in refusal(real_data / "ogbn_arxiv_partial")
    source = real_data / "ogbn_arxiv_partial"
    files = {
        str(p.relative_to(source)): gzip.decompress(p.read_bytes()) for p in source.rglob("*.gz")
    }
    files["raw/edge.csv.gz"] = "0,169342\n" * 1_166_243
    files["titleabs.tsv"] = "3012505757\tlast\tpaper\n"
    graph = ingest(write(tmp_path, files))
    assert dict(graph.nodes["split"].value_counts().iter_rows()) == {
        "train": 90941,
        "valid": 29799,
        "test": 48603,
    }
    assert graph.nodes["label"].n_unique() == 40
    assert graph.nodes.select("id", "text").row(-1) == ("3012505757", "last. paper")
