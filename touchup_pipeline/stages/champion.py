"""The present champion, on the current graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from mlflow.entities.model_registry import ModelVersion

from touchup_pipeline.encoders.layout import read_metadata
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.errors import RegistryError
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.registry.lineage import ROWS_TAG, EncoderLineage, StableKeys
from touchup_pipeline.registry.versions import ENCODER_TAG, REFIT_TAG, Versions
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.stages.embed import embed_nodes
from touchup_pipeline.storage.fingerprint import fingerprint
from touchup_pipeline.storage.outputs import RESUME


@dataclass(frozen=True)
class Champion:
    versions: Versions
    version: ModelVersion
    current_graph: StoredGraph
    device: Device
    scratch: Path

    def __post_init__(self) -> None:
        if ENCODER_TAG not in self.version.tags:
            raise RegistryError(
                f"The champion, {self.versions.uri(self.version)}, was not registered by touchup. "
                "Give the dataset another name."
            )

    @cached_property
    def holdout_settings(self) -> EncoderSettings:
        return EncoderSettings(str(self.versions.holdout_encoder_folder(self.version)))

    @cached_property
    def graph(self) -> StoredGraph:
        """The current graph, as the champion reads it."""
        modality = read_metadata(self.versions.encoder_folder(self.version))["modality"]
        return replace(self.current_graph, modality=modality)

    @property
    def can_read_graph(self) -> bool:
        has_images = self.current_graph.modality != "text"
        return (self.graph.modality == "text" or has_images) and bool(self.graph.has_content.any())

    @cached_property
    def lineage(self) -> EncoderLineage:
        trained = np.load(self.versions.trained_edges_file(self.version), mmap_mode="r")
        return EncoderLineage(StableKeys(self.graph), trained, self.version.tags.get(ROWS_TAG))

    @cached_property
    def served_embeddings(self) -> Path:
        """Their folder. Only content that its index lacks is embedded."""
        return self._embed(
            self.versions.encoder_folder(self.version), self.versions.index_folder(self.version)
        )

    @cached_property
    def holdout_embeddings(self) -> Path:
        if REFIT_TAG not in self.version.tags:
            return self.served_embeddings
        return self._embed(self.versions.holdout_encoder_folder(self.version), None)

    def fit_ranker(self, builder: RecommenderBuilder) -> tuple[VectorSearch, Ranker]:
        """Fit the ranker to serve, on the validation data that the encoder has not trained on.

        If only its training edges are known, all rows of a log are used: without those pairs,
        the ranker would learn that frequent pairs never recur.
        """
        search = builder.search(self.holdout_embeddings)
        if self.graph.log_info and self.lineage.rows is None:
            return search, builder.fit(search)
        return search, builder.fit(search, self.lineage)

    def _embed(self, model: Path, earlier: Path | None) -> Path:
        folder = self.scratch / fingerprint(self.version.tags[ENCODER_TAG], model.name)
        (folder / RESUME).mkdir(parents=True, exist_ok=True)
        embed_nodes(
            self.graph, open_encoder(EncoderSettings(str(model)), self.device), folder, earlier
        )
        return folder
