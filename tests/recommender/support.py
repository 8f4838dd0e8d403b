"""Build an index from a log, with given vectors in place of an encoder."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from touchup_pipeline.config import Dataset
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.catalog import Words
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.stages.ingest import build_graph, dump_fingerprint
from touchup_pipeline.storage.artifacts import EMBEDDINGS_FILE, KEYS_FILE


def write_log_graph(root, orders, texts, **sections):
    """Item `n{i}` has the text `texts[i]`. Each keyword is a section of the dataset's settings."""
    directory = Path(tempfile.mkdtemp(dir=root))
    (source_directory := directory / "source").mkdir()
    nodes = pl.DataFrame({"id": [f"n{item}" for item in range(len(texts))], "text": texts})
    nodes.write_parquet(source_directory / "nodes.parquet")
    orders.write_parquet(source_directory / "edges.parquet")
    dataset = replace(Dataset(SourceSettings(path=str(source_directory))), **sections)
    dump = locate_dump(dataset.source, directory)
    build_graph(directory, dump, dump_fingerprint(dump), dataset, directory)
    return StoredGraph(directory)


@patch("touchup_pipeline.recommender.training.STEPS", 20)
def write_index(graph):
    """The vectors are random, and the ranker is fitted briefly."""
    vectors = np.random.default_rng(0).normal(size=(graph.num_nodes, 8)).astype(np.float32)
    np.save(graph.folder / EMBEDDINGS_FILE, vectors)
    np.save(graph.folder / KEYS_FILE, graph.content_keys)
    builder = RecommenderBuilder(graph, Words.of(graph))
    ranker = builder.fit(builder.search(graph.folder))
    (directory := graph.folder / "index").mkdir()
    for file in builder.index_files(graph.folder, ranker, "tables", directory):
        if file.parent != directory:
            shutil.copy(file, directory)
    return Index(directory)
