"""The columns of shop platforms' exports, where the usual names would be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

CELL = pl.col("cell")


@dataclass(frozen=True)
class DerivedColumn:
    value: pl.Expr
    """Computed from `CELL`, the column's own value, and the keys of `inputs`."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The other columns that `value` reads. One that the table lacks is null."""


@dataclass(frozen=True)
class ExportFormat:
    signature: tuple[str, ...] = ()
    """The columns that identify the format."""
    column_names: Mapping[str, str] = field(default_factory=dict)
    """Replaces the entries of `USUAL_NAMES`."""
    derived_columns: Mapping[str, DerivedColumn] = field(default_factory=dict)


def _derive_shopify_sku() -> DerivedColumn:
    """Without a SKU, a variant is named as in the orders, such as `Kite - Red / Small`."""
    options = {f"option{number}": f"Option{number} Value" for number in (1, 2, 3)}
    suffix = pl.concat_str(list(options), separator=" / ", ignore_nulls=True)
    title = pl.col("title").drop_nulls().first().over("handle")
    name = (
        pl.when(~suffix.is_in(["", "Default Title"]))
        .then(title + " - " + suffix)
        .otherwise("title")
    )
    # An apostrophe keeps a spreadsheet from reading a SKU as a number.
    sku = pl.coalesce(CELL.str.strip_prefix("'"), name)
    return DerivedColumn(sku, {"handle": "Handle", "title": "Title", **options})


EXPORT_FORMATS = (
    # Shopify's orders. `Name` is the order's number, and a SKU is optional.
    ExportFormat(
        ("Name", "Lineitem name"),
        {
            "user_column": "name",
            "item_column": "lineitem_sku lineitem_name",
            "text_columns": "lineitem_name",
        },
        {"Lineitem sku": DerivedColumn(pl.coalesce(CELL, "name"), {"name": "Lineitem name"})},
    ),
    # Shopify's products.
    ExportFormat(
        ("Handle", "Variant SKU"),
        {"id_column": "handle variant_sku"},
        {"Variant SKU": _derive_shopify_sku()},
    ),
    # WooCommerce's products. One without a SKU is referenced as `id:42`.
    ExportFormat(
        ("ID", "SKU", "Cross-sells"),
        {"image_column": "images"},
        {
            "SKU": DerivedColumn(pl.coalesce(CELL, "id:" + pl.col("id")), {"id": "ID"}),
            "Images": DerivedColumn(CELL.str.split(", ").list.first()),
        },
    ),
)
