import polars as pl
import pytest

from tests.sources.support import write
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.readers import read_source
from touchup_pipeline.sources.settings import SourceSettings

EDGES = {"edges.csv": "src,dst\na,b\n"}


def attributes(folder, files, **source):
    write(folder, EDGES | files)
    settings = SourceSettings(path=str(folder), **source)
    found = read_source(locate_dump(settings, folder), settings)[0].attributes
    return None if found is None else found.to_dict(as_series=False)


def test_columns_get_their_types_and_codes_stay_text(tmp_path):
    nodes = (
        "id,text,price,stock,new,zip,country,category,empty,ean\n"
        "c,drum,,7.0,FALSE,01234,NA,toys,,1\n"
        "a,kite,9.90,NA,True,99999,DE,toys,,12345678901234567890\n"
        "b,cup,3,0,,10115,FR,home,,2\n"
    )
    assert attributes(tmp_path, {"nodes.csv": nodes}) == {
        "price": [9.9, 3.0, None],
        "stock": [None, 0, 7],
        "new": [True, None, False],
        "zip": ["99999", "10115", "01234"],
        "country": ["DE", "FR", "NA"],
        "category": ["toys", "home", "toys"],
        "ean": ["12345678901234567890", "2", "1"],
    }


@pytest.mark.parametrize("name", ["nodes.parquet", "nodes.jsonl"])
def test_lists_are_kept_and_vectors_are_passed_over(tmp_path, name):
    rows = [
        {"id": "a", "text": "kite", "vector": [0.5], "tags": ["red", "big"], "size": {"x": 1}},
        {"id": "b", "text": "cup", "vector": [0.1], "tags": ["red"], "size": {"x": 2}},
    ]
    content = pl.DataFrame(rows) if name.endswith("parquet") else rows
    assert attributes(tmp_path, {name: content}) == {"tags": [["red", "big"], ["red"]]}


def test_a_text_column_is_kept_only_if_its_values_repeat(tmp_path):
    nodes = {"nodes.csv": "id,title,maker\na,kite,Acme\nb,cup,Acme\n"}
    assert attributes(tmp_path, nodes, text_columns=("title", "maker")) == {"maker": ["Acme"] * 2}
    assert attributes(tmp_path, {"nodes.csv": "id,text,label\na,kite,1\nb,cup,2\n"}) is None


def test_the_order_of_an_ids_rows_does_not_matter(tmp_path):
    rows = ["a,kite,red", "a,kite,", "a,kite,blue", "b,cup,white"]
    for ordered in (rows, rows[::-1]):
        nodes = {"nodes.csv": "\n".join(["id,text,color", *ordered])}
        assert attributes(tmp_path, nodes) == {"color": ["blue", "white"]}
