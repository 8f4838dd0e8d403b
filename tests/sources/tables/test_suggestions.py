"""An error suggests a command only if the values support it."""

import json

import pytest

from tests.sources.support import followed, refusal, write

NAMES = ["Red kite", "Tin drum", "Clay cup", "Tea pot", "Yo-yo string", "Glass jar"]
BASKETS = [(0, 1), (2, 3), (4, 5)] * 4
ROWS = [(order, item) for order, basket in enumerate(BASKETS) for item in basket]
PAIRS = {("0", "1"), ("2", "3"), ("4", "5")}


def format_log(header, row_format, rows=ROWS):
    lines = (
        row_format.format(order=order, item=item, name=NAMES[item], day=order + 10, bit=order % 2)
        for order, item in rows
    )
    return "\n".join([header, *lines])


def format_catalog(header, row_format):
    return format_log(header, row_format, [(item, item) for item in range(len(NAMES))])


ITEMS = {"items.csv": format_catalog("id,title", "{item},{name}")}
LOG = {"sales.csv": format_log("order_id,product_id", "{order},{item}")}


@pytest.mark.parametrize(
    "files",
    [
        {
            "p.csv": format_catalog(
                "id,title,Allow customer reviews?,stock", "{item},{name},{bit},3"
            )
        },
        {"v.csv": format_log("user_id,item_id,seen", "{order},{item},{day} March 2025")},
        {"v.csv": format_log("user_id,item_id,city", "{order},{item},Port {day}")},
        ITEMS | {"v.csv": format_log("ware,gift,qty,day", "{item},{bit},{bit},2025-03-{day}")},
        LOG | {"customers.csv": format_catalog("customer_id,city", "{item},{name}")},
    ],
    ids=["flag as user", "date as text", "user's text", "no group", "customers as items"],
)
def test_no_command_is_suggested_without_a_meaningful_mapping(files, tmp_path):
    assert "touchup run" not in refusal(write(tmp_path, files))


@pytest.mark.parametrize(
    "files",
    [
        ITEMS | {"v.csv": format_log("gift,bon,ware,qty", "{bit},{order},{item},2")},
        {"v.csv": format_log("datum,bon,ware", "2025-03-{day},{order},{name}")},
        LOG
        | {
            "a.csv": format_catalog("customer_id,city", "{item},Port {day}"),
            "b.csv": format_catalog("product_id,kind", "{item},{name}"),
        },
        LOG | ITEMS | {"customers.csv": format_catalog("id,title", "{item},Buyer {day}")},
        ITEMS
        | {
            "jan.csv": format_log("order_id,item_id", "{order},{item}", ROWS[:2]),
            "feb.csv": format_log("order_id,item_id", "{order},{item}", ROWS[2:6]),
        },
        LOG
        | {
            "p_1.csv": format_log("sku,blurb", "{item},{name}", ROWS[:2]),
            "p_2.csv": format_log("sku,blurb", "{item},{name}", ROWS[2:6]),
        },
    ],
    ids=["log", "own catalog", "marketplace", "two catalogs", "log shards", "catalog shards"],
)
def test_suggested_command_gives_the_expected_graph(files, tmp_path):
    graph = followed(refusal(write(tmp_path, files)))[-1]
    texts = graph.of("text")
    pairs = {tuple(sorted(str(NAMES.index(texts[id])) for id in pair)) for pair in graph.pairs}
    assert pairs == PAIRS


def test_copies_are_not_suggested_as_shards(tmp_path):
    files = ITEMS | {"monday.csv": LOG["sales.csv"], "friday.csv": LOG["sales.csv"]}
    assert "touchup run" not in refusal(write(tmp_path, files))


@pytest.mark.parametrize("header", ["", "first,second,third\n"])
def test_basket_per_line_is_named(header, tmp_path):
    baskets = header + "Tea,Jam\nJam,Bread,Tea\nBread,Tea\nTea,Bread,Jam\n"
    message = refusal(write(tmp_path, {"baskets.csv": baskets}))
    assert "one row for each order and item instead" in message
    assert "a header is needed" not in message


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("value", [{"title": "Kite"}, [1, 2], "Kite"])
def test_json_object_keyed_by_id_is_named(indent, value, tmp_path):
    content = json.dumps(dict.fromkeys(range(10_000), value), indent=indent)
    assert "one JSON object" in refusal(write(tmp_path, {"shop.json": content}))
