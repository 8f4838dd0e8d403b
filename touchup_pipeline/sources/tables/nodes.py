"""Read node tables. Their text stays as typed, unless a column is HTML."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.files import names
from touchup_pipeline.sources.inputs import ColumnUse
from touchup_pipeline.sources.raw import fullest_records
from touchup_pipeline.sources.tables.cells import NEXT_ITEM, numbered_classes, without_point
from touchup_pipeline.sources.tables.node_columns import NodeColumns
from touchup_pipeline.sources.tables.splits import read_with_split, splits_in_names
from touchup_pipeline.sources.tables.table import PLACE, Table
from touchup_pipeline.sources.text import clean_text, join_text

_ROUNDED_BY_EXCEL = r"^\d[.,]\d+E\+\d\d$"


def read_nodes(
    tables: Sequence[Table],
    use: ColumnUse,
    dropped: dict[str, int],
    from_log: bool = False,
    id_column: str | None = None,
) -> pl.DataFrame:
    """With `from_log`, the tables are a log that repeats each item's content in its rows."""
    files, meanings = [table.file for table in tables], NodeColumns(tables, from_log, id_column)
    batches = []
    for table, split in zip(tables, splits_in_names(files), strict=True):
        columns = table.all_columns()
        wanted = meanings.wanted(columns, has_split=split is not None)
        if table is tables[0] and not from_log:
            meanings.inherit_product_values(wanted)
        use.note(table.file, columns.header, wanted)
        for batch in _batches(table, wanted, meanings, None if from_log else split, dropped):
            batches.append(batch.group_by(batch.columns).len("rows") if from_log else batch)
    if not any(map(len, batches)):
        raise SourceError(f"{names(files)}: there are no rows")
    nodes = pl.concat(batches, how="diagonal")
    if "label" in nodes.columns:
        nodes = nodes.with_columns(numbered_classes(nodes["label"]))
    _refuse_merging(nodes, tables, ids_are_sure=from_log or id_column is not None)
    if from_log:
        _refuse_text_of_rows(nodes, tables[0])
        nodes = fullest_records(nodes, pl.col("rows")).drop("rows")
    return nodes.with_columns(without_point(nodes["id"]))


def _refuse_merging(nodes: pl.DataFrame, tables: Sequence[Table], ids_are_sure: bool) -> None:
    """Rows of one id become one node, which is wrong if the ids are a guess or lost digits."""
    repeated = nodes.filter(pl.col("id").is_duplicated(), pl.col("text") != "")
    ids = repeated.unique(["id", "text"])["id"].sort()
    shared, files = ids.filter(ids.is_duplicated()), names([table.file for table in tables])
    for id in shared.filter(shared.str.contains(_ROUNDED_BY_EXCEL)).head(1):
        raise SourceError(
            f"{files}: different rows have the id {id!r}, as when a spreadsheet rounds long "
            "numbers. Save the ids as text."
        )
    if len(shared) and not ids_are_sure:
        columns = tables[0].all_columns()
        if not columns.present("id_column"):
            taken = columns.possible_ids()[0]
            raise columns.refusal(
                f"no id column. In {taken!r}, different rows have {shared[0]!r}. Name the ids "
                "with source.id_column.",
                {"To make one node of such rows": {"id_column": taken}},
            )


def _refuse_text_of_rows(nodes: pl.DataFrame, table: Table) -> None:
    """A review or a customer's name differs from row to row, where an item's name does not."""
    texts = nodes.filter(pl.col("text") != "").group_by("id", "text").agg(pl.sum("rows"))
    items = texts.group_by("id").agg(total=pl.sum("rows"), commonest=pl.max("rows"))
    repeats, agreeing = (int((items[name] - 1).sum()) for name in ("total", "commonest"))
    if agreeing < repeats / 2 and table.settings.text_columns is None:
        columns = table.columns()
        raise columns.refusal(
            "no table of nodes, and this log's text differs among the rows of one item, as "
            "reviews do. Add a table of the items, or name their text with source.text_columns.",
            {
                f"To take each item's commonest {column!r}": {"text_columns": column}
                for column in columns.present("text_columns")
            },
        )


def _batches(
    table: Table,
    wanted: dict[str, str],
    meanings: NodeColumns,
    split: str | None,
    dropped: dict[str, int],
) -> Iterator[pl.DataFrame]:
    texts = [key for key in wanted if key.startswith("text")]
    html = [key for key in texts if meanings.is_html(wanted[key])]
    for batch in read_with_split(table, wanted, "split_column", split):
        if meanings.from_log:
            batch = batch.drop_nulls("id")  # counted when the log is read
        elif (missing_count := batch["id"].null_count()) and meanings.has_other_id(wanted["id"]):
            dropped["node_rows_without_id"] = dropped.get("node_rows_without_id", 0) + missing_count
            batch = batch.drop_nulls("id")
        table.refuse(batch, pl.col("id").is_null(), "the row has no id")
        batch = batch.with_columns(clean_text(batch[key]).alias(key) for key in html)
        text = join_text(*texts) if texts else pl.lit("")
        batch = batch.with_columns(text=text).drop(PLACE, *texts)
        if "image" in wanted:
            batch = batch.with_columns(_image_from(table.file.path.parent))
        # Line ends within a cell depend on what saved the file.
        plain = pl.col("^(text|label)$").str.replace_many({"\r\n": "\n", NEXT_ITEM: " "})
        yield batch.with_columns(plain)


def _image_from(folder: Path) -> pl.Expr:
    image = pl.col("image").str.split(NEXT_ITEM).list.first()
    absolute = image.str.contains(r"^(?:[a-zA-Z][a-zA-Z0-9+.-]*:|/|\\\\)")
    relative = image.str.replace_all("\\", "/", literal=True).str.strip_prefix("./")
    return pl.when(absolute).then(image).otherwise(f"{folder.absolute().as_posix()}/" + relative)
