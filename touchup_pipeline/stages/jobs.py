"""The encoder's two long jobs, as plain values that another process can be sent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from touchup_pipeline.encoders.both import BothEncoder
from touchup_pipeline.encoders.hub import model_folder, model_folders
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.encoders.static import StaticEncoder
from touchup_pipeline.evaluation.protocol import encoder_validation
from touchup_pipeline.evaluation.ranking import Validation
from touchup_pipeline.finetuning.fusion import best_mrr, with_image_share
from touchup_pipeline.finetuning.loop import OnPoint, Progress, train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.plan import count_passes, fill_defaults
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.runtime.distributed.ranks import Ranks
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.stages.embed import ROWS_PER_BLOCK, embed_nodes, require_readable
from touchup_pipeline.storage.artifacts import (
    EMBEDDINGS_FILE,
    ENCODER_FOLDER,
    PRETRAINED,
    STATIC_TAG,
    read_vectors,
)
from touchup_pipeline.storage.fingerprint import fingerprint
from touchup_pipeline.storage.outputs import RESUME, Record

SHARE_DONE = "share_done"
"""Not a curve: it comes before each point, and says how far the job is."""


@dataclass(frozen=True)
class EmbedJob:
    graph: StoredGraph
    encoder: EncoderSettings
    folder: Path
    earlier: Path | None = None
    chooses_image_share: bool = False
    """For pretrained models of both modalities, which get the same choice as finetuned ones."""
    has_work = True

    def run(self, device: Device, ranks: Ranks, on_point: OnPoint) -> Record:
        encoder = open_encoder(self.encoder, device)
        require_readable(self.graph, encoder)
        record = embed_nodes(self.graph, encoder, self.folder, self.earlier, ranks)
        if self.chooses_image_share and isinstance(encoder, BothEncoder) and ranks.is_rank_zero:
            record.metrics["image_share"] = self._reweigh(encoder)
        if isinstance(encoder, StaticEncoder):
            record.tags[STATIC_TAG] = "true"
        return record

    def _reweigh(self, encoder: BothEncoder) -> float:
        vectors, share = np.load(self.folder / EMBEDDINGS_FILE, mmap_mode="r+"), None
        if validation := encoder_validation(self.graph):
            _, share = best_mrr(encoder, vectors, validation)
        share = share or encoder.image_share
        for block in np.array_split(vectors, 1 + len(vectors) // ROWS_PER_BLOCK):
            block[:] = with_image_share(encoder, block, share)
        vectors.flush()
        return share


@dataclass(frozen=True)
class TrainJob:
    graph: StoredGraph
    encoder: EncoderSettings
    folder: Path
    start: str
    """What to call the encoder that training starts from."""
    embeddings: Path
    """That encoder's."""
    settings: FinetuneSettings
    all_periods: bool = False
    """Whether a log's held-out periods train too, which leaves nothing to validate on."""

    @property
    def has_work(self) -> bool:
        return self.settings.epochs != 0

    def run(self, device: Device, ranks: Ranks, on_point: OnPoint) -> Record:
        encoder = open_encoder(self.encoder, device)
        vectors = read_vectors(self.embeddings)
        training = TrainingGraph.of(self.graph, bool(self.settings.label_weight), self.all_periods)
        validation = None if self.all_periods else encoder_validation(self.graph)
        training = training.among(np.any(vectors, axis=1))
        settings = fill_defaults(self.settings, encoder, training)
        planned = count_passes(settings, training)

        def with_share_done(curve: str, passes: int, value: float) -> None:
            on_point(SHARE_DONE, passes, min(1, passes / max(1, planned)))
            on_point(curve, passes, value)

        progress = train(
            encoder,
            self.graph.items(),
            vectors,
            training,
            validation,
            settings,
            with_share_done,
            snapshot_file=self.folder / RESUME / f"{fingerprint(self.start)}.safetensors",
            ranks=ranks,
        )
        if ranks.is_rank_zero:
            encoder.save(self.folder / ENCODER_FOLDER)
        return self._record(
            progress, validation, training.passes_per_epoch, ranks.describe(encoder.device)
        )

    def _record(
        self, progress: Progress, validation: Validation | None, epoch_size: int, device: str
    ) -> Record:
        start, epoch = self.start, round(progress.chosen_passes / epoch_size, 2)
        record = Record(
            metrics={
                "chosen_passes": progress.chosen_passes,
                "chosen_epoch": epoch,
                "epoch_size": epoch_size,
            },
            tags={"start": start, "weights": "finetuned" if progress.chosen_passes else start},
            curves=progress.curves,
            device=device,
        )
        origin = "the pretrained encoder" if start == PRETRAINED else start
        if not progress.chosen_passes:
            record.summary = f"kept {origin}" + (
                ", as no checkpoint beat it" if progress.steps else ""
            )
        else:
            record.summary = f"kept epoch {epoch:g}" + (
                "" if start == PRETRAINED else f" from {start}"
            )
        if progress.image_share is not None:
            record.metrics["image_share"] = progress.image_share
        if validation and progress.chosen_mrr is not None:
            before = progress.curves["valid_mrr"][0][1]
            record.metrics |= {"valid_mrr_before": before, "valid_mrr_after": progress.chosen_mrr}
            record.summary += f"; validation MRR {before:.3f} → {progress.chosen_mrr:.3f}"
            record.summary += f", on {counted(validation.num_links, 'link')}"
        return record


Job = EmbedJob | TrainJob
Runner = Callable[[Job], Record]


def pinned(job: Job) -> Job:
    """With its models named by folder, so that no host fetches another revision."""
    model, image_model, *_ = *map(str, model_folders(job.encoder)), None
    if isinstance(job, TrainJob) and job.settings.teacher:
        teacher = str(model_folder(job.settings.teacher))
        job = replace(job, settings=replace(job.settings, teacher=teacher))
    return replace(job, encoder=replace(job.encoder, model=model, image_model=image_model))
