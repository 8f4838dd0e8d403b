"""Register the run's encoder, decide who is champion, and have the champion serve the graph."""

import shutil
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion

from touchup_pipeline.config import Dataset
from touchup_pipeline.encoders.both import BothEncoder
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.registry import promotion
from touchup_pipeline.registry.aliases import follow_moved_alias, promote, standing
from touchup_pipeline.registry.collapse import MeanCosines, compute_mean_cosine
from touchup_pipeline.registry.indexes import log_index, replace_index
from touchup_pipeline.registry.lineage import NO_EDGES
from touchup_pipeline.registry.packaging import save_model
from touchup_pipeline.registry.promotion import Contender
from touchup_pipeline.registry.runs import DAGSTER_RUN_TAG, RunLog
from touchup_pipeline.registry.shrinkage import refuse_shrinkage
from touchup_pipeline.registry.store import plain_errors
from touchup_pipeline.registry.versions import (
    BASE_TAG,
    CHAMPION,
    ENCODER_TAG,
    HOLDOUT_FOLDER,
    RANKER_GRAPH_TAG,
    REASON_TAG,
    REFIT_TAG,
    SECONDS_TAG,
    TRAINED_EDGES_FILE,
    WEIGHTS_TAG,
)
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.stages.champion import Champion
from touchup_pipeline.stages.jobs import Runner
from touchup_pipeline.stages.ranker import read_builder, read_ranker
from touchup_pipeline.stages.refit import refit_on_all_rows
from touchup_pipeline.storage.artifacts import (
    ENCODER_FOLDER,
    PRETRAINED,
    read_graph,
)
from touchup_pipeline.storage.fingerprint import folder_fingerprint
from touchup_pipeline.storage.outputs import RESUME, Record, StageOutput


@dataclass
class Registration:
    """Each step first looks at what exists, so an interrupted registration can be run again."""

    log: RunLog
    graph_output: StageOutput
    pretrained: StageOutput
    encoder: StageOutput
    refreshed: StageOutput
    rankers: StageOutput
    dataset: Dataset
    device: Device
    run: Runner
    folder: Path = field(init=False)
    _champions: dict[str, Champion] = field(default_factory=dict, init=False)
    _contenders: dict[str, Contender] = field(default_factory=dict, init=False)

    @plain_errors()
    def register(self, folder: Path) -> Record:
        self.folder, versions = folder, self.log.versions
        refuse_shrinkage(versions, self.graph, self.graph_output.version)
        version = versions.with_encoder(self.encoder.version) or self._add_finetuned()
        comparisons = []
        with FileLock(self.log.home.alias_lock(versions.name)):
            follow_moved_alias(versions)
            if is_due := promotion.is_due(versions, self.encoder.version):
                if promotion.is_eligible(versions, version):
                    comparisons = self._compare_and_decide(version)
                if not versions.find(CHAMPION):
                    promote(versions, self._pretrained_version())
                versions.note_compared(self.encoder.version)
        champion = self._champion(versions.get(CHAMPION))
        has_new_ranker = champion.version.tags.get(RANKER_GRAPH_TAG) == self.graph_output.version
        if not has_new_ranker and champion.can_read_graph:
            builder, ranker = self._builder_for(champion), self._contender(champion).ranker
            embeddings = champion.served_embeddings
            replace_index(
                versions, champion.version, self.graph_output, builder, embeddings, ranker, folder
            )
            versions.tag(champion.version, **{RANKER_GRAPH_TAG: self.graph_output.version})
        return Record(
            metrics={c.metric_name: c.new - c.old for c in comparisons},
            tags={
                "model_uri": versions.uri(version),
                "version": str(version.version),
                CHAMPION: str(champion.version.version),
            },
            summary=standing(versions, str(version.version), is_due),
            device=str(self.device),
        )

    @cached_property
    def graph(self) -> StoredGraph:
        return read_graph(self.graph_output)

    @cached_property
    def builder(self) -> RecommenderBuilder:
        return read_builder(self.graph, self.rankers)

    def _compare_and_decide(self, version: ModelVersion) -> list[promotion.Comparison]:
        new, *incumbents = (
            Contender(name, *read_ranker(self.rankers, output))
            for name, output in (
                ("new", self.refreshed),
                ("the pretrained encoder", self.pretrained),
            )
        )
        # The served vectors differ from the compared ones after a refit.
        index = Index(self.log.versions.index_folder(version))
        searches = (new.search, VectorSearch.load(index.vectors, index.folder))
        cosines = MeanCosines(
            max(map(compute_mean_cosine, searches)), compute_mean_cosine(incumbents[0].search)
        )
        note, present = "", self.log.versions.find(CHAMPION)
        if present and self._champion(present).can_read_graph:
            incumbents.append(self._contender(self._champion(present)))
            note = promotion.size_note(new, incumbents[-1])
            cosines = cosines._replace(champion=compute_mean_cosine(incumbents[-1].search))
        comparisons = [
            comparison
            for incumbent in incumbents
            for comparison in promotion.compare(self.builder, [new], incumbent, self.device.target)[
                0
            ]
        ]
        promotion.decide(self.log.versions, version, comparisons, cosines, note)
        return comparisons

    def _contender(self, champion: Champion) -> Contender:
        """The champion gets a ranker for the current graph, which it keeps if it stays."""
        name = promotion.name_of(champion.version)
        if name not in self._contenders:
            search, ranker = champion.fit_ranker(self._builder_for(champion))
            self._contenders[name] = Contender(name, search, ranker, champion.lineage)
        return self._contenders[name]

    def _builder_for(self, champion: Champion) -> RecommenderBuilder:
        return replace(self.builder, graph=champion.graph)

    def _champion(self, version: ModelVersion) -> Champion:
        """The same one each time, so that it embeds the graph once."""
        new = Champion(self.log.versions, version, self.graph, self.device, self.folder / RESUME)
        return self._champions.setdefault(version.version, new)

    def _pretrained_version(self) -> ModelVersion:
        base = self.pretrained.record.tags["encoder"]
        if version := self.log.versions.with_encoder(base):
            return version
        with TemporaryDirectory(dir=self.folder) as scratch:
            encoder = open_encoder(self.dataset.encoder.reading(self.graph.modality), self.device)
            if isinstance(encoder, BothEncoder):
                encoder.image_share = self.pretrained.record.metrics["image_share"]
            encoder.save(Path(scratch) / ENCODER_FOLDER)
            np.save(Path(scratch) / TRAINED_EDGES_FILE, NO_EDGES)
            tags = {ENCODER_TAG: base, "weights": PRETRAINED, REASON_TAG: "nothing has beaten it"}
            tags[WEIGHTS_TAG] = folder_fingerprint(Path(scratch) / ENCODER_FOLDER)
            return self._add(
                "pretrained", Path(scratch), self.pretrained, self.pretrained.settings | tags
            )

    def _add_finetuned(self) -> ModelVersion:
        record = self.encoder.record
        tags = (
            self.encoder.settings
            | record.metrics
            | record.tags
            | {ENCODER_TAG: self.encoder.version, SECONDS_TAG: record.seconds}
        )
        refit = refit_on_all_rows(
            self.folder / RESUME / "refit",
            self.graph,
            self.pretrained,
            self.encoder,
            self.refreshed,
            self.dataset,
            self.run,
        )
        if refit:
            tags[REFIT_TAG] = "on all rows"
        return self._add("model", self.encoder.folder, self.refreshed, tags, refit)

    def _add(
        self,
        name: str,
        source: Path,
        embeddings: StageOutput,
        tags: dict[str, object],
        refit: Path | None = None,
    ) -> ModelVersion:
        """The version is created last, so that one which exists is whole."""
        with TemporaryDirectory(dir=self.folder) as scratch:
            model = Path(scratch) / name
            dimension = int(embeddings.record.metrics["dimension"])
            save_model(
                model,
                (refit or source) / ENCODER_FOLDER,
                dimension,
                embeddings.settings["compute.precision"],
            )
            if refit:
                shutil.copytree(source / ENCODER_FOLDER, model / HOLDOUT_FOLDER)
            shutil.copyfile(source / TRAINED_EDGES_FILE, model / TRAINED_EDGES_FILE)
            self.log.upload_model(model)
        _, ranker = read_ranker(self.rankers, embeddings)
        tags = tags | self._log_index(
            f"{name}_index", self.builder, refit or embeddings.folder, ranker
        )
        tags |= {
            "dataset_fingerprint": self.graph_output.version,
            BASE_TAG: self.pretrained.record.tags["encoder"],
            DAGSTER_RUN_TAG: self.log.dagster_run_id,
        }
        return self.log.versions.create(self.log.artifact_uri(name), self.log.open(), tags)

    def _log_index(
        self, name: str, builder: RecommenderBuilder, embeddings: Path, ranker: Ranker
    ) -> dict[str, str]:
        tags = log_index(
            self.log, name, self.graph_output, builder, embeddings, ranker, self.folder
        )
        return tags | {RANKER_GRAPH_TAG: self.graph_output.version}
