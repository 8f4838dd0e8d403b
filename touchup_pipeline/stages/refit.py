"""Train an evaluated encoder on all of a log's rows, before it is served."""

from dataclasses import replace
from pathlib import Path

from touchup_pipeline.config import Dataset
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.stages.jobs import EmbedJob, Runner, TrainJob
from touchup_pipeline.storage.artifacts import (
    EMBEDDINGS_FILE,
    ENCODER_FOLDER,
    PRETRAINED,
    STATIC_TAG,
)
from touchup_pipeline.storage.outputs import RESUME, StageOutput


def refit_on_all_rows(
    directory: Path,
    graph: StoredGraph,
    pretrained: StageOutput,
    encoder: StageOutput,
    refreshed: StageOutput,
    dataset: Dataset,
    run: Runner,
) -> Path | None:
    """Train for as many epochs as validation chose. Return `directory`, or None for no refit.

    A transformer continues from its checkpoint. A static encoder starts again from the pretrained
    table, since it trains until it would overfit.
    """
    epochs = encoder.record.metrics["chosen_epoch"]
    if not (graph.log_info and epochs):
        return None
    (directory / RESUME).mkdir(parents=True, exist_ok=True)
    if STATIC_TAG in pretrained.record.tags and encoder.record.tags["start"] == PRETRAINED:
        start = dataset.encoder.reading(graph.modality)
        embeddings = pretrained.folder / EMBEDDINGS_FILE
    else:
        start = EncoderSettings(str(encoder.folder / ENCODER_FOLDER))
        embeddings = refreshed.folder / EMBEDDINGS_FILE
    settings = replace(dataset.finetune, epochs=epochs, checkpoint="last")
    run(TrainJob(graph, start, directory, encoder.version, embeddings, settings, all_periods=True))
    run(EmbedJob(graph, EncoderSettings(str(directory / ENCODER_FOLDER)), directory))
    return directory
