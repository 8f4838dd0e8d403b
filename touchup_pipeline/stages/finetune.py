"""Choose the weights to start from, finetune them, and note the edges that they have seen."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from touchup_pipeline.config import Dataset
from touchup_pipeline.errors import EncoderError
from touchup_pipeline.evaluation.protocol import encoder_validation
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.graph.indexing import distinct
from touchup_pipeline.registry.lineage import NO_EDGES, ROWS_TAG, training_keys
from touchup_pipeline.registry.versions import (
    BASE_TAG,
    CHAMPION,
    TRAINED_EDGES_FILE,
    WEIGHTS_TAG,
    Versions,
)
from touchup_pipeline.report.plots import save_plot, training_plot
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.stages.champion import Champion
from touchup_pipeline.stages.jobs import Runner, TrainJob
from touchup_pipeline.storage.artifacts import (
    EMBEDDINGS_FILE,
    ENCODER_FOLDER,
    PRETRAINED,
    read_embeddings,
    read_graph,
)
from touchup_pipeline.storage.fingerprint import fingerprint, folder_fingerprint
from touchup_pipeline.storage.outputs import CONTENT, RESUME, Record, StageOutput


def finetune_encoder(
    folder: Path,
    graph_output: StageOutput,
    pretrained: StageOutput,
    homophily: StageOutput,
    dataset: Dataset,
    versions: Versions,
    device: Device,
    run: Runner,
    provenance: tuple[object, ...],
) -> Record:
    """The output's version covers the weights and their `provenance`: its inputs and settings."""
    graph, settings, notes = read_graph(graph_output), dataset.finetune, []
    if settings.skips(homophily.record.metrics.get("valid")):
        settings = replace(settings, epochs=0)
        notes.append(f"its homophily is above {settings.skip_above_homophily}")
    will_train = settings.epochs != 0
    if will_train and settings.checkpoint == "best":
        _require_validation_edges(graph_output)
    encoder_settings = dataset.encoder.reading(graph.modality)
    embeddings = pretrained.folder / EMBEDDINGS_FILE
    job = TrainJob(graph, encoder_settings, folder, PRETRAINED, embeddings, settings)
    seen, tags = NO_EDGES, dict[str, str]()
    if settings.start == "champion" and will_train and (version := versions.find(CHAMPION)):
        champion = Champion(versions, version, graph, device, folder / RESUME)
        if refusal := _why_not_from(champion, pretrained):
            notes.append(f"not started from the champion, which {refusal}")
        else:
            seen, tags = (
                champion.lineage.trained,
                {k: v for k, v in version.tags.items() if k == ROWS_TAG},
            )
            job = replace(
                job,
                start=versions.uri(version),
                encoder=champion.holdout_settings,
                embeddings=champion.holdout_embeddings / EMBEDDINGS_FILE,
            )
    record = run(job)
    if record.metrics["chosen_passes"]:
        learned, tags = training_keys(graph, TrainingGraph.of(graph, bool(settings.label_weight)))
        seen = distinct(np.concatenate([seen, learned]))
    record.tags |= tags
    np.save(folder / TRAINED_EDGES_FILE, seen)
    if "loss" in record.curves:
        save_plot(training_plot(record, graph.num_nodes), folder / "training.png")
    record.summary = "; ".join([record.summary, *notes])
    # Training again may end in other weights, which outputs made from these ones would not fit.
    record.tags[WEIGHTS_TAG] = weights = folder_fingerprint(folder / ENCODER_FOLDER)
    record.tags[CONTENT] = fingerprint(*provenance, weights)
    return record


def _require_validation_edges(output: StageOutput) -> None:
    graph = read_graph(output)
    if encoder_validation(graph):
        return
    advice = "Raise split.valid"
    if output.record.tags["edge_split"] == "given":
        advice = (
            "Your own split has none between nodes with content, and split.valid does not apply to "
            'it. Mark some of its edges as valid, set source.edge_split_column="" to draw a split'
        )
    raise EncoderError(
        f"There is no validation edge to choose a checkpoint by. {advice}, or set "
        "finetune.checkpoint=last."
    )


def _why_not_from(champion: Champion, pretrained: StageOutput) -> str | None:
    if champion.version.tags[BASE_TAG] != pretrained.record.tags["encoder"]:
        return "has other encoder settings"
    graph = champion.graph
    if champion.lineage.has_held_out_data():
        return "trained on edges or labels that are now held out"
    if validation := encoder_validation(graph):
        own, other = (
            validation.cosine_mrr(read_embeddings(folder), champion.device.target)
            for folder in (champion.holdout_embeddings, pretrained.folder)
        )
        if own < other:
            return "is now worse than the pretrained encoder"
    return None
