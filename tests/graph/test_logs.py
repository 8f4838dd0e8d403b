"""From a log or a timed edge table to the stored graph."""

import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from xxhash import xxh3_64_intdigest

from tests.sources.support import write
from touchup_pipeline.config import Dataset
from touchup_pipeline.errors import SettingsError, TouchupError
from touchup_pipeline.graph.checks import held_out_edges_in_training
from touchup_pipeline.graph.format import FORMAT_KEY
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.stages.ingest import build_graph, dump_fingerprint

START = datetime(2024, 1, 1)
NODES = pl.DataFrame({"id": [str(n) for n in range(200)], "text": [f"t{n}" for n in range(200)]})
TRAIN, TEST = pl.col("split") == "train", pl.col("split") == "test"


def day(number):
    return START + timedelta(days=number)


def baskets(seed=0, group="order_id"):
    """Ten orders of four items on each of 100 days. Items from 150 on are never sold."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"o{n if group == 'order_id' else n % 97}", str(item), day(n / 10))
        for n in range(1000)
        for item in rng.choice(150, 4, replace=False)
    ]
    return pl.DataFrame(rows, [group, "item_id", "time"], orient="row")


def plus(log, *rows):
    return pl.concat([log, pl.DataFrame(rows, log.schema, orient="row")])


class Built:
    def __init__(self, root, table, nodes=NODES, source=None, **split):
        root = Path(tempfile.mkdtemp(dir=root))
        write(root / "in", {"nodes.parquet": nodes, "edges.parquet": table})
        settings = SourceSettings(path=str(root / "in"), **source or {})
        dump, dataset = locate_dump(settings, root), Dataset(settings, SplitSettings(**split))
        self.record = build_graph(root, dump, dump_fingerprint(dump), dataset, root)
        self.graph, self.folder = StoredGraph(root), root
        self.files = {file.stem: file.read_bytes() for file in root.glob("*.parquet")}
        self.edges = pl.read_parquet(self.files["edges"])
        if "interactions" in self.files:
            self.rows = pl.read_parquet(self.files["interactions"])
        self.cold = {n: half for n, half in enumerate(self.graph.column("cold")) if half}

    def pairs(self, split):
        return set(self.edges.filter(split=split).select("src", "dst").rows())


@pytest.fixture
def build(tmp_path):
    return lambda *args, **settings: Built(tmp_path, *args, **settings)


def test_the_latest_days_are_held_out_whatever_the_row_order(build):
    built = build(baskets(), cold=0)
    assert built.rows.schema == {
        "group": pl.UInt64,
        "item": pl.Int32,
        "split": pl.String,
        "time": pl.Datetime("us"),
    }
    starts = built.rows.group_by("split").agg(pl.min("time")).rows()
    assert dict(starts) == {"train": day(0), "valid": day(80), "test": day(90)}
    assert built.rows["group"].is_sorted() and xxh3_64_intdigest(b"o7") in built.rows["group"]
    assert "split by time: validation from 2024-03-21, test from 2024-03-31" in built.record.summary
    assert built.record.tags["edge_split"] == "time"
    assert built.pairs("train") & built.pairs("valid") & built.pairs("test")
    assert held_out_edges_in_training(built.graph) == 0
    assert build(baskets().sample(fraction=1, shuffle=True, seed=0), cold=0).files == built.files


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        ({"valid_from": "2024-03-01"}, ("2024-03-01", "2024-03-21")),
        ({"test_from": "2024-02-15"}, ("2024-02-10", "2024-02-15")),
        ({"test_from": "2024-02-15T02:00+02:00", "valid": 0}, ("2024-02-15", "2024-02-15")),
    ],
)
def test_one_date_settles_the_other(dates, expected, build):
    tags = build(baskets(), **dates).record.tags
    assert (tags["valid_from"], tags["test_from"]) == expected


def test_dates_that_cannot_be_used(build):
    with pytest.raises(SettingsError, match="no pair of items to train on"):
        build(baskets(), valid_from="2020-01-01")
    for table in (baskets().drop("time"), pl.DataFrame({"src": [1], "dst": [2]})):
        with pytest.raises(SettingsError, match="need times"):
            build(table, test_from="2024-02-01")
    with pytest.raises(SettingsError, match="must be a date"):
        SplitSettings(test_from="1/2/2024")
    with pytest.raises(SettingsError, match="must not be after"):
        SplitSettings(valid_from="2024-02-02", test_from="2024-02-01")


@pytest.mark.parametrize("group", ["order_id", "user_id"])
@pytest.mark.parametrize("dates", [{}, {"valid_from": "2024-03-15"}])
def test_the_test_period_changes_nothing_before_it(group, dates, build):
    log = plus(baskets(group=group), ("o5", "160", day(85)))
    past = log.filter(pl.col("time") < day(90))
    other = baskets(1, group).with_columns(
        pl.col("time") + timedelta(days=90),
        pl.col(group) + ("x" if group == "order_id" else ""),
        (pl.col("item_id").cast(int) + 50).cast(str),
    )
    states = []
    for table in (log, past, pl.concat([past, other])):
        built = build(table, test_from="2024-03-31", cold=0.2, **dates)
        cold = {item for item, half in built.cold.items() if half == "valid"}
        assert len(cold) > 5 and held_out_edges_in_training(built.graph) == 0
        rows, edges = built.rows.remove(TEST).rows(), built.edges.remove(TEST).rows()
        states.append((rows, edges, cold, built.graph.log_info))
    assert states[0] == states[1] == states[2]


def test_an_order_is_never_divided_but_a_user_is(build):
    rows = [("x", "150", day(1)), ("x", "151", day(2)), ("x", "152", day(95))]
    assert {(150, 151), (150, 152)} <= build(plus(baskets(), *rows), cold=0).pairs("test")
    by_user = build(plus(baskets(group="user_id"), *rows), cold=0)
    assert (150, 151) in by_user.pairs("train") - by_user.pairs("test")
    assert {(150, 152), (151, 152)} <= by_user.pairs("test") - by_user.pairs("train")


def test_a_row_without_a_time_takes_its_orders_or_is_dropped(build):
    log = plus(baskets(), ("o999", "150", None), ("x", "151", None), ("x", "152", None))
    built = build(log)
    assert built.rows.filter(pl.col("item") >= 150)["item", "split"].rows() == [(150, "test")]
    assert built.record.metrics["dropped_interactions_without_time"] == 2


@pytest.mark.parametrize(
    "times",
    [pl.lit(None, pl.Datetime), pl.lit(START), pl.when(pl.col("time") < day(20)).then("time")],
)
def test_without_enough_times_whole_groups_are_held_out(times, build):
    log = baskets().with_columns(time=times)
    built = build(log, cold=0)
    assert len(built.rows) == len(log) and "whole orders" in built.record.summary
    assert built.rows.n_unique(["group", "split"]) == 1000
    assert 280 < len(built.rows.filter(TEST)) < 520
    assert not build(log, cold=0, seed=1).rows.equals(built.rows)


@pytest.mark.parametrize("seed", range(4))
def test_a_tiny_log_trains(seed, build):
    rows = [("a", "0", day(0)), ("b", "1", day(1)), ("c", "2", day(2)), ("c", "3", day(3))]
    log = plus(baskets(group="user_id").clear(), *rows)
    assert build(log, valid=0.4, test=0.4, cold=0.9, seed=seed).pairs("train") == {(2, 3)}


def test_cold_items_are_those_first_seen_in_a_held_out_period(build):
    new = [(f"o{n}", "150", day(n / 10)) for n in range(820, 950)]
    twins = [("o850", "152", day(85)), ("o950", "153", day(95))]
    log = plus(baskets(), *new, *twins, ("o950", "151", day(95)))
    nodes = NODES.with_columns(pl.col("text").replace({"t152": "T0", "t153": "t150"}))
    built = build(log, nodes, cold=0.3, valid_from="2024-03-21", test_from="2024-03-31")
    assert built.cold == {150: "valid", 151: "test"}


def test_cold_items_are_drawn_where_too_few_are_new(build):
    built = build(baskets(), cold=0.3)
    assert 30 < len(built.cold) < 60 and built.rows.height == 4000
    half = pl.col("item").replace_strict(built.cold, default="warm")
    assert set(built.rows.select(half, "split").rows()) == {
        *(("warm", split) for split in ("train", "valid", "test")),
        *(("valid", split) for split in ("cold", "valid", "test")),
        *(("test", split) for split in ("cold", "test")),
    }
    for split, halves in (("train", set()), ("valid", {"valid"}), ("test", {"valid", "test"})):
        assert {built.cold.get(n) for pair in built.pairs(split) for n in pair} == {None, *halves}


def test_the_check_finds_each_kind_of_leak(build):
    def faults(name, change):
        built = build(plus(baskets(), ("o950", "150", day(95))), cold=0)
        path = built.folder / f"{name}.parquet"
        table = change(pl.read_parquet(path)).to_arrow()
        pq.write_table(table.replace_schema_metadata(pq.read_metadata(path).metadata), path)
        return held_out_edges_in_training(StoredGraph(built.folder))

    assert faults("edges", lambda edges: plus(edges, (3, 170, "train", 1, START))) == 1
    is_late = pl.col("group") == xxh3_64_intdigest(b"o7")
    late = pl.when(is_late).then(day(80)).otherwise("time").alias("time")
    assert faults("interactions", lambda rows: rows.with_columns(late)) == 4
    cold = pl.when(pl.col("id") == "3").then(pl.lit("valid")).alias("cold")
    assert faults("nodes", lambda nodes: nodes.with_columns(cold)) >= 20


def test_timed_edges_are_split_by_time_and_all_kept(build):
    rows = [(0, 1 + n % 60, day(n), 2.0) for n in range(100)] + [(1, 0, day(99), 3.0)]
    table = pl.DataFrame(
        [*rows, (40, 0, day(99), 3.0)], ["src", "dst", "on", "count"], orient="row"
    )
    built = build(table, cold=0, valid_from="2024-03-21", test_from="2024-03-31")
    assert built.graph.log_info.is_edge_table and built.rows.height == 2 * 101
    assert built.pairs("train") == {(0, n) for n in range(1, 61)}
    assert built.pairs("valid") == {(0, n) for n in range(21, 31)}
    assert built.edges.filter(TEST, dst=40)["weight", "time"].rows() == [(5.0, day(99))]
    weights = dict(built.edges.filter(TRAIN)["dst", "weight"].rows())
    assert weights[20] > 2 > weights[60] > weights[21]  # the latest day counts in full
    assert held_out_edges_in_training(built.graph) == 0
    assert build(table, source={"time_column": ""}).graph.log_info is None


def test_edges_of_too_few_times_are_held_out_by_pair(build):
    rows = [(0, n, day(when)) for n in range(1, 200) for when in (0, 1)]
    built = build(pl.DataFrame(rows, ["src", "dst", "date"], orient="row"), cold=0)
    assert built.pairs("test") and not built.pairs("test") & built.pairs("train")


def test_weights_leave_the_drawn_split_alone_and_raise_the_format(build):
    table = pl.DataFrame({"src": [*range(100), 1], "dst": [*range(1, 101), 0], "weight": 1.5})
    plain, weighted = build(table.drop("weight")), build(table)
    assert weighted.edges.drop("weight").equals(plain.edges)
    assert weighted.edges["weight"].to_list() == [3] + [1.5] * 99
    marks = [pl.read_parquet_metadata(b.graph.edges_path)[FORMAT_KEY] for b in (plain, weighted)]
    assert marks == ["1", "2"]
    weighted.edges.write_parquet(weighted.graph.edges_path, metadata={FORMAT_KEY: "3"})
    with pytest.raises(TouchupError, match="later release"):
        weighted.graph.edges("train")
