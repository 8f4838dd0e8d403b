"""The first stage: gather a few hundred candidates for each query, from several sources."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from touchup_pipeline.graph.indexing import Nodes, Vectors, distinct
from touchup_pipeline.recommender.catalog import Links, Words
from touchup_pipeline.recommender.nearest import Mask, VectorSearch
from touchup_pipeline.recommender.sparse import MAX_PRODUCT_CELLS, Cells, Sparse
from touchup_pipeline.recommender.words import tfidf, word_counts

PER_SOURCE = 60
LOOKALIKES = 20
"""How many of the linked nodes that are nearest by content lend a query their neighbors."""
WALK_WIDTH = 150
POPULAR_ITEMS = 300
"""More than a query takes, so that some are left after a filter."""
QUERIES_PER_BLOCK = 64


class Queries(NamedTuple):
    nodes: Nodes
    """Nodes of the graph, or a single -1 for a new item."""
    vectors: Vectors
    """Of unit length, or zero."""
    words: Sparse

    def rows_of(self, matrix: Sparse) -> Sparse:
        """A new item's row is empty."""
        if self.nodes[0] >= 0:
            return matrix.take(self.nodes)
        return Sparse.from_cells(self.nodes[:0], matrix.data[:0], (1, matrix.width))


@dataclass(frozen=True)
class Selection:
    """How many nodes each query wants, and which ones it may get."""

    count: int = 0
    linked: bool = True
    """Whether a query's existing neighbors may be answers."""
    allowed: Mask | None = None
    excluded: Nodes = field(default_factory=lambda: np.empty(0, np.int64))
    """These are still ranked, so that leaving one out changes no other's score."""


@dataclass(frozen=True)
class Retrieved:
    """Candidates, and the evidence that they were drawn from. All are [queries, N]."""

    queries: Queries
    candidates: Sparse
    neighbors: Sparse
    first_step: Sparse
    similar: dict[str, Sparse]
    """The other nodes that are nearest by `vector` and by `word`."""
    walks: dict[str, Sparse]
    uses_fallback: Mask
    """[queries]: true for a query without a vector, a link or a shared word."""


@dataclass(frozen=True)
class Retriever:
    """A query gets the same candidates alone as in a block with others."""

    search: VectorSearch
    words: Words
    links: Links

    @property
    def num_nodes(self) -> int:
        return len(self.search.vectors)

    def queries(self, nodes: Nodes) -> Queries:
        return Queries(nodes, self.search.unit_rows(nodes), self.words.tfidf.take(nodes))

    def new_query(self, vector: Vectors, text: str) -> Queries:
        words = tfidf(word_counts(pa.array([text])), self.words.idf)
        return Queries(np.array([-1]), vector[None] / np.linalg.norm(vector), words)

    def blocks(self, nodes: Nodes, selection: Selection) -> Iterator[Retrieved]:
        size = min(QUERIES_PER_BLOCK, MAX_PRODUCT_CELLS // self.num_nodes)
        for start in range(0, len(nodes), size):
            yield self.retrieve(self.queries(nodes[start : start + size]), selection)

    def retrieve(self, queries: Queries, selection: Selection) -> Retrieved:
        """Retrieve by vector, by words and by the graph."""
        neighbors = queries.rows_of(self.links.adjacency)
        first_step = queries.rows_of(self.links.transitions)
        similar = {
            "vector": self.search.nearest(queries.vectors, 2 * PER_SOURCE),
            "word": (queries.words @ self.words.postings).top(2 * PER_SOURCE),
        }
        for name, near in similar.items():
            similar[name] = near.where(near.indices != queries.nodes.repeat(near.sizes))
        walks = self._walks(first_step, similar)
        sources = [
            (similar["vector"], PER_SOURCE),
            (similar["word"], PER_SOURCE),
            (walks["walk_2"], PER_SOURCE),
            (walks["walk_3"], PER_SOURCE),
            (walks["vector_lookalikes"], PER_SOURCE // 2),
            (walks["word_lookalikes"], PER_SOURCE // 2),
            (self._most_popular.take(np.zeros(len(queries.nodes), np.int64)), PER_SOURCE // 2),
            (neighbors, 2 * PER_SOURCE),
        ]
        if selection.allowed is not None:
            passing = self.search.nearest(queries.vectors, PER_SOURCE, selection.allowed)
            sources.append((passing, PER_SOURCE))
        cells = [_eligible(s, neighbors, selection).top(count).cells for s, count in sources]
        candidates = self._candidates(queries, cells)
        uses_fallback = ~queries.vectors.any(1) & (neighbors.sizes + similar["word"].sizes == 0)
        more = self._for_short_lists(queries, candidates, neighbors, selection)
        if uses_fallback.any():
            best_sellers = self._find_best_sellers(selection)
            more += [row * self.num_nodes + best_sellers for row in uses_fallback.nonzero()[0]]
        if more:
            candidates = self._candidates(queries, [candidates.cells, *more])
        return Retrieved(queries, candidates, neighbors, first_step, similar, walks, uses_fallback)

    def _candidates(self, queries: Queries, parts: list[Cells]) -> Sparse:
        cells, shape = (
            distinct(np.concatenate(parts, dtype=np.int64)),
            (len(queries.nodes), self.num_nodes),
        )
        found = Sparse.from_cells(cells, np.ones(len(cells), np.float32), shape)
        is_other = found.indices != queries.nodes.repeat(found.sizes)
        return found.where(self._is_recommendable[found.indices] & is_other)

    def _for_short_lists(
        self, queries: Queries, candidates: Sparse, neighbors: Sparse, selection: Selection
    ) -> list[Cells]:
        """A query with fewer candidates than it wants gets more of the nearest vectors."""
        if selection.excluded.size:
            candidates = candidates.where(~np.isin(candidates.indices, selection.excluded))
        more = []
        for row in (candidates.sizes < selection.count).nonzero()[0]:
            allowed = self._get_allowed_mask(selection)
            allowed[neighbors.indices[neighbors.rows == row]] &= selection.linked
            nearest = self.search.nearest(queries.vectors[[row]], selection.count + 1, allowed)
            more.append(row * self.num_nodes + nearest.indices)
        return more

    def _find_best_sellers(self, selection: Selection) -> Nodes:
        nodes = self._nodes_by_sales
        nodes = nodes[self._get_allowed_mask(selection)[nodes]]
        return nodes[: max(selection.count + 1, PER_SOURCE)]

    @cached_property
    def _nodes_by_sales(self) -> Nodes:
        return np.argsort(-self.links.popularity[:, 0], kind="stable")

    def _get_allowed_mask(self, selection: Selection) -> Mask:
        allowed = self._is_recommendable.copy()
        allowed &= True if selection.allowed is None else selection.allowed
        allowed[selection.excluded] = False
        return allowed

    @cached_property
    def _is_recommendable(self) -> Mask:
        """False for fees, and for nodes without content."""
        mask = self.search.lengths > 0
        if self.links.fees is not None:
            mask[self.links.fees] = False
        return mask

    @cached_property
    def _most_popular(self) -> Sparse:
        """As one row."""
        nodes, sales = np.arange(self.num_nodes), self.links.popularity[:, 0]
        return Sparse(sales, nodes, np.array([0, len(nodes)]), len(nodes)).top(POPULAR_ITEMS)

    def _walks(self, first_step: Sparse, similar: dict[str, Sparse]) -> dict[str, Sparse]:
        """Where short random walks end: from the query, and from the linked nodes most like it."""
        steps, degrees = self.links.transitions, self.links.adjacency.sizes
        walks = {"walk_2": first_step @ steps}
        for length in (3, 4):
            walks[f"walk_{length}"] = walks[f"walk_{length - 1}"].top(WALK_WIDTH) @ steps
        for name, near in similar.items():
            near = near.where((degrees[near.indices] > 0) & (near.data > 0)).top(LOOKALIKES)
            near = near.with_data(near.data**3)
            walks[f"{name}_lookalikes"] = near.normalized() @ steps
            # Unlike a walk, this counts each link of a hub in full.
            by_degree = near.with_data(near.data * degrees[near.indices])
            walks[f"{name}_lookalike_links"] = by_degree @ steps
        return walks


def _eligible(source: Sparse, neighbors: Sparse, selection: Selection) -> Sparse:
    if selection.allowed is not None:
        source = source.where(selection.allowed[source.indices])
    return source if selection.linked else source.where(neighbors.at(source.cells) == 0)
