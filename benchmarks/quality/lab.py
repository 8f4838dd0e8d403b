"""One graph and one encoder, with every result kept on disk so that a run can be resumed."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.ingest.measure import touchup as ingest
from touchup_pipeline import feature_homophily, load_encoder
from touchup_pipeline.evaluation.features import Features
from touchup_pipeline.evaluation.grid import Grid
from touchup_pipeline.evaluation.protocol import (
    TEST,
    held_out_ranking,
    link_ranking,
)
from touchup_pipeline.evaluation.ranking import LinkRanking
from touchup_pipeline.evaluation.results import mlflow_metrics
from touchup_pipeline.evaluation.settings import BenchmarkSettings
from touchup_pipeline.finetuning.loop import train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.indexing import Vectors, both_directions
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.storage.atomic import write_whole

CPU = torch.device("cpu")
MAX_LENGTH = 64


@dataclass(frozen=True)
class Trained:
    name: str
    seconds: float
    valid_mrr: float


@dataclass(frozen=True)
class Lab:
    source: Path
    model: str
    root: Path

    @cached_property
    def folder(self) -> Path:
        return self.root / self.source.name / Path(self.model).name

    @cached_property
    def graph(self) -> StoredGraph:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.kept("graph", lambda: ingest(self.source, self.folder))
        return StoredGraph(self.folder)

    @cached_property
    def edges(self) -> np.ndarray:
        return self.graph.edges("train", self.graph.has_content)

    @cached_property
    def validation(self) -> LinkRanking:
        graph = self.graph
        return link_ranking(graph.edges("valid", graph.has_content), self.edges, graph.has_content)

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        if not (file := self.folder / f"{name}.json").exists():
            write_whole(file, json.dumps(compute()))
            print(self.source.name, Path(self.model).name, name, "done", flush=True)
        return json.loads(file.read_bytes())

    def vectors(self, trained: Trained) -> Vectors:
        return np.load(self.folder / f"{trained.name}.npy")

    def trained(self, name: str, fit: Callable[[], tuple[Vectors, float]]) -> Trained:
        """`fit` returns every node's vector, and the seconds that training took."""

        def compute() -> list[float]:
            vectors, seconds = fit()
            np.save(self.folder / f"{name}.npy", vectors)
            return [seconds, self.validation.cosine_mrr(vectors, CPU)]

        return Trained(name, *self.kept(name, compute))

    def frozen(self) -> Trained:
        def embed() -> tuple[Vectors, float]:
            encoder, items = load_encoder(self.model, max_length=MAX_LENGTH), self.graph.items()
            started = time.perf_counter()
            return encoder.encode(items), time.perf_counter() - started

        return self.trained("frozen", embed)

    def finetuned(self, **settings: Any) -> Trained:
        """Its time includes validation, and the first embeddings that fill the bank."""
        frozen, graph = self.frozen(), self.graph

        def fit() -> tuple[Vectors, float]:
            encoder, chosen = (
                load_encoder(self.model, max_length=MAX_LENGTH),
                FinetuneSettings(**settings),
            )
            started = time.perf_counter()
            training = TrainingGraph.of(graph, with_labels=bool(chosen.label_weight))
            train(encoder, graph.items(), self.vectors(frozen), training, self.validation, chosen)
            seconds = time.perf_counter() - started + frozen.seconds
            return encoder.encode(graph.items()), seconds

        return self.trained("-".join(["touchup", *map(str, settings.values())]), fit)

    def on_test(
        self, trained: Trained, models: tuple[str, ...] = (), **more: Any
    ) -> dict[str, float]:
        """The pipeline's own benchmark, of these vectors against the frozen ones."""
        name = "-".join(["test", trained.name, *models])

        def compute() -> dict[str, float]:
            sides = {"pretrained": self.vectors(self.frozen()), "refreshed": self.vectors(trained)}
            grid = Grid(self.graph, BenchmarkSettings(models=models, **more), Device(CPU))
            answers = grid.run({side: x.copy for side, x in sides.items()}, self.folder / name)
            edges = both_directions(self.graph.edges("test", self.graph.has_content))
            homophily = {
                f"homophily/{side}": feature_homophily(x, edges) for side, x in sides.items()
            }
            return mlflow_metrics(list(answers.summary())) | homophily

        return self.kept(name, compute)

    def test_mrr(self, trained: Trained) -> float:
        """Links are ranked by cosine."""

        def compute() -> float:
            ranking = held_out_ranking(self.graph, "test", TEST)
            features = Features(self.vectors(trained), self.graph.has_content, CPU)
            return ranking.cosine_mrr(features.vectors, CPU)

        return self.kept(f"mrr-{trained.name}", compute)
