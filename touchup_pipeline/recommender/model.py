"""The recommender: candidates, and then the ranker. It serves, is benchmarked and is compared."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from touchup_pipeline.graph.indexing import Nodes, Vectors
from touchup_pipeline.recommender.candidates import Retrieved, Retriever, Selection
from touchup_pipeline.recommender.ranker import Floats, Ranker
from touchup_pipeline.recommender.signals import NEW_ITEM_REASON, POPULAR_REASON, compute_signals
from touchup_pipeline.recommender.sparse import Values


class Recommendation(NamedTuple):
    node: int
    score: float
    cosine: float
    linked: bool
    """Whether the graph already has this edge."""
    reason: str
    """The family of signals that counted most."""


class _Ranked(NamedTuple):
    """One query's candidates."""

    nodes: Nodes
    probabilities: Values
    cosines: Values
    inputs: Floats
    uses_fallback: NDArray[np.bool_]
    """Whether the probability is the candidate's fraction of sales, and not the ranker's."""


@dataclass(frozen=True)
class Recommender:
    retriever: Retriever
    ranker: Ranker

    def for_nodes(self, nodes: Nodes, selection: Selection) -> list[Recommendation]:
        """Rank for one node, or for a basket of several by the mean of their probabilities."""
        neighbors = self.retriever.links.adjacency.take(nodes).indices
        if len(nodes) > 1:
            others = nodes if selection.linked else np.concatenate([nodes, neighbors])
            selection = replace(selection, excluded=np.concatenate([selection.excluded, others]))
        return self._explained(self.retriever.blocks(nodes, selection), selection, neighbors)

    def for_new_item(
        self, vector: Vectors, text: str, selection: Selection
    ) -> list[Recommendation]:
        found = self.retriever.retrieve(self.retriever.new_query(vector, text), selection)
        return self._explained([found], selection, found.neighbors.indices)

    def for_each(self, nodes: Nodes, selection: Selection) -> Iterator[tuple[Nodes, Values]]:
        """Each node's recommendations and their scores, as `for_nodes` gives them."""
        for ranked in self._rank(self.retriever.blocks(nodes, selection)):
            best = _best(ranked.nodes, ranked.probabilities, selection)
            yield ranked.nodes[best], ranked.probabilities[best]

    def score_matrix(self, nodes: Nodes, linked: bool) -> csr_array:
        """Row i has the scores of the candidates of `nodes[i]`."""
        parts = []
        for found in self.retriever.blocks(nodes, Selection(linked=linked)):
            scores = self.ranker.scores(self.ranker.inputs(compute_signals(self.retriever, found)))
            parts.append(found.candidates.with_data(scores).to_scipy())
        return vstack(parts, format="csr")

    def _rank(self, blocks: Iterable[Retrieved]) -> Iterator[_Ranked]:
        for found in blocks:
            signals = compute_signals(self.retriever, found)
            inputs = self.ranker.inputs(signals)
            scores, nodes = self.ranker.scores(inputs), found.candidates.indices
            uses_fallback = found.uses_fallback.repeat(found.candidates.sizes)
            sales = self.retriever.links.popularity[nodes[uses_fallback], 0]
            scores[uses_fallback] = np.log(sales + 1e-6)
            for start, end in pairwise(found.candidates.indptr.tolist()):
                own = slice(start, end)
                odds = np.exp(scores[own] - scores[own].max(initial=-np.inf))
                cosines = signals["cosine"][own]
                yield _Ranked(
                    nodes[own], odds / odds.sum(), cosines, inputs[own], uses_fallback[own]
                )

    def _explained(
        self, blocks: Iterable[Retrieved], selection: Selection, neighbors: Nodes
    ) -> list[Recommendation]:
        """An answer's cosine and reason are those for the query that likes it best."""
        queries = list(self._rank(blocks))
        nodes, probabilities, cosines, inputs, uses_fallback = map(
            np.concatenate, zip(*queries, strict=True)
        )
        if not len(nodes):
            return []
        by_probability = np.argsort(-probabilities, kind="stable")
        nodes, firsts, places = np.unique(nodes[by_probability], True, True)
        scores = np.bincount(places, probabilities[by_probability]) / len(queries)
        best = _best(nodes, scores, selection)
        pairs = by_probability[firsts[best]]
        medians = np.sort(inputs.T)[:, len(inputs) // 2]
        reasons = np.select(
            [self.retriever.links.popularity[nodes[best], -1] == 0, uses_fallback[pairs]],
            [NEW_ITEM_REASON, POPULAR_REASON],
            np.array(self.ranker.reasons(inputs[pairs], medians), np.str_),
        )
        linked = set(neighbors.tolist())
        return [
            Recommendation(node, score, cosine, node in linked, reason)
            for node, score, cosine, reason in zip(
                nodes[best].tolist(),
                scores[best].tolist(),
                cosines[pairs].tolist(),
                reasons.tolist(),
                strict=True,
            )
        ]


def _best(nodes: Nodes, scores: NDArray[np.floating], selection: Selection) -> Nodes:
    """The positions of the answers. `nodes` are sorted, so the lower number wins a tie."""
    order = np.argsort(-scores, kind="stable")
    if selection.excluded.size:
        order = order[~np.isin(nodes[order], selection.excluded)]
    return order[: selection.count]
