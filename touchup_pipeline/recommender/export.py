"""An index as two parquet tables."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from touchup_pipeline.errors import TouchupError
from touchup_pipeline.graph.format import FORMAT_KEY
from touchup_pipeline.graph.stored import EDGES_FILE, NODES_FILE
from touchup_pipeline.recommender.filters import read_attributes
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.recommender.nearest import Mask, unit_length
from touchup_pipeline.storage.atomic import written_aside

EXPORTED_EMBEDDINGS = "embeddings.parquet"
MODEL_KEY = "touchup.model_uri"
ROWS_PER_GROUP = 16_384
_COLUMNS = ["id", "label", "split"]


def export_index(
    index: Index, model_uri: str, folder: Path, is_trained: Mask, unit: bool = False
) -> list[Path]:
    """Write the embeddings and the edges into `folder`, and return the files.

    Args:
        index: The index to export.
        model_uri: Its version, which is stored in the parquet metadata.
        folder: The output directory.
        is_trained: The edges that the encoder has trained on, which all get the split `train`.
        unit: Whether to scale each vector to length 1, so that an inner product is a cosine.
    """
    embeddings, edges = folder / EXPORTED_EMBEDDINGS, folder / EDGES_FILE
    for file, mark in ((embeddings, MODEL_KEY), (edges, FORMAT_KEY)):
        if file.exists() and not (embeddings.exists() and _is_marked(file, mark)):
            raise TouchupError(f"{file} is not from an earlier export. Choose another folder.")
    nodes, width = (
        pq.read_table(index.folder / NODES_FILE, columns=_COLUMNS),
        index.vectors.shape[1],
    )
    nodes = nodes.cast(pa.schema(dict.fromkeys(_COLUMNS, pa.string())))
    for name, column in read_attributes(index.folder).items():
        while name in (*nodes.column_names, "embedding"):
            name += "_"
        nodes = nodes.append_column(name, column)
    schema = nodes.schema.insert(1, pa.field("embedding", pa.list_(pa.float32(), width)))
    schema = schema.with_metadata({"touchup.format": "1", MODEL_KEY: model_uri})
    with (
        written_aside(edges) as edges_aside,
        written_aside(embeddings) as aside,
        pq.ParquetWriter(aside, schema, use_dictionary=schema.names[2:]) as writer,
    ):
        _write_edges(index.folder / EDGES_FILE, edges_aside, is_trained)
        for start in range(0, len(nodes), ROWS_PER_GROUP):
            rows = index.vectors[start : start + ROWS_PER_GROUP]
            values = pa.array((unit_length(rows) if unit else rows).reshape(-1))
            vectors = pa.FixedSizeListArray.from_arrays(values, width)
            writer.write_table(nodes.slice(start, len(rows)).add_column(1, "embedding", vectors))
    return [embeddings, edges]


def _write_edges(source: Path, target: Path, is_trained: Mask) -> None:
    """A pair of a log can be in several splits. If they all become `train`, its rows are merged."""
    edges = pq.read_table(source)
    names, splits = edges.column_names, pc.if_else(is_trained, "train", edges["split"])
    is_relabeled = not splits.equals(edges["split"])
    edges = edges.set_column(names.index("split"), "split", splits)
    if is_relabeled and "weight" in names:
        keys, values = names[:3], names[3:]
        merged = edges.group_by(keys, use_threads=False).aggregate([(n, "max") for n in values])
        edges = merged.select([*keys, *(f"{name}_max" for name in values)]).rename_columns(names)
    metadata = {FORMAT_KEY: pq.read_metadata(source).metadata[FORMAT_KEY.encode()]}
    pq.write_table(edges.replace_schema_metadata(metadata), target)


def _is_marked(file: Path, key: str) -> bool:
    try:
        return key.encode() in (pq.read_metadata(file).metadata or {})
    except pa.ArrowInvalid:
        return False
