"""A Dagster project that has assets of its own, and adds touchup downstream of two of them.

dagster dev -f examples/team_project.py
"""

import random

import dagster as dg
import polars as pl

from touchup_pipeline import dataset_definitions

HOBBIES = [
    ("kite", "string", "windsock"),
    ("drum", "sticks", "earplugs"),
    ("tent", "lantern", "matches"),
    ("teapot", "biscuits", "strainer"),
]
COLORS = ("red", "green", "blue", "yellow", "black", "white", "orange", "purple", "gray", "pink")


@dg.asset
def products() -> pl.DataFrame:
    names = [f"{color} {thing}" for hobby in HOBBIES for thing in hobby for color in COLORS]
    return pl.DataFrame({"id": [name.replace(" ", "-") for name in names], "title": names})


@dg.asset
def orders() -> pl.DataFrame:
    """Made-up orders, each for the three things of one hobby."""
    draw = random.Random(0).choice
    rows = [
        (order, f"{draw(COLORS)}-{thing}") for order in range(600) for thing in HOBBIES[order % 4]
    ]
    return pl.DataFrame(rows, ["order_id", "item_id"], orient="row")


defs = dg.Definitions.merge(
    dg.Definitions(assets=[products, orders]),
    dataset_definitions(
        "shop",
        nodes=products.key,
        edges=orders.key,
        settings={
            "encoder": {"model": "google/bert_uncased_L-2_H-128_A-2"},
            "benchmark": {"models": []},
        },
    ),
)
