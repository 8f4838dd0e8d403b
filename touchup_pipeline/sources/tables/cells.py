"""How tools write booleans, missing values, integers and lists in a table's cells."""

import polars as pl

TRUE, FALSE = ["1", "1.0", "true", "yes"], ["0", "0.0", "false", "no"]
MISSING = ["none", "null", "na", "n/a", "#n/a", "<na>", "nan", "\\n"]
NEXT_ITEM = "\x1f"
"""Divides the items of a cell that holds a list."""

# As pandas writes a column of whole numbers once one of them is missing.
_WHOLE_FLOAT = r"^(-?\d+)\.0$"


def without_point(cells: pl.Series) -> pl.Series:
    """Turn `7.0` into `7`, if the whole column is written that way."""
    all_floats = cells.str.contains(_WHOLE_FLOAT).all()
    return cells.str.replace(_WHOLE_FLOAT, "$1") if all_floats else cells


def as_known_ids(cells: pl.Series, ids: pl.Series) -> pl.Series:
    """Turn `7.0` into `7`, unless `7.0` is itself one of `ids`."""
    if not cells.str.ends_with(".0").any():
        return cells
    return cells.zip_with(cells.is_in(ids.implode()), cells.str.replace(_WHOLE_FLOAT, "$1"))


def may_hold_lists(cells: pl.Series) -> bool:
    return bool((cells.str.starts_with("[") | cells.str.contains(NEXT_ITEM, literal=True)).any())


def as_items(cells: pl.Series, ids: pl.Series, split_plain_text: bool = False) -> pl.Series:
    """Each cell as a list of ids. As text, a list is `[1, 2]`, `['a', 'b']` or numpy's `[1 2]`.

    With `split_plain_text`, `a, b`, `a;b` and `a|b` are lists too, unless they are among `ids`.
    """
    cell = pl.col(cells.name)
    inside = cell.str.extract(r"(?s)^\[(.*)\]$")
    items = inside.str.extract_all(r"""'[^']*'|"[^"]*"|[^\s,]+""")
    unquoted = items.list.eval(pl.element().str.replace(r"""^['"](.*)['"]$""", "$1"))
    is_unknown = ~cell.is_in(ids.implode())
    is_plain_list = is_unknown & split_plain_text & ~cell.str.contains(NEXT_ITEM, literal=True)
    lists = (
        pl.when(is_unknown & inside.is_not_null())
        .then(unquoted)
        .when(is_plain_list)
        .then(cell.str.extract_all(r"[^\s,;|](?:[^,;|]*[^\s,;|])?"))
        .otherwise(cell.str.split(NEXT_ITEM))
    )
    return cells.to_frame().select(lists).to_series()


def numbered_classes(labels: pl.Series) -> pl.Series:
    """Among numbers, `1.0` is `1` and `NA` is no label. Among names, `NA` may be one."""
    present = labels.set(labels.str.to_lowercase().is_in(MISSING).fill_null(False), None)
    numbers = present.str.replace(_WHOLE_FLOAT, "$1")
    return numbers if numbers.str.contains(r"^-?\d+$").all() else labels
