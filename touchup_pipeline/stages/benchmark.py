"""Benchmark the refreshed embeddings against the pretrained ones, and against baselines."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from touchup_pipeline.config import Dataset
from touchup_pipeline.evaluation.baselines import bag_of_words, deepwalk_features, degree_features
from touchup_pipeline.evaluation.grid import Grid, NamedScorer
from touchup_pipeline.evaluation.heuristics import sparse_cosine
from touchup_pipeline.evaluation.results import (
    NO_GNN,
    RECOMMENDER,
    RESULTS,
    SUMMARY,
    mlflow_metrics,
    write_table,
)
from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import Vectors
from touchup_pipeline.graph.stored import FEATURES_FILE, StoredGraph
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.stages.ranker import read_builder, read_ranker
from touchup_pipeline.stages.revisions import FROZEN_ENCODERS
from touchup_pipeline.storage.artifacts import (
    BENCHMARKS_FILE,
    SUMMARY_FILE,
    read_embeddings,
    read_vectors,
)
from touchup_pipeline.storage.outputs import RESUME, Record, StageOutput

FeatureSets = dict[str, Callable[[], Vectors]]


def run_benchmark(
    folder: Path,
    graph: StoredGraph,
    pretrained: StageOutput,
    refreshed: StageOutput,
    rankers: StageOutput,
    frozen_fingerprints: str,
    dataset: Dataset,
    device: Device,
) -> Record:
    feature_sets: FeatureSets = {
        "pretrained": partial(read_embeddings, pretrained.folder),
        "refreshed": partial(read_embeddings, refreshed.folder),
        **_baselines(graph, dataset, device),
    }
    for model in dataset.benchmark.encoders:
        name = "frozen_" + re.sub(r"[^A-Za-z0-9-]+", "_", model).strip("_")[-120:]
        feature_sets[name] = partial(_frozen, graph, model, dataset, device, folder / RESUME / name)
    grid = Grid(graph, dataset.benchmark, device)
    scores = grid.run(
        feature_sets, folder / RESUME, _link_models(graph, pretrained, refreshed, rankers)
    )
    results, summary = list(scores.results()), list(scores.summary())
    write_table(folder / BENCHMARKS_FILE, results, RESULTS)
    write_table(folder / SUMMARY_FILE, summary, SUMMARY)
    ranked = [q.candidates for task, q in grid.queries.items() if task != "node"]
    notes = [f"Links are ranked against {candidates}." for candidates in ranked[:1]] + grid.notes
    return Record(
        metrics=mlflow_metrics(summary),
        tags={"notes": " ".join(notes), FROZEN_ENCODERS: frozen_fingerprints},
        summary=" ".join([f"{len(results)} results.", *notes]).rstrip("."),
        device=str(device.graph_target),
    )


def _link_models(
    graph: StoredGraph, pretrained: StageOutput, refreshed: StageOutput, rankers: StageOutput
) -> Iterator[NamedScorer]:
    builder = read_builder(graph, rankers)
    for name, output in (("pretrained", pretrained), ("refreshed", refreshed)):
        yield RECOMMENDER, name, partial(builder.scorer, *read_ranker(rankers, output), "test")
    if (tfidf := builder.words.tfidf).data.size:
        yield NO_GNN, "tfidf", lambda test: sparse_cosine(tfidf.to_scipy())


def _baselines(graph: StoredGraph, dataset: Dataset, device: Device) -> FeatureSets:
    """A dump's own features cost nothing to make, so they are scored unless left out."""

    def training_edges() -> Adjacency:
        return Adjacency(graph.edges("train"), graph.num_nodes)

    wanted = dataset.benchmark.chosen("features")
    sets: FeatureSets = {}
    if (graph.folder / FEATURES_FILE).exists():
        if "source" in wanted or dataset.benchmark.features is None:
            sets["source"] = partial(read_vectors, graph.folder / FEATURES_FILE)
    elif "source" in wanted and graph.filled("text").any():
        sets["bag_of_words"] = lambda: bag_of_words(graph.column("text"))
    if "degree" in wanted:
        sets["degree"] = lambda: degree_features(training_edges())
    if "deepwalk" in wanted:
        sets["deepwalk"] = lambda: deepwalk_features(training_edges(), device.graph_target)
    return sets


def _frozen(
    graph: StoredGraph, model: str, dataset: Dataset, device: Device, folder: Path
) -> Vectors:
    from touchup_pipeline.encoders.loading import open_encoder
    from touchup_pipeline.stages.embed import embed_nodes, require_readable

    # Beside text and images together, a model may read either.
    modality = None if graph.modality == "both" else graph.modality
    settings = replace(dataset.encoder, model=model, modality=modality, prompt=None)
    encoder = open_encoder(settings, device)
    graph = replace(graph, modality=encoder.modality)
    require_readable(graph, encoder)
    (folder / RESUME).mkdir(parents=True, exist_ok=True)
    embed_nodes(graph, encoder, folder)
    return read_embeddings(folder)
