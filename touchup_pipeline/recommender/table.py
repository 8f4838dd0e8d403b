"""Write every item's recommendations as one table."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from joblib import Parallel, delayed
from pyarrow.csv import CSVWriter

from touchup_pipeline.errors import require
from touchup_pipeline.graph.indexing import Nodes, ragged_range
from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.export import MODEL_KEY
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.recommender.sparse import Values
from touchup_pipeline.runtime.memory import reusing_memory, tune_own_process
from touchup_pipeline.runtime.progress import progress_bar
from touchup_pipeline.storage.atomic import written_aside

NODES_PER_TASK = 2_048
MIN_TASKS_FOR_WORKERS = 3
SCHEMA = pa.schema(
    {"id": pa.string(), "rank": pa.int32(), "recommended_id": pa.string(), "score": pa.float32()}
)
_FORMULA = r"^(\s*(?:=|[-+@].*[(|!]))"


def check_table_name(file: Path) -> None:
    require(
        file.suffix.lower() in (".parquet", ".csv") and not file.is_dir(),
        f"{file}: name a file that ends in .parquet or .csv.",
    )


def write_recommendations(index: Index, model_uri: str, selection: Selection, file: Path) -> int:
    """Return the number of rows."""
    ids, written = index.items.ids, 0
    schema = SCHEMA.with_metadata({"touchup.format": "1", MODEL_KEY: model_uri})
    if is_csv := file.suffix.lower() == ".csv":
        ids = pc.replace_substring_regex(ids, _FORMULA, r"'\1")  # a spreadsheet would run them
    with (
        written_aside(file) as aside,
        (CSVWriter if is_csv else pq.ParquetWriter)(aside, schema) as writer,
    ):
        for nodes, ranks, recommended, scores in _in_parallel(index, selection):
            columns = [ids.take(nodes), ranks, ids.take(recommended), scores]
            writer.write_table(pa.table(columns, schema=schema))
            written += len(nodes)
    return written


def _in_parallel(index: Index, selection: Selection) -> Iterator[tuple[Any, ...]]:
    """Worker processes map the same index files, so they share its memory."""
    total = len(index.items)
    tasks = np.split(np.arange(total), range(NODES_PER_TASK, total, NODES_PER_TASK))
    if len(tasks) < MIN_TASKS_FOR_WORKERS:
        yield from (_rows(index, nodes, selection) for nodes in tasks)
        return
    parts = Parallel(-1, return_as="generator")(
        delayed(_rows_in_worker)(index.folder, nodes, selection) for nodes in tasks
    )
    with progress_bar("ranking", total, "items") as bar:
        for nodes, part in zip(tasks, parts, strict=True):
            bar.update(len(nodes))
            yield part


_open_once = lru_cache(1)(Index)


def _rows_in_worker(folder: Path, nodes: Nodes, selection: Selection) -> tuple[Any, ...]:
    tune_own_process()
    with reusing_memory():
        return _rows(_open_once(folder), nodes, selection)


def _rows(index: Index, nodes: Nodes, selection: Selection) -> tuple[Nodes, Nodes, Nodes, Values]:
    recommended, scores = zip(*index.recommender.for_each(nodes, selection), strict=True)
    owners, places = ragged_range(np.array(list(map(len, scores))))
    return nodes[owners], places + 1, np.concatenate(recommended), np.concatenate(scores)
