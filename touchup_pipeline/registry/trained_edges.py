"""Find the edges of a version's index that its served encoder has trained on."""

import numpy as np
import polars as pl
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from touchup_pipeline.recommender.index import Index
from touchup_pipeline.registry.lineage import ROWS_TAG, EncoderLineage, StableKeys
from touchup_pipeline.registry.versions import INDEXED_GRAPH_TAG, REFIT_TAG, Versions


def find_trained_edges(
    versions: Versions, version: ModelVersion, index: Index
) -> NDArray[np.bool_]:
    """Return a mask over the rows of the index's edge file.

    Held-out edges are trained on by a refit, or when the split has changed since training.
    """
    edges = pl.read_parquet(index.graph.edges_path)
    if REFIT_TAG in version.tags:
        return np.ones(len(edges), np.bool_)
    is_train = (edges["split"] == "train").to_numpy()
    if version.tags.get("dataset_fingerprint") == version.tags[INDEXED_GRAPH_TAG]:
        return is_train
    trained_until = version.tags.get(ROWS_TAG, "hashed")
    if trained_until != "hashed" and "time" in edges.columns:
        return np.asarray(is_train | (edges["time"].to_physical() < int(trained_until)).to_numpy())
    keys = np.load(versions.trained_edges_file(version), mmap_mode="r")
    lineage = EncoderLineage(StableKeys(index.graph), keys)
    return is_train | lineage.has_edges(edges.select("src", "dst").to_numpy().T)
