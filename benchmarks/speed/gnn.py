"""Train the benchmark's GNNs on sampled neighbors, and the same layers on the whole graph."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.graphs import TopicGraph
from benchmarks.timing import timed
from touchup_pipeline.evaluation.features import Features
from touchup_pipeline.evaluation.gnn.links import LinkTasks
from touchup_pipeline.evaluation.gnn.nodes import NodeTask
from touchup_pipeline.evaluation.settings import BenchmarkSettings
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.runtime.memory import reusing_memory


@dataclass(frozen=True)
class Outcome:
    task: str
    name: str
    quality: float
    """Test MRR, or accuracy."""
    seconds: float

    def __str__(self) -> str:
        return f"{self.task}, {self.name}: {self.quality:.4f} in {self.seconds:.1f} s"


def compare(
    graph: StoredGraph,
    vectors: np.ndarray,
    model: str,
    settings: BenchmarkSettings,
    device: torch.device,
) -> Iterator[Outcome]:
    """Each side trains until validation stops it, and is then tested. All of that is timed."""
    features = Features(vectors, graph.has_content, device)

    def trained(family: LinkTasks | NodeTask, task: str, sampled: bool, steps: int) -> Outcome:
        family.sampler.sampled = sampled
        score = partial(family.scored, features, model, settings=replace(settings, steps=steps))
        runs = [timed(partial(score, seed)) for seed in range(settings.chosen("seeds"))]
        metric = "mrr" if task == "link" else "accuracy"
        quality = np.mean([cell[f"{task}/{model}/{metric}"] for _, cell in runs])
        name = f"{'sampled' if sampled else 'full batch'}, at most {steps} steps"
        return Outcome(task, name, quality, np.mean([seconds for seconds, _ in runs]))

    families = {"link": LinkTasks(graph, ["link"], device), "node": NodeTask(graph, device)}
    for task, family in families.items():
        full, sampled = (trained(family, task, side, settings.steps) for side in (False, True))
        outcomes = [full, sampled]
        if sampled.quality < full.quality and 2 * sampled.seconds < full.seconds:
            outcomes.append(trained(family, task, True, 2 * settings.steps))
        yield from outcomes


def main() -> None:
    from benchmarks.ingest.measure import touchup as ingest
    from touchup_pipeline import load_encoder

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, nargs="?", help="by default a generated graph")
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--nodes", type=int, default=210_000, help="of the generated graph")
    parser.add_argument("--models", nargs="+", default=["sage"])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    settings, device = BenchmarkSettings(seeds=options.seeds), ComputeSettings().resolve().target
    with TemporaryDirectory() as folder:
        graph = StoredGraph(Path(folder))
        if options.source:
            ingest(options.source, graph.folder)
            vectors = load_encoder(options.encoder).encode(graph.items())
        else:
            generated = TopicGraph(options.nodes)
            generated.write_stored(graph.folder)
            vectors = generated.features(128)
        for model in options.models:
            with reusing_memory():
                for outcome in compare(graph, vectors, model, settings, device):
                    print(f"{model}, {outcome}", flush=True)


if __name__ == "__main__":
    main()
