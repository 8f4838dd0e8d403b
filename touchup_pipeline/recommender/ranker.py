"""The second stage: a linear term plus one hidden layer, over each candidate's signals."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.recommender.signals import POPULAR_REASON, REASONS, Signals

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Ranker:
    """score = x·linear + relu(x·hidden + bias)·output, where x is the standardized signals."""

    signals: list[str]
    mean: Floats
    scale: Floats
    linear: Floats
    hidden: Floats
    bias: Floats
    output: Floats

    def inputs(self, signals: Signals) -> Floats:
        """The standardized signals, as [candidates, signals]."""
        x = np.array([signals[name] for name in self.signals])
        x -= self.mean[:, None]
        x /= self.scale[:, None]
        return x.T

    def scores(self, x: Floats) -> Floats:
        """Rounded, so that equal candidates tie wherever they lie in a batch."""
        hidden = x @ self.hidden
        hidden += self.bias
        return np.asarray(x @ self.linear + np.maximum(hidden, 0, out=hidden) @ self.output).round(
            4
        )

    def reasons(self, x: Floats, typical: Floats) -> list[str]:
        """For each row, the family of signals whose fall to `typical` values would cost it most.

        The weight of popularity can be negative, so it counts only where it is above `typical`.
        """
        without = self.scores(np.where(self._families[:, None], typical, x))
        sales = self.signals.index("popularity_0")
        without[list(REASONS).index(POPULAR_REASON), x[:, sales] <= typical[sales]] = np.inf
        return [list(REASONS)[family] for family in without.argmin(axis=0)]

    @cached_property
    def _families(self) -> NDArray[np.bool_]:
        return np.array(
            [[s.startswith(starts) for s in self.signals] for starts in REASONS.values()]
        )

    def save(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self), default=np.ndarray.tolist))

    @classmethod
    def load(cls, file: Path) -> Self:
        stored = json.loads(file.read_bytes())
        return cls(stored.pop("signals"), **{k: np.array(v, np.float32) for k, v in stored.items()})
