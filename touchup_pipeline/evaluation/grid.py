"""Run every task, feature set, model and seed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from touchup_pipeline.evaluation.features import Features
from touchup_pipeline.evaluation.gnn.links import LinkTasks
from touchup_pipeline.evaluation.gnn.nodes import NodeTask
from touchup_pipeline.evaluation.heuristics import heuristics
from touchup_pipeline.evaluation.ranking import LinkRanking, Scorer, Values
from touchup_pipeline.evaluation.results import METRICS, NO_FEATURES, Cell, Key, Queries, Results
from touchup_pipeline.evaluation.settings import BenchmarkSettings, GnnName
from touchup_pipeline.graph.indexing import Vectors
from touchup_pipeline.graph.stored import NODE_SPLITS, StoredGraph
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.runtime.memory import reusing_memory
from touchup_pipeline.storage.atomic import write_whole

NamedScorer = tuple[str, str, Callable[[LinkRanking], Scorer]]
"""The names of a model and of its features, and what makes its scorer for a test."""

_LACKS = {
    "link": "No link prediction: no test edge joins two nodes with content.",
    "cold": "No cold-start prediction: no cold test node has an edge and content.",
    "node": "No node classification: it needs labels in train, valid and test.",
}


class Grid:
    def __init__(self, graph: StoredGraph, settings: BenchmarkSettings, device: Device) -> None:
        self.graph, self.settings, self.device = graph, settings, device
        self.families: dict[str, LinkTasks | NodeTask] = {}
        self.queries: dict[str, Queries] = {}
        self.notes: list[str] = []
        """What is left out, and why."""
        if link_tasks := [task for task in settings.tasks if task != "node"]:
            self._add_links(LinkTasks(graph, link_tasks, device.graph_target))
        if "node" in settings.tasks and all(graph.labeled_nodes(s).size for s in NODE_SPLITS):
            self.families["nodes"] = nodes = NodeTask(graph, device.graph_target)
            self.queries["node"] = Queries("classes", np.arange(len(nodes.test)), len(nodes.test))
        self.notes += [_LACKS[task] for task in settings.tasks if task not in self.queries]

    @reusing_memory()
    def run(
        self,
        feature_sets: Mapping[str, Callable[[], Vectors]],
        finished: Path,
        link_models: Iterable[NamedScorer] = (),
    ) -> Results:
        """Score every feature set, the heuristics, and `link_models`.

        Each cell is kept in `finished` as it ends, and is not computed again.
        """
        cells: dict[Key, list[Values]] = defaultdict(list)

        def add(name: str, features: str, compute: Callable[[], Cell]) -> None:
            file = finished / f"{features}-{name}.safetensors"
            if not file.exists():
                write_whole(file, save(compute()))
            for key, values in sorted(
                load_file(file).items(), key=lambda item: METRICS.index(item[0].split("/")[2])
            ):
                task, model, metric = key.split("/")
                cells[Key(task, model, features, metric)].append(values)

        links = self.families.get("links")
        if isinstance(links, LinkTasks):
            for name, features, scorer in link_models:
                add(name, features, partial(links.evaluate, name, scorer))
                del scorer  # the GNNs need the memory of the recommender's links and indexes
        for set_name, vectors in feature_sets.items():
            loaded = cache(partial(self._features, vectors))
            for name, family in self.families.items():
                for model, seed in self._models(family):
                    score = partial(self._scored, family, loaded, model, seed)
                    add(f"{name}-{model}-{seed}", set_name, score)
        if isinstance(links, LinkTasks):
            for name, build in heuristics(self.graph).items():
                add(name, NO_FEATURES, partial(_heuristic, links, name, build))
        return Results(self.queries, cells)

    def _add_links(self, links: LinkTasks) -> None:
        for task, ranking in links.tests.items():
            self.families["links"] = links
            sampled = ranking.sampled
            negatives = "all nodes" if sampled is None else f"{len(sampled):,} fixed negatives"
            self.queries[task] = Queries(negatives, ranking.clusters, ranking.num_links)
        if links.tests and self.settings.chosen("models") and not links.can_train:
            self.notes.append("No GNN for links: one needs training and validation edges.")

    def _models(self, family: LinkTasks | NodeTask) -> list[tuple[GnnName | None, int]]:
        names = dict.fromkeys(self.settings.chosen("models") if family.can_train else ())
        seeds = range(self.settings.chosen("seeds"))
        return [(None, 0), *((name, seed) for name in names for seed in seeds)]

    def _features(self, vectors: Callable[[], Vectors]) -> Features:
        target, allows_bf16 = self.device.graph_target, self.device.half == "bf16"
        return Features(vectors(), self.graph.has_content, target, allows_bf16)

    def _scored(
        self,
        family: LinkTasks | NodeTask,
        features: Callable[[], Features],
        model: GnnName | None,
        seed: int,
    ) -> Cell:
        return family.scored(features(), model, seed, self.settings)


def _heuristic(links: LinkTasks, name: str, build: Callable[[], Scorer]) -> Cell:
    """Only popularity can say anything of a node without links."""
    scorer, knows_cold = build(), name in ("popularity", "best_sellers")
    return links.evaluate(name, lambda test: scorer, ("link", "cold") if knows_cold else ("link",))
