import io
import random
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.support import examples, ingest, write
from touchup_pipeline.graph.stored import StoredGraph

IDS = st.sampled_from(["0", "00", "7", "007", "10", "-1", "a", "B", "é"])
NODES = st.lists(
    st.tuples(IDS, st.text("xy", max_size=2), st.sampled_from(["", "p", "q"])), min_size=2
)
LINKS = st.lists(st.tuples(IDS | st.just("gone"), IDS), min_size=1)


def build(nodes, links):
    tables = {
        "nodes.parquet": pl.DataFrame(nodes, ["id", "text", "label"], orient="row"),
        "edges.parquet": pl.DataFrame(links, ["src", "dst"], orient="row"),
    }
    with tempfile.TemporaryDirectory() as folder:
        return ingest(write(Path(folder), tables))


@examples(40)
@given(NODES, LINKS, st.randoms(use_true_random=False))
def test_the_graph_is_right_and_does_not_depend_on_order(nodes, links, draw):
    nodes = [*nodes, ("0", "x", ""), ("7", "", "")]
    ids = {id for id, _, _ in nodes}
    links = [*links, ("0", "7")]
    known = [link for link in links if set(link) <= ids]
    pairs = [tuple(sorted(link)) for link in known if link[0] != link[1]]
    graph = build(nodes, links)

    assert graph.pairs == set(pairs)
    ends = graph.edges.select("src", "dst").rows()
    assert ends == sorted({(min(edge), max(edge)) for edge in ends})
    for id, text in graph.of("text").items():
        texts = Counter(other for same, other, _ in nodes if same == id and other)
        assert (texts[text], len(text)) == max(
            ((count, len(other)) for other, count in texts.items()), default=(0, 0)
        )
    splits = Counter(graph.splits.values())
    assert graph.counts == {
        "nodes": len(ids),
        "edges": len(set(pairs)),
        **{f"{name}_edges": splits[name] for name in ("train", "valid", "test", "cold")},
        "cold_nodes": graph.nodes["cold"].count(),
        "nodes_without_text": list(graph.nodes["text"]).count(""),
        "dropped_repeated_ids": len(nodes) - len(ids),
        "dropped_links_to_unknown_ids": len(links) - len(known),
        "dropped_self_loops": len(known) - len(pairs),
        "dropped_repeated_edges": len(pairs) - len(set(pairs)),
    }
    draw.shuffle(nodes)
    assert build(nodes, [link[::-1] for link in reversed(links)]).files == graph.files


def random_graph(size):
    draw = random.Random(0)
    links = [(str(n), str(draw.randrange(n))) for n in range(1, size) for _ in range(3)]
    return [(str(n), f"node {n}", "") for n in range(size)], links


def test_splits_hold_when_the_graph_grows():
    nodes, links = random_graph(400)
    small, large = build(*random_graph(200)), build([("-5", "first", ""), *nodes], links)
    assert len(set(small.splits.values())) == 4
    assert small.splits.items() <= large.splits.items()
    for column in ("split", "cold"):
        assert small.of(column).items() <= large.of(column).items()


def test_a_large_graph_has_the_same_bytes_from_any_format(tmp_path):
    nodes, links = random_graph(70_000)
    rows = "".join(f"{id},{text}\n" for id, text, _ in reversed(nodes))
    files = {
        "nodes.csv": f"id,text\n{rows}",
        "edges.csv": "\n".join(map(",".join, [("u", "v"), *links])),
    }
    assert ingest(write(tmp_path, files)).files == build(nodes, links).files


def test_the_files_are_what_later_stages_read(tmp_path):
    graph = build(*random_graph(200))
    stored = StoredGraph(write(tmp_path, graph.files))
    assert stored.column("id") == [str(number) for number in range(200)]
    assert stored.edges("valid").shape == (2, graph.counts["valid_edges"])
    assert graph.nodes.schema == dict.fromkeys(
        ["id", "text", "image", "label", "split", "cold"], pl.String
    )
    assert graph.edges["split"].dtype == pl.String
    for content in graph.files.values():
        assert pq.read_schema(io.BytesIO(content)).metadata[b"touchup.graph_format"] == b"1"


def test_nodes_with_equal_text_are_held_out_together():
    nodes, links = random_graph(900)
    spellings = ["kite {}", "KITE {}", "kite\t {}"]
    nodes = [(id, spellings[n % 3].format(n // 3), "") for n, (id, _, _) in enumerate(nodes)]
    stored = build(nodes, links).nodes
    assert 20 < stored["cold"].count() < 80
    groups = stored.group_by(pl.col("id").cast(int) // 3).agg(pl.col("cold", "split").n_unique())
    assert groups.select("cold", "split").unique().rows() == [(1, 1)]
