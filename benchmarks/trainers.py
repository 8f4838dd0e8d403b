"""The trainers that a user would take instead. Each runs for a time, and anneals by the clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

from touchup_pipeline.encoders.hub import model_folder
from touchup_pipeline.encoders.static_files import is_static_model
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.paper import PaperObjective
from touchup_pipeline.graph.indexing import Edges, Vectors, both_directions
from touchup_pipeline.runtime.device import Device

RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0)


@dataclass(frozen=True)
class TrainingSetup:
    model: str
    max_length: int
    texts: list[str]
    edges: Edges
    device: Device


@dataclass
class TimeBudget:
    """Starts at the first step, and stops while a checkpoint is embedded and evaluated."""

    budget: float
    evaluate: Callable[[Vectors], float]
    checkpoints: int = 1
    curve: list[tuple[float, float]] = field(default_factory=list)
    """Seconds, and the validation MRR."""
    started: float | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started if self.started else 0.0

    def start(self) -> None:
        self.started = self.started or time.perf_counter()

    def schedule(self, optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LambdaLR:
        def share(step: int) -> float:
            spent = self.seconds / self.budget
            return max(0.0, min(spent / 0.1, (1 - spent) / 0.9))

        return torch.optim.lr_scheduler.LambdaLR(optimizer, share)

    def is_over(self, embed: Callable[[], Vectors]) -> bool:
        if (seconds := self.seconds) >= self.budget * (len(self.curve) + 1) / self.checkpoints:
            self.vectors = embed()
            self.curve.append((seconds, self.evaluate(self.vectors)))
            self.started = time.perf_counter() - seconds
        return seconds >= self.budget


def sentence_transformers(
    setup: TrainingSetup, clock: TimeBudget, rate: float, scale: int = 20, batch: int = 64
) -> TimeBudget:
    from datasets import Dataset, disable_progress_bars
    from sentence_transformers import (
        SentenceTransformer,
        SentenceTransformerTrainer,
        SentenceTransformerTrainingArguments,
    )
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from transformers import PrinterCallback, TrainerCallback

    class Timed(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            clock.start()

        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = clock.is_over(
                lambda: model.encode(setup.texts, batch_size=64)
            )

    disable_progress_bars()
    anchors, positives = np.array(setup.texts, object)[both_directions(setup.edges)]
    if is_static_model(directory := model_folder(setup.model)):
        table = StaticEmbedding.load(str(directory))
        table.tokenizer.enable_truncation(setup.max_length)
        model = SentenceTransformer(modules=[table], device=str(setup.device.target))
    else:
        model = SentenceTransformer(setup.model, device=str(setup.device.target))
        model.max_seq_length = setup.max_length
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)
    with TemporaryDirectory() as scratch:
        arguments = SentenceTransformerTrainingArguments(
            scratch,
            num_train_epochs=10_000,
            per_device_train_batch_size=batch,
            batch_sampler="no_duplicates",
            bf16=setup.device.half == "bf16",
            fp16=setup.device.half == "fp16",
            use_cpu=setup.device.target.type == "cpu",
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = SentenceTransformerTrainer(
            model,
            arguments,
            Dataset.from_dict({"anchor": list(anchors), "positive": list(positives)}),
            loss=MultipleNegativesRankingLoss(model, scale=scale),
            optimizers=(optimizer, clock.schedule(optimizer)),
            callbacks=[Timed()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return clock


def padded_triplets(
    setup: TrainingSetup, clock: TimeBudget, rate: float, batch: int = 16
) -> TimeBudget:
    """The paper's recipe on plain transformers, with mean pooling, bf16 and a fused optimizer."""
    target = setup.device.target
    tokenizer = AutoTokenizer.from_pretrained(setup.model)
    model = AutoModel.from_pretrained(setup.model).to(target)
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)
    schedule = clock.schedule(optimizer)
    triplets = PaperObjective(
        TrainingGraph(setup.edges, np.ones(len(setup.texts), bool)), 3 * batch, 0
    )

    def encode(texts: list[str]) -> torch.Tensor:
        inputs = tokenizer(
            texts, padding=True, truncation=True, max_length=setup.max_length, return_tensors="pt"
        ).to(target)
        with torch.autocast(target.type, torch.bfloat16, enabled=setup.device.half == "bf16"):
            tokens = model(**inputs)[0].float()
        weights = F.normalize(inputs["attention_mask"].float(), p=1)
        return (tokens * weights[:, :, None]).sum(1)

    @torch.no_grad()
    def embed() -> Vectors:
        model.eval()
        parts = [encode(setup.texts[at : at + 64]) for at in range(0, len(setup.texts), 64)]
        return torch.cat(parts).cpu().numpy()

    rng, step = np.random.default_rng(0), 0
    clock.start()
    while not clock.is_over(embed):
        model.train()
        nodes = triplets.nodes(step, rng)
        triplets.loss(nodes, encode([setup.texts[node] for node in nodes]), rng).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        step += 1
    return clock


def best_rate(score: Callable[[float], float], start: float) -> float:
    """Climbs along `RATES` until both neighbors are worse. `score` should remember its runs."""
    place = RATES.index(start)
    while True:
        near = [at for at in (place, place - 1, place + 1) if 0 <= at < len(RATES)]
        if (best := max(near, key=lambda at: score(RATES[at]))) == place:
            return RATES[place]
        place = best
