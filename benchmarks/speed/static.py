"""The static encoder's speed: embedding beside Model2Vec, and finetuning beside MiniLM.

    python -m benchmarks.speed.static DATA/citeseer DATA/arxiv_2023

MiniLM trains for a fraction of its default epochs, and its time is scaled up. That estimate leaves
out its validation, whereas the static encoder's time is that of an entire default training.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import model2vec
import numpy as np

from benchmarks.ingest.measure import touchup as ingest
from benchmarks.timing import interleaved, timed
from touchup_pipeline import load_encoder
from touchup_pipeline.encoders.hub import model_folder
from touchup_pipeline.encoders.settings import DEFAULT_TEXT_MODEL, STATIC_MODEL
from touchup_pipeline.evaluation.protocol import encoder_validation
from touchup_pipeline.finetuning.loop import train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.settings import TRANSFORMER_EPOCHS, FinetuneSettings
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.memory import tune_own_process

EMBEDDING_ROUNDS = 9


def compare_embedding(graph: StoredGraph) -> str:
    texts = list(dict.fromkeys(graph.items()))  # touchup would embed a repeated text once
    peer = model2vec.StaticModel.from_pretrained(model_folder(STATIC_MODEL))
    encoders = {"touchup": load_encoder(STATIC_MODEL), "model2vec": peer}
    sides = {name: partial(encoder.encode, texts) for name, encoder in encoders.items()}
    (seconds, vectors), (peer_seconds, expected) = interleaved(sides, EMBEDDING_ROUNDS).values()
    np.testing.assert_allclose(vectors, expected, atol=1e-4)
    rates = f"{len(texts) / seconds:,.0f} against {len(texts) / peer_seconds:,.0f} texts/s"
    return f"{rates}: {peer_seconds / seconds:.2f}x"


def time_static_training(graph: StoredGraph) -> float:
    encoder, texts = load_encoder(STATIC_MODEL), graph.items()
    arguments = (encoder.encode(texts), TrainingGraph.of(graph, False), encoder_validation(graph))
    return timed(partial(train, encoder, texts, *arguments, FinetuneSettings()))[0]


def estimate_transformer_training(graph: StoredGraph, fraction: float) -> float:
    """The bank starts with random vectors, which do not affect the time."""
    encoder = load_encoder(DEFAULT_TEXT_MODEL)
    bank = np.random.default_rng(0).standard_normal((graph.num_nodes, encoder.dimension), "float32")
    settings = FinetuneSettings(epochs=fraction * TRANSFORMER_EPOCHS, checkpoint="last")
    arguments = (graph.items(), bank, TrainingGraph.of(graph, False), None, settings)
    seconds, progress = timed(partial(train, encoder, *arguments))
    return seconds * TRANSFORMER_EPOCHS * graph.num_nodes / progress.chosen_passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", help="dumps or directories of tables")
    parser.add_argument("--fraction", type=float, default=1 / 30, help="0 skips finetuning")
    options = parser.parse_args()
    tune_own_process()
    ratios = []
    for source in options.sources:
        with TemporaryDirectory() as directory:
            ingest(source, Path(directory))
            graph = StoredGraph(Path(directory))
            print(f"{source.name}, embedding: {compare_embedding(graph)}", flush=True)
            if options.fraction:
                transformer = estimate_transformer_training(graph, options.fraction)
                static = time_static_training(graph)
                ratios.append(transformer / static)
                print(f"  finetuning: {static:.1f} s against {transformer:.0f} s", flush=True)
    if ratios:
        print(f"Finetuning takes 1/{geometric_mean(ratios):.0f} of MiniLM's time.")


if __name__ == "__main__":
    main()
