"""What the checks and the timings share: a device, models on disk, and a graph with texts."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import transformers
from PIL import Image

from benchmarks.gpu.models import save_static_encoder, save_text_model, save_vit
from benchmarks.graphs import TopicGraph, made_up_words
from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.plan import build_objective, fill_defaults
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.finetuning.trainer import Trainer
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.runtime.distributed.ranks import SINGLE_PROCESS, Ranks

MAX_LENGTH = 128
WORDS = made_up_words(17_000)


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: Device

    @cached_property
    def tokenizer(self) -> transformers.BertTokenizer:
        entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        vocabulary = {entry: number for number, entry in enumerate(entries)}
        return transformers.BertTokenizer(vocab=vocabulary, model_max_length=MAX_LENGTH)

    def model(self, kind: str, small: bool) -> Path:
        folder = self.folder / f"{kind}-{small}"
        if not folder.exists() and kind == "vit":
            save_vit(folder, small)
        elif not folder.exists() and kind == "static":
            save_static_encoder(folder, self.tokenizer, small)
        elif not folder.exists():
            save_text_model(kind, folder, self.tokenizer, small)
        return folder

    def encoder(self, kind: str, small: bool) -> Encoder:
        return self.open(self.model(kind, small))

    def open(self, model: Path) -> Encoder:
        return open_encoder(EncoderSettings(str(model)), self.device)

    def items(self, kind: str, count: int) -> list[str]:
        """Texts of about 90 tokens once cut to `MAX_LENGTH`, or JPEG files of 320 × 240."""
        if kind != "vit":
            return TopicGraph(count).texts(WORDS, mean_words=110).to_pylist()
        files = [self.folder / f"{number}.jpg" for number in range(count)]
        for number, file in enumerate(files):
            if not file.exists():
                blobs = np.random.default_rng(number).integers(256, size=(6, 8, 3), dtype=np.uint8)
                Image.fromarray(blobs).resize((320, 240)).save(file)
        return list(map(str, files))

    def trainer(
        self, encoder: Encoder, items: list[str], batch: int, ranks: Ranks = SINGLE_PROCESS
    ) -> Trainer:
        """It trains on the default objective, with the label loss."""
        graph = TopicGraph(len(items))
        training = TrainingGraph(
            graph.edges(), np.ones(len(items), bool), np.arange(len(items)) % 4
        )
        settings = fill_defaults(
            FinetuneSettings(batch_size=batch, label_weight=1), encoder, training
        )
        embeddings = graph.features(encoder.dimension)
        objective = build_objective(settings, training, embeddings, encoder.device.target)
        return Trainer(encoder, objective, items, settings, 3 * len(items), ranks)
