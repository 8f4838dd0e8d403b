"""Rank items that no user has rated yet, by the protocol of beeFormer (RecSys 2024).

    python -m benchmarks.quality.cold_items DIRECTORY [--frozen MODEL...]

DIRECTORY holds `past/`, a source with `items.parquet` and `ratings.parquet`, and `test.parquet`
with the ratings of the test items. A user's score for a test item is the sum of its cosines to
the items that the user rated in the past.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from benchmarks.timing import timed
from touchup_pipeline import load_encoder
from touchup_pipeline.encoders.settings import STATIC_MODEL
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.recommender.nearest import unit_length
from touchup_pipeline.registry.versions import Versions
from touchup_pipeline.storage.artifacts import read_embeddings
from touchup_pipeline.storage.home import Home

DATASET_NAME = "cold_items"
RECALL_CUTOFF, NDCG_CUTOFF = 20, 100


def score_vectors(directory: Path, ids: list[str], vectors: np.ndarray) -> str:
    past, test = (
        pl.read_parquet(directory / name).select(
            "user_id", item=pl.col("item_id").replace_strict(ids, range(len(ids)))
        )
        for name in ("past/ratings.parquet", "test.parquet")
    )
    shape = (1 + max(past["user_id"].max(), test["user_id"].max()), len(ids))
    histories, targets = (
        csr_array((np.ones(len(rows), np.float32), tuple(rows.to_numpy().T)), shape)
        for rows in (past, test)
    )
    users = np.intersect1d(past["user_id"], test["user_id"])
    candidates, vectors = np.unique(test["item"]), unit_length(vectors)
    scores = histories[users] @ vectors @ vectors[candidates].T
    is_target = targets[users][:, candidates].toarray()
    hits = np.take_along_axis(is_target, np.argsort(-scores)[:, :NDCG_CUTOFF], 1)
    counts, discounts = is_target.sum(1).astype(int), 1 / np.log2(2 + np.arange(NDCG_CUTOFF))
    recall = hits[:, :RECALL_CUTOFF].sum(1) / np.minimum(counts, RECALL_CUTOFF)
    ndcg = hits @ discounts / np.cumsum(discounts)[np.minimum(counts, NDCG_CUTOFF) - 1]
    return f"Recall@{RECALL_CUTOFF} {recall.mean():.4f}, NDCG@{NDCG_CUTOFF} {ndcg.mean():.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/cold_items"))
    parser.add_argument("--frozen", nargs="+", default=[], help="models to score without training")
    options = parser.parse_args()
    home = Home(options.out.resolve())
    command = [sys.executable, "-m", "touchup_pipeline", "run", options.directory / "past"]
    command += ["--name", DATASET_NAME, f"--set=encoder.model={STATIC_MODEL}"]
    environment = os.environ | {"TOUCHUP_HOME": str(home.root)}
    seconds, _ = timed(lambda: subprocess.run(command, env=environment, check=True))
    print(f"The run took {seconds:.0f} s.")

    index = Index(Versions.existing(home, DATASET_NAME).champion_index())
    ids, outputs = index.graph.column("id"), home.outputs(DATASET_NAME)
    print("served:", score_vectors(options.directory, ids, index.vectors))
    for stage in ("refreshed_embeddings", "pretrained_embeddings"):
        vectors = read_embeddings(outputs.latest(stage).folder)
        print(f"{stage}:", score_vectors(options.directory, ids, vectors))
    for model in options.frozen:
        vectors = load_encoder(model).encode(index.graph.items())
        print(f"{model}:", score_vectors(options.directory, ids, vectors))


if __name__ == "__main__":
    main()
