"""Read a log of what was bought or reviewed."""

from collections.abc import Iterator, Sequence

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.graph.hashing import hash_ids
from touchup_pipeline.graph.ids import IdIndex
from touchup_pipeline.graph.stored import EDGE_SPLITS
from touchup_pipeline.sources.files import names
from touchup_pipeline.sources.inputs import ColumnUse
from touchup_pipeline.sources.raw import RawLog
from touchup_pipeline.sources.tables.cells import MISSING, as_known_ids
from touchup_pipeline.sources.tables.delimited import DelimitedTable
from touchup_pipeline.sources.tables.filters import RowFilter
from touchup_pipeline.sources.tables.link_rows import read_link_rows
from touchup_pipeline.sources.tables.log_columns import GROUPS, find_log_columns, other_columns
from touchup_pipeline.sources.tables.parent_rows import find_parent_columns, inherit_parent_values
from touchup_pipeline.sources.tables.profile import profile_columns
from touchup_pipeline.sources.tables.reversals import Rule, drop_reversals, find_reversal_rules
from touchup_pipeline.sources.tables.suggestions import find_group_profile, suggest_link_columns
from touchup_pipeline.sources.tables.table import Table

_NOBODY = [*MISSING, "guest", "anonymous", "unknown", "undefined", "(not set)", "-", "-1", "-1.0"]


def read_log(
    tables: Sequence[Table], ids: pl.Series, dropped: dict[str, int], use: ColumnUse
) -> RawLog:
    items, row_filter = ids.unique().sort(), RowFilter(tables, dropped)
    files, previously_dropped = names([table.file for table in tables]), sum(dropped.values())
    wanted = [_require_columns(tables, table, items) | row_filter.wanted(table) for table in tables]
    wanted = [own | more for own, more in zip(wanted, other_columns(tables, wanted), strict=True)]
    rules: dict[str, Rule] = {}
    for column, rule in find_reversal_rules(tables[0].columns()).items():
        if _is_readable(tables, column):
            key = f"reversals{len(rules)}"
            rules[key] = rule
            wanted = [own | {key: column} for own in wanted]
    _inherit_order_values(tables, wanted[0])
    batches = (
        drop_reversals(batch, rules, dropped)
        for _, batch in read_link_rows(tables, wanted, row_filter, dropped)
    )
    rows = pl.concat([pl.DataFrame(), *_compact(batches, items)], how="diagonal")
    if rows.is_empty():
        hint = " Set source.where=[] to keep returns and negative ratings." if rules else ""
        had_rows = sum(dropped.values()) > previously_dropped
        cause = f"every row was dropped.{hint}" if had_rows else "there are no rows"
        raise SourceError(f"{files}: {cause}")
    dropped["interactions_with_unknown_ids"] = rows["item"].null_count()
    rows = rows.drop_nulls("item")
    if rows.is_empty():
        has_text = len(tables) == 1 and tables[0].columns().content()
        hint = " To use the log's own text, give its file as the source." if has_text else ""
        raise SourceError(f"{files}: no row names a node's id, such as {items[0]!r}.{hint}")
    groups = _groups_in_use(rows)
    for table, own in zip(tables, wanted, strict=True):
        own = {key: column for key, column in own.items() if key in groups or key not in GROUPS}
        use.note(table.file, table.columns().header, own)
    is_order = pl.col("order").is_not_null() if "order" in groups else False
    rows = rows.select(pl.exclude(GROUPS), group=pl.coalesce(groups), is_order=is_order)
    dropped["interactions_without_user"] = rows["group"].null_count()
    if rows["group"].null_count() > len(rows) / 2 and tables[0].settings.user_column is None:
        _reject_sparse_groups(tables, wanted[0], wanted[0][groups[0]])
    return RawLog(rows.drop_nulls("group"), items)


def _require_columns(tables: Sequence[Table], table: Table, items: pl.Series) -> dict[str, str]:
    columns = table.columns()
    if not (wanted := find_log_columns(tables, columns)):
        raise columns.refusal(
            "no columns for a user and an item (source.user_column and source.item_column).",
            suggest_link_columns([table], items),
        )
    return wanted


def _is_readable(tables: Sequence[Table], column: str) -> bool:
    """A parquet or JSON column without a sample may be nested."""
    is_scalar = column in tables[0].sample or isinstance(tables[0], DelimitedTable)
    return is_scalar and all(column in table.columns().header for table in tables)


def _inherit_order_values(tables: Sequence[Table], wanted: dict[str, str]) -> None:
    """Give each row of an order the values that only one of them has, such as its status."""
    key = wanted.get("order") or (tables[0].settings.user_column and wanted["user"])
    if order := profile_columns(tables[:1]).get(key or ""):
        columns = set(wanted.values()) - {order.name, wanted["item"]}
        inherit_parent_values(
            tables, order.name, columns & {*find_parent_columns(tables[0], order)}
        )


def _reject_sparse_groups(tables: Sequence[Table], wanted: dict[str, str], sparse: str) -> None:
    """Raise if another column could group the rows that would be dropped."""
    item = profile_columns(tables).get(wanted["item"])
    if item and (group := find_group_profile(tables, item)) and group.name not in wanted.values():
        options = {f"To group the rows by {group.name!r}": {"user_column": group.name}}
        raise tables[0].columns().refusal(f"most rows have no value in column {sparse!r}.", options)


def _compact(batches: Iterator[pl.DataFrame], items: pl.Series) -> Iterator[pl.DataFrame]:
    """Numbers in the place of all text, in a fraction of the memory."""
    index = IdIndex(items)
    for batch in batches:
        yield batch.select(
            *(_hashed(batch[name], seed) for seed, name in enumerate(GROUPS) if name in batch),
            index.rows(as_known_ids(batch["item"], items)),
            pl.col("^time$"),
            pl.col("^split$").cast(pl.Enum(EDGE_SPLITS)),
        )


def _hashed(ids: pl.Series, seed: int) -> pl.Series:
    """Null where the id stands for nobody."""
    encoded = ids.rechunk().to_arrow().dictionary_encode()
    distinct = pl.Series(encoded.dictionary, dtype=pl.String)
    hashes = pl.Series(ids.name, hash_ids(distinct, seed))
    hashes = hashes.set(distinct.str.to_lowercase().is_in(_NOBODY), None)
    return hashes.gather(pl.Series(encoded.indices))


def _groups_in_use(rows: pl.DataFrame) -> list[str]:
    """Return `GROUPS` by priority. Where no order has two items, it only numbers the rows."""
    groups = [name for name in GROUPS if name in rows.columns]
    if "session" in groups and rows["user"].count() < rows["session"].count() / 2:
        groups[-2:] = ["session", "user"]
    if len(groups) == 1 or "order" not in groups:
        return groups
    has_two = pl.col("item").min() != pl.col("item").max()
    for some in (rows.head(100_000), rows):  # the first rows nearly always settle it
        orders = some.lazy().drop_nulls("order").group_by("order").agg(has_two)
        if orders.select(pl.col("item").any()).collect().item():
            return groups
    return groups[1:]
