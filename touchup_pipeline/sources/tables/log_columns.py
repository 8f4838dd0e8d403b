"""What the columns of a log mean, and whether a table of users and items is a log at all."""

from collections.abc import Sequence

import polars as pl

from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.link_rows import optional_columns
from touchup_pipeline.sources.tables.profile import profile_columns
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.usual_names import (
    ORDER_NAME,
    OUTCOME_WORDS,
    USUAL_NAMES,
    is_group_name,
    words,
)
from touchup_pipeline.sources.tables.values import all_cells, are_numbers, share

GROUPS = ("order", "user", "session")
"""A row belongs to the first of these that it has a value for."""


def find_log_columns(tables: Sequence[Table], columns: Columns) -> dict[str, str]:
    """Return `item` and any of `GROUPS`, or nothing if `columns` lacks either kind."""
    item, profiles = columns.optional("item_column"), profile_columns(tables)
    export_orders = columns.named(columns.export_format.column_names.get("user_column", ""))
    candidates = columns.all("user_column")
    orders = [c for c in candidates if c in export_orders or is_group_name(c, [ORDER_NAME])]
    if columns.settings.user_column is None and item in profiles:
        # A column such as `Order` or `visitor` is used only if its values support that.
        usual = {c for name in USUAL_NAMES["user_column"].split() for c in columns.named(name)}
        candidates = [
            name
            for name in dict.fromkeys([*candidates, *filter(is_group_name, profiles)])
            if name in {*usual, *export_orders}
            or (name in profiles and profiles[name].can_group(profiles[item]))
        ]
    users = [name for name in candidates if name not in orders]
    orders = [name for name in candidates if name in orders]
    orders.sort(key=lambda name: name not in profiles)
    # Of the other columns of users, the most complete one stands in where the first is empty.
    sizes = {name: len(profile.rows) for name, profile in profiles.items()}
    sessions = sorted(users[1:], key=lambda name: -sizes.get(name, 0))
    groups = {key: c[0] for key, c in zip(GROUPS, (orders, users, sessions), strict=True) if c}
    return groups | {"item": item} if item and groups else {}


def other_columns(tables: Sequence[Table], used: Sequence[dict[str, str]]) -> list[dict[str, str]]:
    """Each table's columns for the time, the label and the split, where the log has them."""
    headers = [table.columns() for table in tables]
    if tables[0].settings.weight_column:
        raise headers[0].refusal(
            "source.weight_column is for edge tables, and this is a log, whose pairs are weighed "
            "by how often they occur. To leave rows out, use source.where."
        )
    # A log has many flags, such as is_gift, that do not undo its row.
    return optional_columns(tables, headers, used, lambda c: bool(words(c) & OUTCOME_WORDS))


def bipartite_ends(
    tables: Sequence[Table], ids: pl.Series, id_column: str | None
) -> dict[str, str] | None:
    """The user and item columns as `src` and `dst`, if the users are nodes too."""
    columns = tables[0].columns()
    wanted = find_log_columns(tables, columns)
    if "user" not in wanted or id_column in columns.named(wanted["item"]):
        return None
    user, item = wanted["user"], wanted["item"]
    users = next(all_cells(tables, user), pl.Series(dtype=pl.String)).unique()
    if share(users.is_in(ids.implode())) <= 0.5:
        return None
    if not are_numbers(users):
        return {"src": user, "dst": item}
    # Users and items are often both numbered from 1, and then some number is one of each.
    if any(items.is_in(users.implode()).any() for items in all_cells(tables, item)):
        return None
    raise columns.refusal(
        f"the numbers in column {user!r} are also ids of nodes.",
        {
            "If the users are nodes": {"src_column": user, "dst_column": item},
            "If only the items are": {"user_column": wanted.get("order", user)},
        },
    )
