"""Exports of shop platforms, and logs with returns or anonymous rows."""

import pytest

from tests.sources.support import followed, ingest, refusal, write

ITEMS = "item_id,title\na,Kite\nb,Drum\nc,Cup\nd,Pot\n"
SHOPIFY_ORDERS = """\
Name,Financial Status,Created at,Lineitem name,Lineitem sku,Cancelled at,Id,Receipt Number
#1,paid,2025-01-01 10:00:00 +0100,Kite - S,K-S,,71,
#1,,2025-01-01 10:00:00 +0100,Drum,0042,,,
#2,refunded,2025-01-02 10:00:00 +0100,Kite - L,K-L,,72,
#2,,2025-01-02 10:00:00 +0100,Kite - S,K-S,,,
#2,,2025-01-02 10:00:00 +0100,Cup,C,,,
#3,paid,2025-01-03 10:00:00 +0100,Kite - L,K-L,,73,
#3,,2025-01-03 10:00:00 +0100,Drum,0042,,,
"""
CANCELED_ORDER = """\
#4,pending,2025-01-04 10:00:00 +0100,Kite - L,K-L,2025-01-05 09:00:00 +0100,74,
#4,,2025-01-04 10:00:00 +0100,Cup,C,,,
#4,,2025-01-04 10:00:00 +0100,Drum,0042,,,
"""
SHOPIFY_PRODUCTS = """\
Handle,Title,Body (HTML),Vendor,Variant SKU,Image Src
kite,Kite,<p>Flies.</p>,Acme,K-S,/kite.jpg
kite,,,,K-L,
kite,,,,,/kite-2.jpg
drum,Drum,<p>Loud.</p>,Acme,'0042,
cup,Cup,,Acme,C,
"""
PAID_PAIRS = {("0042", "K-S"), ("0042", "K-L")}


def test_shopify_export_loads_without_settings(tmp_path):
    files = {
        "orders_export.csv": SHOPIFY_ORDERS + CANCELED_ORDER,
        "products_export.csv": SHOPIFY_PRODUCTS,
    }
    graph = ingest(write(tmp_path, files))
    assert graph.pairs == PAID_PAIRS
    assert graph.of("text") == {
        "0042": "Drum. Loud.",
        "C": "Cup",
        "K-L": "Kite. Flies.",
        "K-S": "Kite. Flies.",
    }
    assert graph.of("image")["K-L"] == "/kite.jpg"
    assert graph.counts["dropped_returned_or_canceled_rows"] == 6
    assert graph.counts["dropped_node_rows_without_id"] == 1


def test_shopify_orders_without_skus_are_identified_by_name(tmp_path):
    graph = ingest(write(tmp_path, {"orders.csv": SHOPIFY_ORDERS.replace("0042", "")}))
    assert graph.pairs == {("Drum", "K-S"), ("Drum", "K-L")}
    assert graph.of("text")["K-S"] == "Kite - S"
    products = (
        "Handle,Title,Option1 Value,Variant SKU\nk,Kite,S,K-S\nk,,L,\nd,Drum,Default Title,\n"
    )
    orders = SHOPIFY_ORDERS.replace("0042", "").replace("K-L", "")
    graph = ingest(write(tmp_path, {"orders.csv": orders, "products.csv": products}))
    assert graph.pairs == {("Drum", "K-S"), ("Drum", "Kite - L")}
    assert graph.of("text")["Kite - L"] == "Kite"


@pytest.mark.parametrize("condition", ["Financial Status != refunded", "Financial Status = paid"])
@pytest.mark.parametrize("step", [1, -1])
def test_status_on_one_line_applies_to_the_whole_order(condition, step, tmp_path):
    header, *rows = SHOPIFY_ORDERS.splitlines()
    write(tmp_path, {"orders.csv": "\n".join([header, *rows[::step]])})
    graph = ingest(tmp_path, where=(condition,))
    assert (graph.pairs, graph.counts["dropped_rows_by_filter"]) == (PAID_PAIRS, 3)


def test_woocommerce_cross_sells_are_edges_unless_there_is_a_log(tmp_path):
    products = (
        "ID,SKU,Name,Allow customer reviews?,Images,Upsells,Cross-sells\n"
        '7,kite,Kite,1,"/a.jpg, /b.jpg",,"drum, id:9"\n8,drum,Drum,1,,,kite\n9,,Cup,0,,,\n'
    )
    graph = ingest(write(tmp_path, {"wc-product-export.csv": products}))
    assert graph.pairs == {("drum", "kite"), ("id:9", "kite")}
    assert graph.of("image")["kite"] == "/a.jpg"
    write(tmp_path, {"sales.csv": "order_id,product_id\n1,8\n1,9\n"})
    assert ingest(tmp_path).pairs == {("8", "9")}


def test_merchant_feed_has_images(tmp_path):
    files = {"feed.tsv": "id\ttitle\timage_link\na\tKite\t/a.jpg\nb\tDrum\t\n"}
    graph = ingest(write(tmp_path, files | {"edges.csv": "src,dst\na,b\n"}))
    assert graph.of("image") == {"a": "/a.jpg", "b": None}


@pytest.mark.parametrize(
    ("column", "kept", "reversal"),
    [
        ("Quantity", "2", "-1"),
        ("qty", "2", "1-"),
        ("line_total", "$0.00", "-$0.50"),
        ("rating", "0.5", "-0.5"),
        ("Order Status", "partially_refunded", "wc-cancelled"),
        ("transaction_type", "Sale", "Return"),
        ("is_returned", "false", "true"),
        ("canceled_at", "0000-00-00", "2025-02-01"),
    ],
)
def test_returns_and_negative_ratings_are_dropped(column, kept, reversal, tmp_path):
    log = f"order_id,item_id,{column}\n1,a,{kept}\n1,b,{kept}\n1,c,{reversal}\n"
    write(tmp_path, {"items.csv": ITEMS, "log.csv": log})
    graph = ingest(tmp_path, time_column="", where=("item_id != d",))
    assert graph.pairs == {("a", "b")}
    assert sum(n for name, n in graph.counts.items() if name.startswith("dropped")) == 1
    assert len(ingest(tmp_path, time_column="", where=()).pairs) == 3


def test_other_negative_values_do_not_drop_rows(tmp_path):
    log = "order_id,item_id,discount_amount,sales,refunded\n1,a,-2,REP-1,0.00\n1,b,0,REP-1,0.00\n"
    assert ingest(write(tmp_path, {"items.csv": ITEMS, "log.csv": log})).pairs == {("a", "b")}


@pytest.mark.parametrize(
    "header", ["user_id,session_id", "transactionid,visitorid", "customer_id,Transaction"]
)
def test_rows_without_a_user_are_grouped_by_session(header, tmp_path):
    log = f"{header},item_id\n9,1,a\n9,1,b\nNA,2,b\nNA,2,c\n,3,c\n,3,d\n"
    graph = ingest(write(tmp_path, {"items.csv": ITEMS, "log.csv": log}))
    assert graph.pairs == {("a", "b"), ("b", "c"), ("c", "d")}


def test_complete_session_takes_priority_over_a_mostly_empty_user(tmp_path):
    log = "user_id,session_id,item_id\n,1,a\n9,1,b\n9,2,c\n,2,d\n,3,a\n"
    graph = ingest(write(tmp_path, {"items.csv": ITEMS, "log.csv": log}))
    assert graph.pairs == {("a", "b"), ("c", "d")}


def test_sparse_user_beside_an_unknown_complete_column_is_rejected(tmp_path):
    log = "user_id,trace_id,item_id\n9,1,a\n9,1,b\n,2,b\n,2,c\n,3,c\n,3,d\n"
    (graph,) = followed(refusal(write(tmp_path, {"items.csv": ITEMS, "log.csv": log})))
    assert graph.pairs == {("a", "b"), ("b", "c"), ("c", "d")}


@pytest.mark.parametrize("header", ["Transaction,Item", "Member_number,itemDescription"])
def test_item_names_are_both_id_and_text(header, tmp_path):
    graph = ingest(write(tmp_path, {"till.csv": f"{header}\n1,Tea\n1,Rye bread\n2,Tea\n2,Jam\n"}))
    assert graph.pairs == {("Rye bread", "Tea"), ("Jam", "Tea")}
    assert graph.of("text")["Jam"] == "Jam"


@pytest.mark.parametrize("catalog", [{}, {"items.csv": ITEMS}])
def test_log_without_rows_is_reported(catalog, tmp_path):
    write(tmp_path, catalog | {"orders.csv": "order_id,item_id,title\n"})
    assert refusal(tmp_path).endswith("orders.csv: there are no rows")
