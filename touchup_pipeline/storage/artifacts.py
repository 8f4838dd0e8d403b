"""The files that stages write, and how to open them."""

from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.encoders.settings import Modality
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.storage.outputs import StageOutput

EMBEDDINGS_FILE = "embeddings.npy"
KEYS_FILE = "content_keys.npy"
ENCODER_FOLDER = "encoder"
BENCHMARKS_FILE = "benchmarks.parquet"
SUMMARY_FILE = "summary.parquet"
RECOMMENDATIONS_FILE = "recommendations.parquet"
REPORT_FILE = "report.html"

PRETRAINED = "pretrained"
"""The value of the encoder's tag `weights` when finetuning left them unchanged."""
STATIC_TAG = "static"
"""Embeddings have this tag if a static encoder made them."""
INPUTS = "inputs"
"""The graph's tag that lists, in lines of text, the files and columns used and not used."""
ATTRIBUTES = "attributes"
"""The graph's tag with a digest of the nodes' other columns, which its version leaves out."""
IMAGE_STATS = "image_stats"
"""The graph's tag that tells whether any image file was written since."""


def read_graph(output: StageOutput) -> StoredGraph:
    return StoredGraph(output.folder, cast(Modality, output.record.tags["modality"]))


def read_vectors(path: Path) -> NDArray[np.float32]:
    # Copy-on-write leaves the file alone, and lets torch use the rows in place.
    vectors: NDArray[np.float32] = np.load(path, mmap_mode="c")
    return vectors


def read_embeddings(folder: Path) -> NDArray[np.float32]:
    return read_vectors(folder / EMBEDDINGS_FILE)
