"""A version's index: a graph, that version's embeddings of it, and its recommender."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from touchup_pipeline.errors import RegistryError
from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import Vectors
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.candidates import Retriever
from touchup_pipeline.recommender.catalog import Links, Words
from touchup_pipeline.recommender.format_1 import WeightedSum
from touchup_pipeline.recommender.items import Items
from touchup_pipeline.recommender.model import Recommender
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.storage.artifacts import read_embeddings

FORMAT_VERSION = 3
INDEX_FILE = "index.json"
RANKER_FILE = "ranker.json"


@dataclass(frozen=True)
class Index:
    folder: Path

    def __post_init__(self) -> None:
        if self._about["format"] > FORMAT_VERSION:
            raise RegistryError(f"{self.folder} is from a later release of touchup. Upgrade.")

    @property
    def modality(self) -> str:
        return str(self._about["modality"])

    @property
    def shows_images(self) -> bool:
        """An image that no encoder has read is opened only if the user's own tables name it."""
        return self.modality != "text" or self._about.get("source") == "tables"

    @property
    def ranked_by(self) -> str:
        return "cosine and structure" if self._about["format"] == 1 else "the learned ranker"

    @property
    def num_interactions(self) -> int:
        """0 unless it was built from a log."""
        return int(self._about.get("interactions", 0))

    @property
    def graph(self) -> StoredGraph:
        return StoredGraph(self.folder, self._about["modality"])

    @cached_property
    def vectors(self) -> Vectors:
        return read_embeddings(self.folder)

    @cached_property
    def items(self) -> Items:
        return Items(self.folder)

    @cached_property
    def ranker(self) -> Ranker | None:
        """Format 1 has none."""
        return None if self._about["format"] == 1 else Ranker.load(self.folder / RANKER_FILE)

    @cached_property
    def recommender(self) -> Recommender | WeightedSum:
        search = VectorSearch.load(self.vectors, self.folder)
        if self.ranker is None:
            return WeightedSum(search, Adjacency.load(self.folder), self._about["weights"])
        retriever = Retriever(search, Words.load(self.folder), Links.load(self.folder))
        return Recommender(retriever, self.ranker)

    @cached_property
    def _about(self) -> dict[str, Any]:
        about: dict[str, Any] = json.loads((self.folder / INDEX_FILE).read_bytes())
        return about
