"""What a user would do instead. Each peer is tuned on validation edges."""

import numpy as np

from benchmarks import trainers
from benchmarks.quality.lab import MAX_LENGTH, Lab, Trained
from touchup_pipeline.runtime.device import ComputeSettings


def paper_objective(lab: Lab, start: float) -> Trained:
    def train(rate: float) -> Trained:
        return lab.finetuned(objective="paper", learning_rate=rate)

    return train(trainers.best_rate(lambda rate: train(rate).valid_mrr, start))


def sentence_transformers(lab: Lab, seconds: float, start: float) -> Trained:
    """The learning rate first; then a lower scale, and then a larger batch, at that rate."""
    device = ComputeSettings("cpu").resolve()
    setup = trainers.TrainingSetup(lab.model, MAX_LENGTH, lab.graph.items(), lab.edges, device)

    def train(rate: float, scale: int = 20, batch: int = 64) -> Trained:
        def fit() -> tuple[np.ndarray, float]:
            clock = trainers.TimeBudget(seconds, evaluate=lambda vectors: 0.0)
            trainers.sentence_transformers(setup, clock, rate, scale, batch)
            return clock.vectors, clock.curve[-1][0]

        return lab.trained(f"sentence_transformers-{rate}-{scale}-{batch}", fit)

    rate = trainers.best_rate(lambda rate: train(rate).valid_mrr, start)
    scale = 10 if train(rate, 10).valid_mrr > train(rate).valid_mrr else 20
    return max(train(rate, scale), train(rate, scale, 256), key=lambda it: it.valid_mrr)
