"""Fit a recommender on a graph's validation split, evaluate it, and write its index."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from touchup_pipeline.evaluation.protocol import HeldOut, Lineage, links_recur, validation_targets
from touchup_pipeline.evaluation.ranking import LinkRanking, Scorer
from touchup_pipeline.graph.indexing import Nodes, distinct
from touchup_pipeline.graph.stored import ATTRIBUTES_FILE, StoredGraph
from touchup_pipeline.recommender.candidates import Retriever
from touchup_pipeline.recommender.catalog import Links, Period, Words
from touchup_pipeline.recommender.index import FORMAT_VERSION, INDEX_FILE, RANKER_FILE
from touchup_pipeline.recommender.model import Recommender
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.recommender.training import fit_ranker
from touchup_pipeline.storage.artifacts import EMBEDDINGS_FILE, KEYS_FILE, read_embeddings


@dataclass
class RecommenderBuilder:
    """Recommenders on one graph share its words and its links."""

    graph: StoredGraph
    words: Words
    _links: dict[Period, Links] = field(default_factory=dict)

    @cached_property
    def links_recur(self) -> bool:
        return links_recur(self.graph)

    def retriever(self, search: VectorSearch, period: Period) -> Retriever:
        if period == "test" and not self.graph.log_info:
            period = "valid"  # both know the training edges alone
        if period not in self._links:
            self._links[period] = Links.of(self.graph, period)
        return Retriever(search, self.words, self._links[period])

    def search(self, embeddings: Path) -> VectorSearch:
        return VectorSearch.of(read_embeddings(embeddings), self.graph.has_content)

    def fit(self, search: VectorSearch, lineage: Lineage | None = None) -> Ranker:
        """The ranker learns only from links that the encoder's `lineage` has not trained on."""
        targets = validation_targets(self.graph, lineage)
        return fit_ranker(self.retriever(search, "valid"), targets, self.links_recur)

    def scorer(
        self, search: VectorSearch, ranker: Ranker, split: HeldOut, ranking: LinkRanking
    ) -> Scorer:
        """Nodes that are no candidates tie for the last place."""
        recommender, asked = (
            Recommender(self.retriever(search, split), ranker),
            distinct(ranking.queries[0]),
        )
        scores = recommender.score_matrix(asked, self.links_recur)
        scores.data += 1 - scores.data.min(initial=0)

        def score(sources: Nodes, columns: Nodes | None) -> torch.Tensor:
            rows = scores[np.searchsorted(asked, sources)]
            return torch.from_numpy((rows if columns is None else rows[:, columns]).toarray())

        return score

    def index_files(
        self, embeddings: Path, ranker: Ranker, source: str, scratch: Path
    ) -> list[Path]:
        """The files of an index on all the data. Those that are new are written into `scratch`."""
        graph, retriever = self.graph, self.retriever(self.search(embeddings), "future")
        about = {"format": FORMAT_VERSION, "modality": graph.modality, "source": source}
        if graph.log_info:
            about["interactions"] = len(graph.interactions)
        (scratch / INDEX_FILE).write_text(json.dumps(about, indent=2))
        ranker.save(scratch / RANKER_FILE)
        for part in (retriever.search, retriever.words, retriever.links):
            part.save(scratch)
        stored = [
            graph.nodes_path,
            graph.edges_path,
            *graph.folder.glob(ATTRIBUTES_FILE),
            embeddings / EMBEDDINGS_FILE,
            embeddings / KEYS_FILE,
        ]
        return [*stored, *scratch.iterdir()]
