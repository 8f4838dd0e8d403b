"""A split of the nodes that is given as files of ids, such as train.txt and test.txt."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import Block, read_blocks
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.cells import as_known_ids
from touchup_pipeline.sources.tables.delimited import DelimitedTable
from touchup_pipeline.sources.tables.formats import open_table
from touchup_pipeline.sources.tables.splits import split_in_name
from touchup_pipeline.sources.tables.table import PLACE, Table
from touchup_pipeline.sources.tables.usual_names import PANDAS_INDEX

_TITLE = re.compile(r"0|[a-z_]+( ids?)?", re.IGNORECASE)  # pandas calls an unnamed column 0
_HINT = "A split's file lists node ids, one on each line, or is an edge table with a header."
_DO_WITHOUT = {"To do without these lists": {"split_column": ""}}


def with_listed_splits(
    nodes: pl.DataFrame, files: Sequence[InputFile], settings: SourceSettings
) -> pl.DataFrame:
    """Without a list for training, the nodes that no list names train."""
    split = pl.repeat(None, len(nodes), dtype=pl.String, eager=True)
    for file in files:
        name, table = split_in_name(file), open_table(file, settings)
        others = nodes["id"].filter(split != name).implode()
        for batch in _listed(table, nodes["id"]):
            batch = batch.with_columns(as_known_ids(batch["id"], nodes["id"]))
            unknown = ~pl.col("id").is_in(nodes["id"].implode())
            table.refuse(batch, unknown, f"no node has the id {{id}}. {_HINT}", _DO_WITHOUT)
            table.refuse(batch, pl.col("id").is_in(others), "{id} is also in another split's list")
            split = split.set(nodes["id"].is_in(batch["id"].implode()), name)
    has_train = "train" in map(split_in_name, files)
    return nodes.with_columns(split=split if has_train else split.fill_null("train"))


def _listed(table: Table, ids: pl.Series) -> Iterator[pl.DataFrame]:
    column = _id_column(table)
    if not isinstance(table, DelimitedTable):
        only = table.header()[0] if len(table.header()) == 1 else None
        if not (column := column or only):
            raise table.columns().refusal(f"no id column. {_HINT}", _DO_WITHOUT)
        yield from table.read({"id": column})
        return
    lines = _lines(table, ids)
    if lines.is_empty() or (first := lines["id"][0]) in ids:
        yield lines
    elif _TITLE.fullmatch(first):
        yield lines[1:]
    elif column and column in first:
        yield from table.read({"id": column})
    else:
        yield lines


def _id_column(table: Table) -> str | None:
    columns = table.columns()
    usual = replace(columns, settings=replace(table.settings, id_column=None)).possible_ids()
    series = ["0"] if columns.header == [PANDAS_INDEX[0], "0"] else []
    found = [*columns.present("id_column"), *usual, *series]
    return next((column for column in found if column not in PANDAS_INDEX), None)


def _lines(table: Table, ids: pl.Series) -> pl.DataFrame:
    """Each whole line is an id, which may hold a comma or a space."""
    blocks = [block.lines() for block in read_blocks(table.file, table.settings.encoding)]
    lines = pl.concat(blocks or [Block(table.file, 1, b"").lines()])
    line = pl.col("line").str.strip_chars()
    is_id = line.is_in(ids.implode())
    unquoted = line.str.extract(r'^"(.*)"$').str.replace_all('""', '"').fill_null(line)
    lines = lines.filter(is_id | ((line != "") & ~line.str.starts_with("#")))
    return lines.select(
        pl.col("number").alias(PLACE), id=pl.when(is_id).then(line).otherwise(unquoted)
    )
