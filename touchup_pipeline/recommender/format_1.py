"""Answer from an index that release 0.2.0 or earlier stored, until a run builds a new one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import Nodes, Vectors
from touchup_pipeline.graph.structure import resource_allocation
from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.model import Recommendation
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.recommender.sparse import Values


@dataclass(frozen=True)
class WeightedSum:
    """Adds shared neighbors and popularity to the cosine, with stored weights."""

    search: VectorSearch
    adjacency: Adjacency
    weights: Mapping[str, float]

    def for_nodes(self, nodes: Nodes, selection: Selection) -> list[Recommendation]:
        return self._recommend(nodes, self.search.unit_rows(nodes).mean(0), selection)

    def for_new_item(
        self, vector: Vectors, text: str, selection: Selection
    ) -> list[Recommendation]:
        return self._recommend(np.empty(0, np.int64), vector / np.linalg.norm(vector), selection)

    def for_each(self, nodes: Nodes, selection: Selection) -> Iterator[tuple[Nodes, Values]]:
        for node in nodes[:, None]:
            found = self.for_nodes(node, selection)
            scores = np.array([r.score for r in found], np.float32)
            yield np.array([r.node for r in found], np.int64), scores

    def _recommend(
        self, nodes: Nodes, vector: Vectors, selection: Selection
    ) -> list[Recommendation]:
        adjacency, weights, lengths = self.adjacency, self.weights, self.search.lengths
        cosines = self.search.vectors @ vector / np.where(lengths > 0, lengths, 1)
        scores, sources = cosines.copy(), nodes[adjacency.degrees[nodes] > 0]
        for allocation in resource_allocation(adjacency, sources, None) if sources.size else ():
            structure = (
                weights["allocation"] * np.sqrt(allocation)
                + weights["shared_neighbour"] * np.sign(allocation)
                + weights["popularity"] * np.log1p(adjacency.degrees)
            )
            scores += structure / weights["cosine"] / len(nodes)
        is_linked = np.isin(np.arange(len(lengths)), adjacency.neighbors(sources)[1])
        allowed = (lengths > 0) & (selection.linked | ~is_linked)
        allowed &= True if selection.allowed is None else selection.allowed
        allowed[np.concatenate([nodes, selection.excluded])] = False
        answers = np.flatnonzero(allowed)
        best = answers[np.argsort(-scores[answers], kind="stable")[: selection.count]].tolist()
        return [
            Recommendation(n, float(scores[n]), float(cosines[n]), bool(is_linked[n]), "")
            for n in best
        ]
