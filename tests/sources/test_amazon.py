import gzip
import json

import pytest

from tests.sources.support import as_bytes, ingest, refusal, write


def product(asin, **fields):
    """A 2018 record, with the fields whose types vary from line to line."""
    rank = "1,234 in Toys (" if asin < "B" else ["12 in Toys"]
    base = {"category": [], "description": [], "title": f"Item {asin}", "also_buy": [], "brand": ""}
    return base | {"feature": [], "rank": rank, "also_view": [], "asin": asin} | fields


PRODUCTS = [
    product(
        "000000001X",
        title="Kite &amp; Line",
        brand="Pip",
        description=["A <b>red</b> kite.", "", "<span class=", "Flies<br>high"],
        feature=["Nylon"],
        category=["Toys &amp; Games", "Kites &amp; Wind", "Deltas"],
        also_buy=["B2", "B9", "000000001X"],
        also_view=["B3"],
        imageURL=["https://images.example/small.jpg"],
        imageURLHighRes=["https://images.example/large.jpg"],
    ),
    product("B2", title="", also_buy=["000000001X"]),
    product(
        "B2",
        title='<span class="a-size-medium a-color-secondary"',
        brand="F&amp;W",
        description=["Spools."],
        category=["Toys & Games", "Kites & Wind"],
        image=["https://images.example/old.jpg"],
    ),
    product(
        "B3", title="var aPageStart = (new Date()).getTime();", category=["Toys & Games", "Dolls"]
    ),
]


def test_2018(tmp_path):
    graph = ingest(write(tmp_path, {"meta_Toys.json.gz": PRODUCTS}))
    assert graph.kind == "amazon2018"
    assert graph.nodes.select("id", "text", "label", "image").rows() == [
        (
            "000000001X",
            "Kite & Line. A red kite. Flies high. Nylon",
            "Kites & Wind",
            "https://images.example/large.jpg",
        ),
        ("B2", "F&W. Spools.", "Kites & Wind", "https://images.example/old.jpg"),
        ("B3", "", "Dolls", None),
    ]
    assert graph.pairs == {("000000001X", "B2")}
    dropped = {name: count for name, count in graph.counts.items() if name.startswith("dropped")}
    assert dropped == {
        "dropped_repeated_ids": 1,
        "dropped_links_to_unknown_ids": 1,
        "dropped_self_loops": 1,
        "dropped_repeated_edges": 1,
    }


def test_the_kinds_of_link_are_a_choice(tmp_path):
    write(tmp_path, {"meta.json": PRODUCTS})
    assert ingest(tmp_path, links=("also_viewed",)).pairs == {("000000001X", "B3")}
    assert len(ingest(tmp_path, links=("also_buy", "also_view")).pairs) == 2
    assert "source.links is bought_together" in refusal(tmp_path, links=("bought_together",))


def test_order_of_lines_and_a_second_gzip_change_nothing(tmp_path):
    files = {"a.json": PRODUCTS, "b.json.gz": gzip.compress(as_bytes(PRODUCTS[::-1]))}
    write(tmp_path, files)
    assert ingest(tmp_path / "a.json").files == ingest(tmp_path / "b.json.gz").files


def test_many_files_are_labelled_by_their_roots_and_reviews_are_ignored(tmp_path):
    books = [product("B7", category=["Books", "Kites"], also_buy=["B3"])]
    reviews = [{"reviewerID": "A1", "asin": "B7", "overall": 5.0, "image": ["x"]}]
    write(
        tmp_path,
        {"meta_Toys.json.gz": PRODUCTS, "meta_Books.json.gz": books, "Books.json.gz": reviews},
    )
    graph = ingest(tmp_path)
    assert set(graph.of("label").values()) == {"Toys & Games", "Books"}
    assert ("B3", "B7") in graph.pairs


def test_a_stray_from_another_tree_does_not_make_the_root_a_label(tmp_path):
    toys = [
        product(f"B{n}", category=["Toys", f"Kind {n % 2}"], also_buy=["B0"]) for n in range(40)
    ]
    write(tmp_path, {"meta.json": [*toys, product("C", category=["Books"])]})
    assert set(ingest(tmp_path).of("label").values()) == {"Kind 0", "Kind 1", None}


def test_2014(tmp_path):
    records = [
        {
            "asin": "0001",
            "title": "Pip's 12\" Kite &amp; Line",
            "description": "Caf\u00e9 \\ red.",
            "price": 1e-5,
            "imUrl": "http://images.example/k.jpg",
            "related": {"also_bought": ["B2"], "bought_together": ["B3"]},
            "salesRank": {"Toys &amp; Games": 120},
            "categories": [["Sports"], ["Toys", "Kites"]],
        },
        {
            "asin": "B2",
            "imUrl": "http://images.example/no-img-sm.gif",
            "categories": [["Toys", "Dolls"]],
        },
        {"asin": "B3", "title": "It's", "categories": [["Toys", "Dolls"]], "brand": None},
    ]
    write(tmp_path, {"meta.json.gz": "\n".join(map(ascii, records)), "strict.json": records})
    graph = ingest(tmp_path / "meta.json.gz")
    assert graph.kind == "amazon2014"
    assert graph.nodes.select("text", "label", "image").rows() == [
        ("Pip's 12\" Kite & Line. Caf\u00e9 \\ red.", "Kites", "http://images.example/k.jpg"),
        ("", "Dolls", None),
        ("It's", "Dolls", None),
    ]
    assert graph.pairs == {("0001", "B2")}
    assert ingest(tmp_path / "meta.json.gz", links=("bought_together",)).pairs == {("0001", "B3")}
    assert ingest(tmp_path / "strict.json").files == graph.files


def item(asin, **fields):
    base = {
        "main_category": "Toys",
        "title": asin,
        "features": [],
        "description": [],
        "price": None,
    }
    return (
        base
        | {"images": [], "categories": [], "parent_asin": asin, "bought_together": None}
        | fields
    )


ITEMS = [
    item(
        "P1",
        description=["Red."],
        features=["Light"],
        categories=["Toys", "Kites"],
        images=[
            {"variant": "PT01", "large": "https://images.example/side", "hi_res": None},
            {"variant": "MAIN", "large": "https://images.example/main", "hi_res": None},
        ],
    ),
    item(
        "P2",
        categories=["Toys", "Dolls"],
        images={"variant": ["MAIN"], "hi_res": ["https://images.example/2"], "large": [None]},
    ),
    item("P3"),
]
REVIEWS = [
    {
        "title": "Good",
        "text": "Yes",
        "images": [{"attachment_type": "IMAGE"}],
        "asin": "P3",
        "parent_asin": parent,
        "user_id": user,
        "timestamp": 1600000000123 + n,
    }
    for n, (user, parent) in enumerate(
        [("A", "P1"), ("A", "P2"), ("A", "P2"), ("B", "P3"), ("B", "P9")]
    )
]


@pytest.mark.parametrize(
    ("metadata", "reviews", "path"),
    [
        ("meta_Toys.jsonl.gz", "Toys.jsonl.gz", ""),
        ("meta_Toys.jsonl.gz", "Toys.jsonl.gz", "meta_Toys.jsonl.gz"),
        ("raw/meta_categories/meta_Toys.jsonl", "raw/review_categories/Toys.jsonl", ""),
        ("meta_categories/meta_Toys.jsonl", "review_categories/Toys.jsonl", "meta_categories"),
    ],
)
def test_2023_links_items_that_share_a_reviewer(metadata, reviews, path, tmp_path):
    graph = ingest(write(tmp_path, {metadata: ITEMS, reviews: REVIEWS}) / path)
    assert graph.kind == "amazon2023"
    assert graph.pairs == {("P1", "P2")}
    assert graph.nodes.select("text", "label", "image").rows() == [
        ("P1. Red. Light", "Kites", "https://images.example/main"),
        ("P2", "Dolls", "https://images.example/2"),
        ("P3", None, None),
    ]


def test_2023_says_which_reviews_it_needs_and_takes_ratings_too(tmp_path):
    assert "Put Toys.jsonl.gz beside it" in refusal(write(tmp_path, {"meta_Toys.jsonl": ITEMS}))
    write(
        tmp_path, {"Toys.csv.gz": "user_id,parent_asin,rating,timestamp\nA,P1,5.0,1\nA,P3,4.0,2\n"}
    )
    assert ingest(tmp_path).pairs == {("P1", "P3")}


@pytest.mark.parametrize("content", ["", "<html>Not found</html>"])
def test_a_category_that_failed_to_download_is_not_left_out(content, tmp_path):
    write(tmp_path, {"meta_Books.json": content, "meta_Toys.json": PRODUCTS})
    assert refusal(tmp_path).startswith(f"{tmp_path}/meta_Books.json, line 1: named like")


@pytest.mark.parametrize("setting", [{"label_column": "brand"}, {"text_columns": ("title",)}])
def test_a_column_setting_is_not_ignored(setting, tmp_path):
    write(tmp_path, {"meta.json": PRODUCTS})
    assert refusal(tmp_path, **setting).endswith(f"unset source.{next(iter(setting))}")


def test_two_editions_in_one_folder(tmp_path):
    assert "different dumps" in refusal(write(tmp_path, {"a.json": PRODUCTS, "b.json": ITEMS}))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"asin": "B5", "title": "cut', "malformed or cut-off record"),
        (b'{"title": "no id"}', "unexpected record: it has no asin"),
        (b'{"asin": "B5", "also_buy": "B2"}', "unexpected record: Expected `array | null`"),
        (b'{"asin": "B5", "title": "caf\xe9"}', "malformed or cut-off record: Invalid UTF-8"),
        (b'{"asin": "B5", "details": ' + b"[" * 2_000_000, "the record is nested too deeply"),
        (b'{"asin": "' + b"x" * (17 << 20), "longer than the limit of 16 MiB"),
    ],
    ids=["cut", "no id", "type", "encoding", "nesting", "length"],
)
def test_a_bad_line_is_named(line, cause, tmp_path):
    write(tmp_path, {"meta.json": as_bytes(PRODUCTS * 300) + line + b"\n" + as_bytes(PRODUCTS)})
    assert refusal(tmp_path).startswith(f"{tmp_path}/meta.json, line 1,201: {cause}")


def test_half_an_emoji_does_not_stop_a_dump(tmp_path):
    write(tmp_path, {"meta.json": [*PRODUCTS, product("B5", title="\U0001f600 \\ud83d cut\ud83d")]})
    assert ingest(tmp_path).of("text")["B5"] == "\U0001f600 \\ud83d cut"


@pytest.mark.parametrize("spelt", [json.dumps, repr])
def test_a_dump_may_start_with_comments(spelt, tmp_path):
    lines = "\n".join(map(spelt, PRODUCTS))
    write(tmp_path, {"clean.json": lines, "noted.json": "# a sample\n" * 200 + lines})
    clean, noted = ingest(tmp_path / "clean.json"), ingest(tmp_path / "noted.json")
    assert (noted.kind, noted.files) == (clean.kind, clean.files)
