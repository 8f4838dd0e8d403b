import pytest

from tests.sources.support import ingest, refusal, write

DUMP = """# Full information about some products
Total items: 3

Id:   0
ASIN: 0000000017
  discontinued product

Id:   1
ASIN: 000000002X
  title: Kites: A Primer &amp;
more
  group: Book
  salesrank: -1
  similar: 3  0000000017  B000000099  B000000003
  categories: 1
   |Books[1]|[2]|Crafts [and] Hobbies[3]
  reviews: total: 3  downloaded: 1  avg rating: 4.5
    2003-7-4  cutomer: A1EXAMPLE  rating: 5  votes:   2  helpful:   1

Id:   2
ASIN: B000000003
  title: Wind
  group: Music
  salesrank: 0
  similar: 0
  categories: 0
  reviews: total: 0  downloaded: 0  avg rating: 0
"""


def test_titles_groups_and_similar_items(tmp_path):
    graph = ingest(write(tmp_path, {"amazon-meta.txt.gz": DUMP.replace("\n", "\r\n")}))
    assert graph.nodes.select("id", "text", "label").rows() == [
        ("0000000017", "", None),
        ("000000002X", "Kites: A Primer & more", "Book"),
        ("B000000003", "Wind", "Music"),
    ]
    assert graph.pairs == {("0000000017", "000000002X"), ("000000002X", "B000000003")}
    assert graph.counts["dropped_links_to_unknown_ids"] == 1


@pytest.mark.parametrize(
    ("dump", "expected"),
    [
        (DUMP[: DUMP.index("  group: Music")], ", line 22: the file is cut off"),
        (DUMP[: DUMP.index("Id:   2")], ": 2 records where its first lines announce 3"),
        (DUMP.replace("ASIN: B000000003\n", ""), ", line 21: '  title: Wind' is out of place"),
        (DUMP.replace("similar: 3", "similar: 4"), ", line 14: '4' similar products, but 3 named"),
        (DUMP.replace("  salesrank: 0", "what"), ", line 24: not a line of amazon-meta.txt"),
    ],
    ids=["cut in a record", "cut between records", "no ASIN", "count", "junk"],
)
def test_a_bad_file_is_named(dump, expected, tmp_path):
    assert refusal(write(tmp_path, {"meta.txt": dump})).startswith(f"{tmp_path}/meta.txt{expected}")
