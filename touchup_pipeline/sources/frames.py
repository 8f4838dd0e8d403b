"""Store tables that another program holds in memory, so that they are read like any file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa

from touchup_pipeline.errors import SourceError
from touchup_pipeline.storage.atomic import written_aside


def write_frame(table: object, name: str, file: Path) -> None:
    """A partitioned Dagster asset gives a table for each partition."""
    parts = [table[key] for key in sorted(table)] if isinstance(table, Mapping) else [table]
    frame = pl.concat((_as_polars(part, name) for part in parts), how="diagonal_relaxed")
    with written_aside(file) as aside:
        frame.write_parquet(aside)


def _as_polars(table: Any, name: str) -> pl.DataFrame:
    if isinstance(table, pd.DataFrame):
        table = table.reset_index() if any(table.index.names) else table
        mixed = [c for c in table if pd.api.types.infer_dtype(table[c]).startswith("mixed-int")]
        return pl.from_pandas(table.astype(dict.fromkeys(mixed, "string")))
    if isinstance(table, pl.LazyFrame):
        return table.collect()
    if isinstance(table, pl.DataFrame | pa.Table):
        return pl.DataFrame(table)
    raise SourceError(
        f"The asset {name} gives {type(table).__name__}, and not a polars, pandas or Arrow table."
    )
