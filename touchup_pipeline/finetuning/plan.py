"""Choose the objective, the batch size and the training length that suit an encoder and a graph."""

from dataclasses import replace

import numpy as np
import torch

from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.static import StaticEncoder
from touchup_pipeline.finetuning.bank import BankObjective
from touchup_pipeline.finetuning.contrastive import ContrastiveObjective
from touchup_pipeline.finetuning.groups import ROWS_PER_PASS, GroupObjective
from touchup_pipeline.finetuning.labels import LabelLoss
from touchup_pipeline.finetuning.objective import Objective, TrainingGraph
from touchup_pipeline.finetuning.paper import PaperObjective
from touchup_pipeline.finetuning.settings import MIN_BATCH_SIZE, FinetuneSettings
from touchup_pipeline.graph.indexing import Vectors

MAX_STATIC_BATCH_SIZE = 2_560
MAX_GROUPS_BATCH_SIZE = 640
"""It is smaller, since the groups add their own nodes to each step."""
MIN_STATIC_STEPS_PER_EPOCH = 4
PASSES_PER_NODE = 20
MAX_PASSES_PER_NODE = 60
READS_PER_LOG_ROW = 2
MIN_STATIC_STEPS = 80


def fill_defaults(
    settings: FinetuneSettings, encoder: Encoder, graph: TrainingGraph
) -> FinetuneSettings:
    """Return the settings with `objective`, `epochs` and `batch_size` set."""
    if not isinstance(encoder, StaticEncoder):
        return settings.with_transformer_defaults(len(graph.usable))
    objective = settings.objective or ("contrastive" if graph.groups is None else "groups")
    max_size = MAX_GROUPS_BATCH_SIZE if objective == "groups" else MAX_STATIC_BATCH_SIZE
    default_size = graph.passes_per_epoch // MIN_STATIC_STEPS_PER_EPOCH
    batch_size = settings.batch_size or min(max(default_size, MIN_BATCH_SIZE), max_size)
    passes = max(_count_default_static_passes(graph), MIN_STATIC_STEPS * batch_size)
    return replace(
        settings,
        objective=objective,
        epochs=passes / graph.passes_per_epoch if settings.epochs is None else settings.epochs,
        batch_size=batch_size,
    )


def _count_default_static_passes(graph: TrainingGraph) -> float:
    """Only linked nodes count. A log with many rows for each item gets more passes."""
    linked_count = int(np.count_nonzero(graph.adjacency.degrees))
    for_log = READS_PER_LOG_ROW * graph.log_row_count / ROWS_PER_PASS
    return min(max(for_log, PASSES_PER_NODE * linked_count), MAX_PASSES_PER_NODE * linked_count)


def count_passes(settings: FinetuneSettings, graph: TrainingGraph) -> int:
    """Return the number of encoder passes. `settings` must have its defaults filled."""
    assert settings.epochs is not None
    if settings.epochs == "sweep":
        return 3 * int(graph.edges.shape[1])
    return round(settings.epochs * graph.passes_per_epoch)


def build_objective(
    settings: FinetuneSettings,
    graph: TrainingGraph,
    embeddings: Vectors,
    device: torch.device,
    teacher: Vectors | None = None,
) -> Objective:
    """`settings` must have its defaults filled."""
    assert settings.batch_size is not None
    if settings.objective == "paper":
        return PaperObjective(graph, settings.batch_size, settings.seed)
    if settings.objective == "bank":
        return BankObjective(graph, embeddings, settings, device, teacher)
    label_loss = None
    if settings.label_weight:
        label_loss = LabelLoss(graph, embeddings, settings.label_weight, device)
    on_edges = ContrastiveObjective(graph, settings.batch_size, label_loss)
    return GroupObjective(graph, on_edges) if settings.objective == "groups" else on_edges
