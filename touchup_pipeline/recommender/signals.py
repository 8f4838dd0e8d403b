"""Describe each pair of a query and a candidate by the signals that the ranker weighs."""

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.graph.indexing import distinct
from touchup_pipeline.recommender.candidates import WALK_WIDTH, Retrieved, Retriever
from touchup_pipeline.recommender.sparse import Sparse, Values
from touchup_pipeline.recommender.words import BUCKETS, MAX_WORDS

Signals = dict[str, NDArray[np.float32]]

POPULAR_REASON = "popular"
NEW_ITEM_REASON = "new item"
"""The reason for every item without sales or links."""
REASONS = {
    "similar content": ("cosine",),
    "shared words": ("words", "root_of_words", "neighbor_words"),
    "shared neighbors": ("walk_", "resource_allocation"),
    "goes with similar items": ("vector_lookalike", "word_lookalike"),
    "bought together": ("together",),
    POPULAR_REASON: ("popularity_",),
}
"""Families of signals, by how their names start."""


def compute_signals(retriever: Retriever, found: Retrieved) -> Signals:
    """Counts and probabilities span many orders of magnitude, so they enter as logarithms."""
    candidates, queries, links = found.candidates, found.queries, retriever.links
    degrees = found.neighbors.sizes.astype(np.float32).repeat(candidates.sizes)
    popularity = np.log1p(links.popularity.take(candidates.indices, axis=0))
    query_popularity = np.log1p(links.popularity[queries.nodes, 0]).repeat(candidates.sizes)
    cells = candidates.cells
    walks = {name: walk.at(cells) for name, walk in found.walks.items()}
    signals = {
        **_content_signals(retriever, found),
        **{
            name: np.log1p(walk * (30 if name.endswith("links") else 1000))
            for name, walk in walks.items()
        },
        "resource_allocation": np.log1p(walks["walk_2"] * degrees * 100),
        **{f"popularity_{column}": values for column, values in enumerate(popularity.T)},
        "is_new": popularity[:, -1] == 0,
        "query_popularity": query_popularity * (degrees > 0),
        "query_is_new": degrees == 0,
    }
    if links.counts is not None:
        signals |= {
            "together": np.log1p(found.neighbors.at(cells) * 10),
            "together_share": np.log1p(found.neighbors.normalized().at(cells) * 1000),
            "together_count": np.log1p(queries.rows_of(links.counts).at(cells)),
        }
    return {name: values.astype(np.float32, copy=False) for name, values in signals.items()}


def _content_signals(retriever: Retriever, found: Retrieved) -> Signals:
    candidates, queries, tfidf = found.candidates, found.queries, retriever.words.tfidf
    neighbor_words = (found.first_step.top(WALK_WIDTH) @ tfidf).top(MAX_WORDS).normalized(order=2)
    own, of_neighbors = _word_cosines([queries.words, neighbor_words], tfidf, candidates)
    # How crowded a query's surroundings are tells what a given similarity is worth.
    crowding: Signals = {
        f"nearest_by_{name}": near.where(near.data > 0).top(10).row_sums().repeat(candidates.sizes)
        / np.float32(10)
        for name, near in found.similar.items()
    }
    return crowding | {
        "cosine": retriever.search.cosines(queries.vectors, candidates),
        "words": own,
        "root_of_words": np.sqrt(own),
        "neighbor_words": of_neighbors,
    }


def _word_cosines(sides: list[Sparse], tfidf: Sparse, candidates: Sparse) -> list[Values]:
    """Only the words of the queries matter, so they get the columns of a small dense table."""
    used = distinct(np.concatenate([side.indices for side in sides], dtype=np.int64))
    column_of, width = np.zeros(BUCKETS, np.uint16), len(used) + 1
    column_of[used] = np.arange(1, width)
    table = np.zeros((candidates.shape[0], width, len(sides)), np.float32)
    for number, side in enumerate(sides):
        table[side.rows, column_of[side.indices], number] = side.data
    texts, flat = tfidf.take(candidates.indices), table.reshape(-1, len(sides))
    cells = (candidates.rows * width).repeat(texts.sizes) + column_of.take(texts.indices)
    return list((Sparse(texts.data, cells, texts.indptr, len(flat)).to_scipy() @ flat).T)
