"""Read a source's graph together with vectors that the user has made for its nodes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from touchup_pipeline.errors import SourceError
from touchup_pipeline.graph.build import SourceGraph
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.readers import READERS, source_graph
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.cells import without_point
from touchup_pipeline.sources.tables.formats import open_table, open_tables
from touchup_pipeline.sources.tables.reader import link_by_tables
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.storage.artifacts import EMBEDDINGS_FILE, KEYS_FILE


@dataclass(frozen=True)
class FeaturedGraph:
    graph: SourceGraph
    vectors: NDArray[Any]
    rows: NDArray[np.int64]
    """Each node's row among the vectors, or -1."""


def read_with_features(settings: SourceSettings, downloads: Path, file: Path) -> FeaturedGraph:
    """The rows of a `.npy` file follow the source's nodes. A parquet file names its own."""
    ids, vectors = _read_npy(file) if file.suffix.lower() == ".npy" else _read_parquet(file)
    dump = _locate(settings, downloads, None if ids is None else file)
    if dump.kind == "tables" and dump.nodes != dump.links:
        nodes = pl.concat(map(_ids, open_tables(dump.nodes, settings)))
        table = pl.DataFrame({"id": nodes, "text": nodes})  # the nodes need no content here
        raw = link_by_tables(table, dump.links, settings)
    else:
        raw = READERS[dump.kind](dump, settings)
    graph = source_graph(raw, dump, settings)
    if file.name == EMBEDDINGS_FILE and file.with_name(KEYS_FILE).exists():
        ids = graph.nodes["id"]  # a run's own embeddings follow the stored graph
    elif ids is None and dump.nodes == dump.links:
        raise SourceError(f"{file}: this source has no list of nodes. Give parquet with ids.")
    ids = raw.nodes["id"] if ids is None else ids
    if len(ids) != len(vectors):
        raise SourceError(f"{file} has {len(vectors):,} rows, for {len(ids):,} nodes.")
    firsts = ids.is_first_distinct()
    rows = graph.nodes["id"].replace_strict(ids.filter(firsts), firsts.arg_true(), default=-1)
    if rows.max() == -1:
        raise SourceError(
            f"{file}: its ids look like {ids[0]!r}, and match no node, such as "
            f"{graph.nodes['id'][0]!r}."
        )
    return FeaturedGraph(graph, vectors, rows.cast(pl.Int64).to_numpy())


def _locate(settings: SourceSettings, downloads: Path, file_with_ids: Path | None) -> Dump:
    """Vectors that have ids can stand in for the table of nodes."""
    try:
        return locate_dump(settings, downloads)
    except SourceError:
        if file_with_ids is None or settings.nodes:
            raise
    return locate_dump(replace(settings, nodes=str(file_with_ids.resolve())), downloads)


def _read_npy(file: Path) -> tuple[None, NDArray[Any]]:
    try:
        vectors = np.load(file, mmap_mode="c")
    except ValueError, EOFError:
        vectors = None
    if not isinstance(vectors, np.ndarray) or vectors.ndim != 2 or vectors.dtype.kind not in "biuf":
        raise SourceError(f"{file}: expected an array of numbers, with a row for each node.")
    return None, vectors


def _read_parquet(file: Path) -> tuple[pl.Series, NDArray[Any]]:
    if InputFile(file).head(4) != b"PAR1":
        raise SourceError(f"{file}: vectors must be in a .npy file, or in a parquet file with ids.")
    table = open_table(InputFile(file), SourceSettings(str(file)))
    ids = _ids(table)
    values = pl.read_parquet(file, glob=False).drop(table.columns().possible_ids()[0])
    lists, numbers = (
        values.select(kind) for kind in (cs.list(cs.numeric()) | cs.array(cs.numeric()), cs.float())
    )
    if lists.width > 1 or not (lists.width or numbers.width):
        raise SourceError(
            f"{file}: expected one column of vectors, or a column of floats for each dimension. "
            f"Its other columns are {values.columns}."
        )
    if not lists.width:
        return ids, numbers.to_numpy()
    column = lists.to_series().cast(pl.List(pl.Float32))
    widths = column.list.len()
    if widths.n_unique() > 1 or widths.has_nulls():
        raise SourceError(f"{file}: the vectors in {column.name!r} are not all of one length.")
    return ids, column.list.to_array(widths[0]).to_numpy(writable=True)


def _ids(table: Table) -> pl.Series:
    columns = table.all_columns()
    if not (names := columns.possible_ids()):
        raise table.file.error(f"no id column among {list(columns.header)}. Name one `id`.")
    batches = [batch["id"] for batch in table.read({"id": names[0]})]
    if not batches:
        raise table.file.error("there are no rows")
    return without_point(pl.concat(batches))
