"""The validation MRR of one way to train, for linked nodes and for cold ones."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.ingest.measure import touchup as ingest
from benchmarks.quality.lab import CPU, MAX_LENGTH
from benchmarks.quality.tables import MINILM
from touchup_pipeline import load_encoder
from touchup_pipeline.evaluation.protocol import encoder_validation
from touchup_pipeline.finetuning.loop import train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.stored import StoredGraph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a dump or a folder of tables")
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--max-length", type=int, default=MAX_LENGTH)
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--objective")
    parser.add_argument("--teacher")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--frozen-layers", type=int, help="of a BERT, with its embeddings")
    options = parser.parse_args()
    settings = FinetuneSettings(
        objective=options.objective,
        teacher=options.teacher,
        epochs=options.epochs,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        checkpoint="last",
    )
    encoder = load_encoder(options.model, max_length=options.max_length)
    with TemporaryDirectory() as folder:
        ingest(options.source, Path(folder))
        graph = StoredGraph(Path(folder))
        items, validation = graph.items(), encoder_validation(graph)
        training = TrainingGraph.of(graph, with_labels=False)
    before = encoder.encode(items)
    if options.frozen_layers:
        encoder.backbone.embeddings.requires_grad_(False)
        encoder.backbone.encoder.layer[: options.frozen_layers].requires_grad_(False)
    started = time.process_time()
    train(encoder, items, before, training, None, settings)
    seconds = time.process_time() - started
    for name, vectors in (("pretrained", before), ("finetuned", encoder.encode(items))):
        print(name, *(f"{ranking.cosine_mrr(vectors, CPU):.3f}" for ranking in validation.parts))
    print(f"{seconds:.0f} s of CPU time")


if __name__ == "__main__":
    main()
