"""The script that one would write for an Amazon dump: a parser per line, then pandas.

It builds the same graph as touchup, and borrows the markup stripper and the hashes to do so.
"""

import ast
import gzip
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.graph.splits import SPLIT_NAMES, DrawnSplits, cold_column
from touchup_pipeline.sources.text import SCRIPT, without_markup

_SCRIPT = re.compile(SCRIPT.replace("(?-u:", "(?a:"))
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def with_json(dump: Path, folder: Path) -> None:
    with gzip.open(dump, "rt", encoding="utf-8") as lines:
        rows = [
            _row(r, r.get("imageURLHighRes") or r.get("imageURL"), r["category"], r["also_buy"])
            for r in map(json.loads, lines)
        ]
    _write(rows, folder)


def with_literal_eval(dump: Path, folder: Path) -> None:
    with gzip.open(dump, "rt", encoding="utf-8") as lines:
        rows = [
            _row(r, [r.get("imUrl")], r["categories"][0], r.get("related", {}).get("also_bought"))
            for r in map(ast.literal_eval, lines)
        ]
    _write(rows, folder)


def _row(record: dict, images: list | None, categories: list, links: list | None) -> tuple:
    text = _clean(record.get("title")) or _clean(record.get("brand"))
    for part in (_clean(record.get("description")), _clean(record.get("feature"))):
        text += ("" if not (text and part) else " " if text[-1] in ".!?:;" else ". ") + part
    label = _clean_label(categories[1]) if len(categories) > 1 else None
    return record["asin"], text, images[0] if images else None, label, links


def _clean(field: str | list[str] | None) -> str:
    pieces = map(without_markup, field if isinstance(field, list) else [field])
    prose = (p for p in pieces if not (("(" in p or "=" in p) and _SCRIPT.search(p)))
    text = " ".join(p.rpartition('" />')[2] for p in prose).replace("\ufffd", " ")
    return " ".join((text if text.isprintable() else _CONTROL.sub(" ", text)).split())


_clean_label = cache(_clean)


def _write(rows: list[tuple], folder: Path) -> None:
    products = pd.DataFrame(rows, columns=["id", "text", "image", "label", "links"])
    nodes = products.drop(columns="links").drop_duplicates("id").sort_values("id")
    links = products[["id", "links"]].explode("links").dropna()
    index = pd.Index(nodes["id"])
    ends = np.sort([index.get_indexer(links["id"]), index.get_indexer(links["links"])], axis=0)
    edges = pd.DataFrame({"src": ends[0], "dst": ends[1]}).query("0 <= src < dst")
    edges = edges.drop_duplicates().sort_values(["src", "dst"])

    drawn = DrawnSplits(pl.from_pandas(nodes["id"]), SplitSettings())
    codes = drawn.of_edges(edges["src"].to_numpy(), edges["dst"].to_numpy())
    edges["split"] = pd.Categorical.from_codes(codes, SPLIT_NAMES)
    nodes["split"], nodes["cold"] = (
        drawn.of_nodes().to_numpy(),
        cold_column(drawn.cold_halves()).to_numpy(),
    )
    nodes.to_parquet(folder / "nodes.parquet", index=False)
    edges.to_parquet(folder / "edges.parquet", index=False)
