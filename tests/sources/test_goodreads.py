from collections import defaultdict

from tests.sources.support import ingest, write
from touchup_pipeline.graph.settings import SplitSettings


def book(number, work, similar=(), **fields):
    return {
        "book_id": str(number),
        "work_id": str(work),
        "title": f"Book {number}",
        "description": "",
        "image_url": "https://images.example/assets/nophoto/book/111x148.png",
        "similar_books": list(map(str, similar)),
        "popular_shelves": [{"count": "3", "name": "to-read"}],
    } | fields


BOOKS = [
    book(
        101,
        9,
        [102, 777],
        description="<i>Boats</i>\nsail.",
        image_url="https://images.example/101",
    ),
    book(102, ""),
]


def test_descriptions_covers_and_similar_books(tmp_path):
    others = {
        "goodreads_book_works.json.gz": [{"work_id": "9", "best_book_id": "101"}],
        "goodreads_interactions.csv": "user_id,book_id,is_read\n0,101,1\n",
    }
    graph = ingest(write(tmp_path, {"goodreads_books.json.gz": BOOKS, **others}))
    assert graph.nodes.select("id", "text", "image").rows() == [
        ("101", "Book 101. Boats sail.", "https://images.example/101"),
        ("102", "Book 102", None),
    ]
    assert graph.pairs == {("101", "102")}
    assert graph.counts["dropped_links_to_unknown_ids"] == 1


def test_editions_of_one_work_never_straddle_a_split(tmp_path):
    books = [book(n, n % 30, similar=range(n)) for n in range(90)]
    graph = ingest(write(tmp_path, {"books.json": books}), SplitSettings(0.3, 0.3, 0.3))
    edge_splits, node_splits = defaultdict(set), defaultdict(set)
    for pair, split in graph.splits.items():
        edge_splits[frozenset(int(id) % 30 for id in pair)].add(split)
    for id, *splits in graph.nodes.select("id", "split", "cold").iter_rows():
        node_splits[int(id) % 30].add(tuple(splits))
    assert all(len(found) == 1 for found in [*edge_splits.values(), *node_splits.values()])
    assert set(graph.splits.values()) == {"train", "valid", "test", "cold"}
