"""Embed the graph with the pretrained encoder, and with the finetuned one."""

import shutil
from dataclasses import replace
from pathlib import Path

from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.stages.jobs import EmbedJob, Runner
from touchup_pipeline.storage.artifacts import (
    EMBEDDINGS_FILE,
    ENCODER_FOLDER,
    KEYS_FILE,
    PRETRAINED,
)
from touchup_pipeline.storage.outputs import Record, StageOutput


def embed_pretrained(
    folder: Path,
    graph: StoredGraph,
    settings: EncoderSettings,
    encoder_fingerprint: str,
    last: StageOutput | None,
    run: Runner,
) -> Record:
    """Rows of the `last` output are reused if the same encoder made it."""
    earlier = last.folder if last and last.record.tags["encoder"] == encoder_fingerprint else None
    record = run(EmbedJob(graph, settings, folder, earlier, chooses_image_share=True))
    models = ", ".join(filter(None, (settings.model, settings.image_model)))
    record.tags |= {"encoder": encoder_fingerprint, "model": models}
    return record


def embed_finetuned(
    folder: Path, graph: StoredGraph, pretrained: StageOutput, encoder: StageOutput, run: Runner
) -> Record:
    if encoder.record.tags["weights"] != PRETRAINED:
        return run(EmbedJob(graph, EncoderSettings(str(encoder.folder / ENCODER_FOLDER)), folder))
    for name in (EMBEDDINGS_FILE, KEYS_FILE):
        shutil.copy(pretrained.folder / name, folder)
    return replace(pretrained.record, summary="the pretrained embeddings")
