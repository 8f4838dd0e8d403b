"""Wall time from raw text to each peer's best validation MRR."""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.trainers import (
    RATES,
    TimeBudget,
    TrainingSetup,
    best_rate,
    padded_triplets,
    sentence_transformers,
)
from touchup_pipeline import finetune, load_encoder
from touchup_pipeline.evaluation.protocol import link_ranking
from touchup_pipeline.graph.indexing import Edges, Vectors
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.device import ComputeSettings

EPOCHS = (0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 9, 12, 18, 30)
CHECKPOINTS = 5
NEAR_ENOUGH = 0.97
"""A peer's time is taken once it is this near its best, so that a plateau does not count."""

# Each trainer, the rate that its search starts at, and the other settings that are tried in turn.
PEERS = {
    "sentence-transformers": (sentence_transformers, 1e-3, [{"scale": 10}, {"batch": 128}]),
    "the paper's recipe": (padded_triplets, 3e-4, [{"batch": 48}]),
    "static": (sentence_transformers, 0.1, [{"scale": 10}, {"batch": 256}, {"batch": 1_024}]),
}
Curve = list[tuple[float, float]]


class Comparison:
    def __init__(self, setup: TrainingSetup, valid: Edges) -> None:
        self.setup, self.valid = setup, valid
        has_text = [bool(text.strip()) for text in setup.texts]
        self.validation = link_ranking(valid, setup.edges, np.array(has_text))
        self.touchup = cache(self._touchup)

    def evaluate(self, vectors: Vectors) -> float:
        return self.validation.cosine_mrr(vectors, self.setup.device.target)

    def against(self, peer: str, budgets: Sequence[float]) -> str:
        points = self._peer(*PEERS[peer], budgets)
        best = max(mrr for _, mrr in points)
        theirs = min(seconds for seconds, mrr in points if mrr >= NEAR_ENOUGH * best)
        line = f"{peer}: MRR {best:.4f}, {theirs:.1f} s; touchup"
        for epochs in EPOCHS:
            ours, mrr = self.touchup(epochs)
            if mrr >= best:
                return f"{line} {mrr:.4f}, {ours:.1f} s, {epochs} epochs: {theirs / ours:.1f}x"
        return f"{line} does not reach it: {mrr:.4f}, {ours:.1f} s"

    def _touchup(self, epochs: float) -> tuple[float, float]:
        """Its first embeddings and its own validation are on the clock."""
        setup = self.setup
        encoder = load_encoder(
            setup.model, max_length=setup.max_length, device=str(setup.device.target)
        )
        started = time.perf_counter()
        finetune(setup.texts, setup.edges, encoder, valid_edge_index=self.valid, epochs=epochs)
        seconds = time.perf_counter() - started
        mrr = self.evaluate(encoder.encode(setup.texts))
        print(f"  touchup, {epochs} epochs: {mrr:.4f} in {seconds:.1f} s", flush=True)
        return seconds, mrr

    def _peer(
        self,
        trainer: Callable[..., TimeBudget],
        rate: float,
        changes: list[dict[str, int]],
        budgets: Sequence[float],
    ) -> Curve:
        """Tuned on the first budget. Longer ones are given while they still gain."""
        points: Curve = []

        @cache
        def score(budget: float, rate: float, **settings: int) -> float:
            clock = TimeBudget(budget, self.evaluate, 1 if budget == budgets[0] else CHECKPOINTS)
            curve = trainer(self.setup, clock, rate, **settings).curve
            points.extend(curve)
            print(f"  {trainer.__name__}, {budget} s, {rate} {settings}:", end=" ")
            print(*(f"{mrr:.4f}" for _, mrr in curve), flush=True)
            return max(mrr for _, mrr in curve)

        first, settings = budgets[0], {}
        rate = best_rate(lambda rate: score(first, rate), rate)
        for change in changes:
            settings = max(settings, settings | change, key=lambda s: score(first, rate, **s))
        best = score(first, rate, **settings)
        for budget in budgets[1:]:
            if budget != budgets[-1]:  # a longer run may want a lower rate
                lower = RATES[max(0, RATES.index(rate) - 1)]
                rate = max(rate, lower, key=lambda r, b=budget: score(b, r, **settings))
            if NEAR_ENOUGH * (found := score(budget, rate, **settings)) < best:
                break
            best = found
        return points


def main() -> None:
    from benchmarks.ingest.measure import touchup as ingest

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", help="dumps or folders of tables")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--max-length", type=int, default=64)
    parser.add_argument("--budgets", type=float, nargs="+", default=[20, 60, 180], help="seconds")
    parser.add_argument(
        "--peers",
        nargs="+",
        default=list(PEERS)[:2],
        choices=list(PEERS),
        help="`static` is sentence-transformers, with a search that suits a static model",
    )
    options = parser.parse_args()
    for source in options.sources:
        with TemporaryDirectory() as folder:
            ingest(source, Path(folder))
            graph = StoredGraph(Path(folder))
            train, valid = (graph.edges(split, graph.has_content) for split in ("train", "valid"))
            device = ComputeSettings().resolve()
            comparison = Comparison(
                TrainingSetup(options.model, options.max_length, graph.items(), train, device),
                valid,
            )
        for peer in options.peers:
            print(f"{source.name}, {comparison.against(peer, options.budgets)}", flush=True)


if __name__ == "__main__":
    main()
