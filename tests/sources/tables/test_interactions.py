import random
from itertools import combinations

import pytest

from tests.sources.support import followed, ingest, refusal, write
from touchup_pipeline.graph.settings import SplitSettings


def shop(folder, rows, header="user,item,time", items=30):
    nodes = "id,text\n" + "".join(f"i{n},item {n}\n" for n in range(items))
    table = "\n".join([header, *(",".join(map(str, row)) for row in rows)])
    return write(folder, {"items.csv": nodes, "orders.csv": table})


@pytest.mark.parametrize("window", [1, 3])
def test_links_agree_with_a_direct_count(window, tmp_path):
    draw = random.Random(window)
    rows = [(f"u{draw.randrange(12)}", f"i{draw.randrange(33)}", time) for time in range(90)]
    known = [row for row in rows if int(row[1][1:]) < 30]
    expected = set()
    for user in {row[0] for row in known}:
        history = list(dict.fromkeys(item for who, item, _ in known if who == user))
        for (m, first), (n, second) in combinations(enumerate(history), 2):
            if n - m <= window:
                expected.add(tuple(sorted((first, second))))
    draw.shuffle(rows)
    graph = ingest(shop(tmp_path, rows), window=window)
    assert graph.pairs == expected
    assert graph.counts["dropped_interactions_with_unknown_ids"] == len(rows) - len(known) > 0
    assert graph.counts["dropped_repeated_interactions"] == len(known) - len({r[:2] for r in known})


def test_a_very_active_user_adds_edges_in_proportion_whatever_the_row_order(tmp_path):
    rows = [("u", f"i{n}") for n in range(5000)]
    graph = ingest(shop(tmp_path / "a", rows, "user_id,item_id", items=5000))
    assert 10 * 5000 <= graph.counts["edges"] <= 20 * 5000
    assert ingest(shop(tmp_path / "b", rows[::-1], "user_id,item_id", 5000)).files == graph.files


def test_iso_dates_order_the_items(tmp_path):
    rows = [
        ("u", "i0", "2024-02-01"),
        ("u", "i1", "2023-12-31T23:59"),
        ("u", "i2", "2024-02-01 08:00:00"),
    ]
    assert ingest(shop(tmp_path, rows), window=1).pairs == {("i0", "i1"), ("i0", "i2")}


def test_items_that_match_nothing(tmp_path):
    assert "no row names a node's id" in refusal(shop(tmp_path, [("u", "x", 1), ("u", "y", 2)]))


def test_an_order_groups_before_its_customer_who_stands_in_where_it_is_missing(tmp_path):
    rows = [(7, 1, "i0"), (7, 1, "i1"), (7, 2, "i2"), ("", 3, "i3"), ("", 3, "i4")]
    rows += [(1, "", "i5"), (1, "", "i6"), ("", "", "i7"), ("NULL", "NULL", "i8")]
    graph = ingest(shop(tmp_path, rows, "CustomerID,InvoiceNo,StockCode"))
    assert graph.pairs == {("i0", "i1"), ("i3", "i4"), ("i5", "i6")}
    assert graph.counts["dropped_interactions_without_user"] == 2


@pytest.mark.parametrize("nobody", ["NULL", "", "\\N", "Guest", "-1"])
def test_guests_are_not_one_customer(nobody, tmp_path):
    rows = [(n, nobody if n > 1 else "ann", f"i{n}") for n in range(9)]
    assert ingest(shop(tmp_path, rows, "order_id,customer_id,item_id")).pairs == {("i0", "i1")}


def test_one_file_may_be_catalogue_and_log(tmp_path):
    sales = "id,Invoice,StockCode,Description\n1,1,K,RED KITE\n2,1,D,DRUM\n3,2,K,RED KITE\n"
    sales += "4,3,K,box fell off the shelf\n5,4,D,\n6,5,D,\n7,5,,postage\n"
    graph = ingest(write(tmp_path, {"sales.csv": sales}) / "sales.csv")
    assert graph.of("text") == {"D": "DRUM", "K": "RED KITE"}
    assert graph.pairs == {("D", "K")}


def test_reviews_are_not_taken_for_the_items_text(tmp_path):
    write(tmp_path, {"log.csv": "user,item,text\nu,a,Good\nu,b,Bad\nv,a,So so\nv,b,Fine\n"})
    assert "differs among the rows of one item" in (message := refusal(tmp_path))
    assert followed(message)[0].pairs == {("a", "b")}


@pytest.mark.parametrize(
    ("header", "cells"), [("split", ["train", "test"]), ("x", ["Train", "val"]), ("is_test", "01")]
)
def test_a_logs_own_split_wins_over_its_times(header, cells, tmp_path):
    rows = [("u", f"i{n}", 9 - n, cells[n // 2]) for n in range(3)]
    graph = ingest(shop(tmp_path, rows, f"user,item,time,{header}"), SplitSettings(cold=0.9))
    held_out = "valid" if "val" in cells else "test"
    assert graph.splits == {("i0", "i1"): "train", ("i0", "i2"): held_out, ("i1", "i2"): held_out}
    assert {id: half for id, half in graph.of("cold").items() if half} == {"i2": held_out}
    assert set(ingest(tmp_path, edge_split_column="").splits.values()) == {"train"}


def test_a_log_may_be_split_into_files(tmp_path):
    (shop(tmp_path, [("u", "i0"), ("u", "i1")], "user,item") / "orders.csv").rename(
        tmp_path / "train.csv"
    )
    graph = ingest(write(tmp_path, {"test.csv": "user,item\nv,i2\nv,i1\n"}))
    assert graph.splits == {("i0", "i1"): "train", ("i1", "i2"): "test"}


def test_the_split_of_a_log_that_is_its_own_catalogue_is_not_the_nodes(tmp_path):
    sales = "order_id,item_id,title,split\n1,a,A,train\n1,b,B,train\n2,b,B,test\n2,c,C,test\n"
    graph = ingest(write(tmp_path, {"sales.csv": sales}) / "sales.csv")
    assert graph.splits == {("a", "b"): "train", ("b", "c"): "test"}


def test_rows_that_were_not_clicked_are_asked_about(tmp_path):
    rows = [("u", "i0", 1, 0), ("u", "i1", 0, 1), ("u", "i2", 1, 1)]
    clicked, every = followed(refusal(shop(tmp_path, rows, "user,item,clicked,is_gift")))
    assert (clicked.pairs, len(every.pairs)) == ({("i0", "i2")}, 3)


def test_users_who_are_nodes_keep_their_edges(tmp_path):
    files = {"nodes.csv": "id,text\na,x\nb,y\nu,z\n", "edges.csv": "user_id,item_id\nu,a\nu,b\n"}
    assert ingest(write(tmp_path, files)).pairs == {("a", "u"), ("b", "u")}


def test_numbered_users_are_not_taken_for_nodes_unasked(tmp_path):
    files = {"nodes.csv": "id,text\n1,x\n2,y\n3,z\n", "edges.csv": "user_id,item_id\n1,1\n1,3\n"}
    assert ingest(write(tmp_path, files)).pairs == {("1", "3")}
    as_nodes, as_users = followed(refusal(write(tmp_path, {"edges.csv": "user,item\n1,2\n1,3\n"})))
    assert (as_nodes.pairs, as_users.pairs) == ({("1", "2"), ("1", "3")}, {("2", "3")})
