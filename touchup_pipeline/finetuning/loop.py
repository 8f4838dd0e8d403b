"""The one training loop, for every objective and encoder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.both import BothEncoder
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.settings import STATIC_MODEL, EncoderSettings
from touchup_pipeline.encoders.static import StaticEncoder
from touchup_pipeline.errors import EncoderError, require
from touchup_pipeline.evaluation.ranking import Validation
from touchup_pipeline.finetuning.fusion import best_mrr, with_image_share
from touchup_pipeline.finetuning.lora import low_rank_adapters
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.plan import build_objective, count_passes, fill_defaults
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.finetuning.snapshot import Snapshot
from touchup_pipeline.finetuning.table import extend_static_table, list_texts
from touchup_pipeline.finetuning.trainer import Trainer
from touchup_pipeline.graph.indexing import Vectors
from touchup_pipeline.runtime.distributed.ranks import SINGLE_PROCESS, Ranks
from touchup_pipeline.runtime.memory import reusing_memory
from touchup_pipeline.runtime.progress import progress_bar

MAX_VALIDATIONS = 10
MAX_STATIC_VALIDATIONS = 5
EARLY_STOP_RATIO = 0.95
"""A static encoder stops after two validations in a row below this fraction of the best."""
TIE_RATIO = 0.98
"""A static encoder's later checkpoint wins a near tie, since its learning rate has decayed."""
TRAINED_PER_VALIDATED = 2
"""Training passes for each node that validation encodes. That bounds its share of the time."""
LOSS_POINTS = 50
MAX_UNCHECKED_STEPS = 25

OnPoint = Callable[[str, int, float], None]
"""Takes a curve's name, the encoder passes so far, and a value."""


@dataclass
class Progress:
    steps: int = 0
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    chosen_passes: int = 0
    """Encoder passes that led to the chosen checkpoint; 0 is the untouched encoder."""
    chosen_mrr: float | None = None
    image_share: float | None = None
    """The chosen mix, for an encoder of both modalities."""


@reusing_memory()
def train(
    encoder: Encoder,
    items: Sequence[Any],
    embeddings: Vectors,
    graph: TrainingGraph,
    validation: Validation | None,
    settings: FinetuneSettings,
    on_point: OnPoint = lambda name, passes, value: None,
    snapshot_file: Path | None = None,
    ranks: Ranks = SINGLE_PROCESS,
) -> Progress:
    """Finetune `encoder` in place, and leave it at the checkpoint that the settings choose.

    `embeddings` are the encoder's own, as it is now. A snapshot that exists is resumed from.
    Several `ranks` make the same call, and end with the weights that one would.
    """
    settings = fill_defaults(settings, encoder, graph)
    passes = count_passes(settings, graph)
    _check_trainable(graph, validation, settings, passes)
    progress = Progress()
    if validation is not None:
        untouched = best_mrr(encoder, embeddings, validation)
        progress.chosen_mrr, progress.image_share = untouched
        progress.curves["valid_mrr"] = [(0, progress.chosen_mrr)]
    if passes == 0:
        _replay(progress, on_point)
        _keep_image_share(encoder, progress)
        return progress
    if isinstance(encoder, BothEncoder):
        embeddings = with_image_share(encoder, embeddings, encoder.image_share)
    teacher = None
    if settings.teacher:
        require(settings.objective == "bank", "finetune.teacher needs finetune.objective=bank.")
        teacher = _train_teacher(settings.teacher, encoder, items, graph, validation, ranks)
    objective = build_objective(settings, graph, embeddings, encoder.device.target, teacher)
    nodes, edge_count = None if validation is None else validation.nodes, graph.edges.shape[1]
    with (
        low_rank_adapters(encoder, settings.lora_rank, settings.seed),
        extend_static_table(encoder, items, graph, settings.max_bigrams) as keep_extension,
    ):
        trainer = Trainer(encoder, objective, items, settings, passes, ranks, nodes, edge_count)
        progress = _Run(trainer, validation, settings, progress, on_point).to_the_end(snapshot_file)
        if progress.chosen_passes:
            keep_extension()
    return progress


def _train_teacher(
    model: str,
    student: Encoder,
    items: Sequence[Any],
    graph: TrainingGraph,
    validation: Validation | None,
    ranks: Ranks,
) -> Vectors:
    """Finetune a static model on the same graph, and return its vectors."""
    teacher = open_encoder(EncoderSettings(model), student.device)
    require(
        isinstance(teacher, StaticEncoder) and student.modality != "image",
        f"finetune.teacher must be a static model, such as {STATIC_MODEL}, and needs nodes with "
        f"text. Got {model}, and encoder.modality {student.modality}.",
    )
    texts = list_texts(items)
    teacher.require_readable(texts)
    settings = FinetuneSettings(checkpoint="last" if validation is None else "best")
    train(teacher, texts, teacher.encode(texts), graph, validation, settings, ranks=ranks)
    return teacher.encode(texts)


@dataclass
class _Run:
    """What happens between the steps: curves, validation, checkpoints and snapshots."""

    trainer: Trainer
    validation: Validation | None
    settings: FinetuneSettings
    progress: Progress
    on_point: OnPoint

    def __post_init__(self) -> None:
        self.encoder, trained = self.trainer.encoder, self.trainer.optimizer.weights
        self.weights = {name: weight.detach() for name, weight in trained.items()}
        self.chosen = {name: weight.to("cpu", copy=True) for name, weight in self.weights.items()}

    def to_the_end(self, snapshot_file: Path | None) -> Progress:
        snapshot = Snapshot(snapshot_file)
        self._resume(snapshot)
        _replay(self.progress, self.on_point)
        count, size = self.trainer.num_steps, self.trainer.objective.passes_per_step
        validations = _spread(self._validations(count * size), count)
        loss_points = _spread(LOSS_POINTS, count) | validations
        losses: list[Tensor] = []
        with progress_bar("finetuning", (count - self.progress.steps) * size, "nodes") as bar:
            for step in range(self.progress.steps + 1, count + 1):
                if self._should_stop():
                    break
                losses.append(self.trainer.train_step(step - 1))
                bar.update(size)
                # Reading a loss makes a GPU wait, so it is not done at every step.
                if step in loss_points or step % MAX_UNCHECKED_STEPS == 0:
                    loss = self._finite_mean(losses)
                    losses.clear()
                    if step in loss_points:
                        self._note("loss", step * size, loss)
                    if step in validations:
                        self._validate(step * size)
                    self.progress.steps = step
                    if snapshot.is_due and self.trainer.ranks.is_rank_zero:
                        self._save(snapshot)
        self._restore_chosen()
        return self.progress

    def _should_stop(self) -> bool:
        if not isinstance(self.encoder, StaticEncoder) or self.settings.checkpoint == "last":
            return False
        mrrs = [mrr for _, mrr in self.progress.curves["valid_mrr"]]
        return max(mrrs[-2:]) < EARLY_STOP_RATIO * max(mrrs)

    def _save(self, snapshot: Snapshot) -> None:
        trainer, progress = self.trainer.state_dict(), asdict(self.progress)
        snapshot.save({"trainer": trainer, "chosen": self.chosen, "progress": progress})

    def _resume(self, snapshot: Snapshot) -> None:
        if saved := snapshot.load():
            self.trainer.load_state_dict(saved["trainer"])
            self.chosen = {name: weight.clone() for name, weight in saved["chosen"].items()}
            self.progress = Progress(**saved["progress"])

    def _validations(self, passes: int) -> int:
        if self.validation is None:
            return 1
        if isinstance(self.encoder, StaticEncoder):  # its time goes into scoring, not encoding
            scores = passes * self.trainer.objective.passes_per_step
            affordable = scores / (2 * self.validation.num_links * len(self.validation.nodes))
            return min(MAX_STATIC_VALIDATIONS, max(2, round(affordable)))
        affordable = passes / (TRAINED_PER_VALIDATED * len(self.validation.nodes))
        return min(MAX_VALIDATIONS, max(1, round(affordable)))

    def _validate(self, passes: int) -> None:
        mrr = share = None
        if self.validation is not None:
            mrr, share = self._best_mix(self.validation)
            self._note("valid_mrr", passes, mrr)
        if self.settings.checkpoint == "last" or self._is_best(mrr or 0):
            self.progress.chosen_passes, self.progress.chosen_mrr = passes, mrr
            self.progress.image_share = share
            for name, weight in self.weights.items():
                self.chosen[name].copy_(weight)

    def _is_best(self, mrr: float) -> bool:
        if not isinstance(self.encoder, StaticEncoder):
            return mrr > (self.progress.chosen_mrr or 0)
        mrrs = [value for _, value in self.progress.curves["valid_mrr"]]
        return mrr > max(mrrs[0], TIE_RATIO * max(mrrs))

    def _best_mix(self, validation: Validation) -> tuple[float, float | None]:
        vectors = self.trainer.embed(validation.nodes).cpu()
        if not vectors.isfinite().all():
            raise self._diverged()
        return best_mrr(self.encoder, vectors.numpy(), validation)

    def _restore_chosen(self) -> None:
        self.encoder.network.zero_grad()
        for name, weight in self.weights.items():
            weight.copy_(self.chosen[name])
        _keep_image_share(self.encoder, self.progress)
        self.encoder.weights_changed()

    def _note(self, curve: str, passes: int, value: float) -> None:
        self.progress.curves.setdefault(curve, []).append((passes, value))
        self.on_point(curve, passes, value)

    def _finite_mean(self, losses: list[Tensor]) -> float:
        mean = torch.stack(losses).mean().item()
        if not math.isfinite(mean):
            raise self._diverged()
        return mean

    def _diverged(self) -> EncoderError:
        rate = max(self.trainer.optimizer.rates)
        return EncoderError(f"The loss is not finite. Set finetune.learning_rate below {rate:g}.")


def _check_trainable(
    graph: TrainingGraph, validation: Validation | None, settings: FinetuneSettings, passes: int
) -> None:
    if passes and not graph.edges.size:
        raise EncoderError("No training edge joins two nodes with content: nothing to learn from.")
    if passes and validation is None and settings.checkpoint == "best":
        raise EncoderError(
            "There is no validation edge to choose a checkpoint by. Pass valid_edge_index, "
            'or checkpoint="last".'
        )
    if passes and settings.label_weight and (graph.labels is None or graph.labels.max() < 1):
        raise EncoderError("finetune.label_weight needs training nodes of two or more labels.")


def _keep_image_share(encoder: Encoder, progress: Progress) -> None:
    if isinstance(encoder, BothEncoder) and progress.image_share is not None:
        encoder.image_share = progress.image_share


def _replay(progress: Progress, on_point: OnPoint) -> None:
    for name, points in progress.curves.items():
        for passes, value in points:
            on_point(name, passes, value)


def _spread(count: int, steps: int) -> set[int]:
    """Evenly spaced steps, the last included."""
    return {math.ceil(steps * point / count) for point in range(1, count + 1)}
