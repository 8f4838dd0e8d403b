"""A graph from the user's own tables."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

import polars as pl

from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.inputs import ColumnUse
from touchup_pipeline.sources.raw import RawGraph
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.attributes import read_attributes
from touchup_pipeline.sources.tables.cells import as_items
from touchup_pipeline.sources.tables.delimited import DelimitedTable
from touchup_pipeline.sources.tables.edges import find_ends, read_edges
from touchup_pipeline.sources.tables.formats import open_tables
from touchup_pipeline.sources.tables.interactions import read_log
from touchup_pipeline.sources.tables.log_columns import bipartite_ends
from touchup_pipeline.sources.tables.node_columns import find_referenced_id_column
from touchup_pipeline.sources.tables.nodes import read_nodes
from touchup_pipeline.sources.tables.split_lists import with_listed_splits
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.values import all_cells


def read_tables(dump: Dump, settings: SourceSettings) -> RawGraph:
    tables, use = open_tables(dump.nodes, settings), ColumnUse()
    is_one_table = dump.nodes == dump.links
    from_log = is_one_table and _is_log(tables[0])
    dropped: dict[str, int] = {}
    nodes = read_nodes(tables, use, dropped, from_log)
    link_tables = _open_link_tables(dump.links, settings, nodes["id"])
    if not from_log and settings.id_column is None:
        default_id = use.meanings[tables[0].file]["id"][0]
        link_ids = _sample_link_ids(link_tables, nodes["id"], is_one_table)
        id_column = find_referenced_id_column(tables, default_id, nodes["id"], link_ids)
        if id_column != default_id:
            tables, use, dropped = open_tables(dump.nodes, settings), ColumnUse(), {}
            nodes = read_nodes(tables, use, dropped, id_column=id_column)
    attributes = None if from_log else read_attributes(tables, use)
    has_split = "split" in nodes.columns and nodes["split"].count()
    if dump.splits and settings.split_column is None and not has_split:
        nodes = with_listed_splits(nodes, dump.splits, settings)
        use.whole_files |= dict.fromkeys(dump.splits, "the ids of a split's nodes")
    return replace(_read_links(nodes, link_tables, use, dropped), attributes=attributes)


def link_by_tables(
    nodes: pl.DataFrame, files: Sequence[InputFile], settings: SourceSettings
) -> RawGraph:
    """Those nodes with the links of edge tables, or of a log."""
    return _read_links(nodes, _open_link_tables(files, settings, nodes["id"]), ColumnUse(), {})


def _open_link_tables(
    files: Sequence[InputFile], settings: SourceSettings, ids: pl.Series
) -> list[Table]:
    tables = open_tables(files, settings)
    for table in () if _is_log(tables[0]) else tables:
        if isinstance(table, DelimitedTable):
            table.allow_bare_edge_list(ids)
    return tables


def _sample_link_ids(tables: Sequence[Table], ids: pl.Series, is_node_table: bool) -> pl.Series:
    """Return the distinct ids in the first batch of links."""
    columns = tables[0].columns()
    if _is_log(tables[0]):
        references = columns.all("item_column")[:1]
    else:
        references = list(find_ends(tables[0], columns, is_node_table).values())
    batches = [
        as_items(cells.unique(), ids, is_node_table).explode(empty_as_null=False)
        for column in references
        for cells in islice(filter(len, all_cells(tables, column)), 1)
    ]
    return pl.concat([pl.Series("cell", dtype=pl.String), *batches]).unique()


def _read_links(
    nodes: pl.DataFrame, tables: Sequence[Table], use: ColumnUse, dropped: dict[str, int]
) -> RawGraph:
    """`use` has the nodes' columns."""
    settings, ids = tables[0].settings, nodes["id"]
    is_log, ends = _is_log(tables[0]), None
    if is_log and not (settings.user_column or settings.item_column):
        id_column = next((meanings["id"][0] for meanings in use.meanings.values()), None)
        ends = bipartite_ends(tables, ids, id_column)
    if is_log and not ends:
        log = read_log(tables, ids, dropped, use)
        return RawGraph(nodes, log, "split" in log.rows.columns, dropped=dropped, columns=use)
    batches = read_edges(tables, ids, dropped, use, ends)
    first = list(islice(batches, 1))  # all of them have a split, or none has
    split_given = any("split" in batch.columns for batch in first)
    return RawGraph(
        nodes, chain(first, batches), split_given, handmade=True, dropped=dropped, columns=use
    )


def _is_log(table: Table) -> bool:
    settings = table.settings
    return table.columns().role() == "interactions" or bool(
        settings.user_column or settings.item_column
    )
