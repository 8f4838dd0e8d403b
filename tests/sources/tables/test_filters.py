import pytest

from tests.sources.support import followed, ingest, refusal, write
from touchup_pipeline.config import validate, with_setting
from touchup_pipeline.errors import SettingsError

NODES = "id,text\n" + "".join(f"{id},{id}\n" for id in "abcdez")
ROWS = [
    "a,1,5,paid,2024-01-01",
    "b,C2,-1,Cancelled,2024-01-02",
    "c,3,4.0,,2024-01-03",
    "d,c4,10,on hold,2024-01-04",
    "e,5,NA,paid,2024-01-05",
]
HEADER = "Ref No,Quantity,status,date"


def edge_table(folder):
    table = "".join(f"z,{row}\n" for row in ROWS)
    return write(folder, {"nodes.csv": NODES, "edges.csv": f"src,dst,{HEADER}\n{table}"})


def log(folder):
    table = "".join(f"{row[0]},{row}\n{row[0]},z{row[1:]}\n" for row in ROWS)
    return write(folder, {"nodes.csv": NODES, "orders.csv": f"order_id,item_id,{HEADER}\n{table}"})


def as_set(text):
    sections = with_setting({"source": {"path": "."}}, "source.where", text, "--set")
    return validate(sections, "--set").source.where


@pytest.mark.parametrize("source", [edge_table, log])
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("Quantity > 0", "acd"),
        ("quantity>=5", "ad"),
        ("Quantity == 4", "c"),
        ("status != cancelled", "acde"),
        ("status = 'on hold'", "d"),
        ("Ref No does not start with C", "ace"),
        ("ref_no starts with c, Quantity < 0", "b"),
        ("date >= 2024-01-04", "de"),
        ("status != __import__('os').getcwd()", "abcde"),
    ],
)
def test_rows_are_kept_where_every_condition_holds(source, where, kept, tmp_path):
    graph = ingest(source(tmp_path), where=as_set(where))
    assert graph.pairs == {(item, "z") for item in kept}
    assert graph.counts["dropped_rows_by_filter"] == (5 - len(kept)) * (2 if source is log else 1)


@pytest.mark.parametrize(
    "where", ["rating", "rating >", "rating => 4", "a <> b", "rating > high", "a = x and b = y"]
)
def test_a_mistyped_condition_is_refused(where):
    with pytest.raises(SettingsError, match=f"where: .*{where}"):
        as_set(where)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("stars > 3", "no column 'stars', which source.where names"),
        ("status > 3", "line 2: source.where compares 'paid' with a number"),
        ("Quantity > 0, status = payed", "no row is left after 'status = payed'"),
    ],
)
def test_a_condition_that_does_not_fit_the_table(where, cause, tmp_path):
    assert cause in refusal(log(tmp_path), where=as_set(where))


def test_amazons_reviews_are_filtered_and_its_lists_cannot_be(tmp_path):
    products = [{"parent_asin": id, "title": id, "store": "s"} for id in "abc"]
    reviews = [
        {"user_id": "u", "parent_asin": id, "rating": rating, "timestamp": 1_600_000_000_000}
        for id, rating in zip("abc", (5.0, 1.0, 4.0), strict=True)
    ]
    write(tmp_path / "2023", {"meta_Toys.jsonl": products, "Toys.jsonl": reviews})
    assert ingest(tmp_path / "2023", where=("rating >= 4",)).pairs == {("a", "c")}
    write(tmp_path / "2018", {"meta_Toys.json": [{"asin": "a", "title": "a", "also_buy": ["b"]}]})
    assert "has neither" in refusal(tmp_path / "2018", where=("rating >= 4",))


@pytest.mark.parametrize("weight", ["-1", "inf", "nan", "", "heavy"])
def test_a_weight_that_is_no_positive_number(weight, tmp_path):
    edges = "src,dst,weight\na,b,2\nb,c,0\nb,a,0.5\n"
    graph = ingest(write(tmp_path, {"nodes.csv": NODES, "edges.csv": edges}))
    assert graph.weights == {("a", "b"): 2.5} and graph.counts["dropped_edges_of_weight_0"] == 1
    message = refusal(write(tmp_path, {"edges.csv": f"{edges}c,d,{weight}\n"}))
    assert f"line 5: the weight {weight!r} is not a number from 0" in message
    assert len(followed(message)[0].pairs) == 3


def test_the_third_number_of_a_bare_edge_list_is_a_weight_or_a_time(tmp_path):
    graph = ingest(write(tmp_path, {"nodes.csv": NODES, "edges.txt": "a b 7\n"}))
    assert graph.weights == {("a", "b"): 7}
    graph = ingest(write(tmp_path, {"edges.txt": "a b 1600000000\n"}))
    assert graph.weights == {("a", "b"): 1} and graph.edges["time"][0].year == 2020
