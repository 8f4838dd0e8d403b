"""What is served from a shop's past orders, scored on the baskets of the month after.

    python -m benchmarks.quality.orders FOLDER

FOLDER holds `past/`, a source for touchup, and `future.csv.gz` with `order_id` and `item_id`. Each
item of a future basket of 2 to 50 items is a query, and the others are its targets. The lists are
also written as parquet tables, for any other scorer.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.quality.recommender import MODELS
from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.registry.versions import Versions
from touchup_pipeline.storage.artifacts import read_embeddings, read_graph
from touchup_pipeline.storage.home import Home

K = 20


def best(scores: np.ndarray) -> np.ndarray:
    np.fill_diagonal(scores, -np.inf)
    return np.argsort(-scores, axis=1)[:, :K]


def by_cosine(vectors: np.ndarray) -> np.ndarray:
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return best(unit @ unit.T)


def ndcg(lists: dict[str, list[str]], baskets: list[set[str]], queries: set[str]) -> float:
    discounts = 1 / np.log2(np.arange(K) + 2)
    return np.mean(
        [
            discounts[[other in basket for other in lists[item]]].sum()
            / discounts[: len(basket) - 1].sum()
            for basket in baskets
            for item in basket & queries
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/orders"))
    parser.add_argument("--model", default="static", choices=list(MODELS))
    options = parser.parse_args()
    home, name = Home(options.out.resolve()), options.model
    command = [
        sys.executable,
        "-m",
        "touchup_pipeline",
        "run",
        options.folder / "past",
        "--name",
        name,
    ]
    command += [f"--set=encoder.model={MODELS[name]}", "--set=benchmark.models=[]"]
    subprocess.run(command, env=os.environ | {"TOUCHUP_HOME": str(home.root)}, check=True)

    outputs, index = home.outputs(name), Index(Versions.existing(home, name).champion_index())
    graph = read_graph(outputs.latest("graph"))
    ids, nodes = np.array(graph.column("id")), np.arange(graph.num_nodes)
    served = [best for best, _ in index.recommender.for_each(nodes, Selection(K))]
    counts = index.recommender.retriever.links.adjacency.to_scipy().toarray().astype(float)
    rows = {
        "recommender": np.stack(served),
        "served_cosine": by_cosine(index.vectors),
        "holdout_cosine": by_cosine(read_embeddings(outputs.latest("refreshed_embeddings").folder)),
        "pretrained_cosine": by_cosine(
            read_embeddings(outputs.latest("pretrained_embeddings").folder)
        ),
        "decayed_counts": best(counts + 1e-9 * counts.sum(0) / counts.sum()),
    }
    future = pl.read_csv(options.folder / "future.csv.gz", infer_schema=False)
    orders = future.group_by("order_id").agg("item_id")["item_id"].to_list()
    baskets = [set(order) for order in orders if 2 <= len(order) <= 50]
    never_sold = set(ids) - set(ids[graph.interactions.items])
    for title, top in rows.items():
        table = {
            "id": ids.repeat(K),
            "rank": np.tile(np.arange(1, K + 1), len(ids)),
            "recommended_id": ids[top].ravel(),
        }
        pl.DataFrame(table).write_parquet(home.root / f"{name}_{title}.parquet")
        lists = dict(zip(ids.tolist(), ids[top].tolist(), strict=True))
        scores = (ndcg(lists, baskets, queries) for queries in (set(ids), never_sold))
        print("{:18} all {:.3f}  never sold {:.3f}".format(title, *scores))


if __name__ == "__main__":
    main()
