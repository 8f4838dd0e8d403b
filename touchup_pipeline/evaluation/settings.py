"""The `benchmark` section of a dataset file."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from touchup_pipeline.errors import require

Task = Literal["link", "cold", "node"]
GnnName = Literal["sage", "gcn", "gatv2"]
Baseline = Literal["degree", "deepwalk", "source"]

GRIDS: dict[str, dict[str, Any]] = {
    "quick": {"models": ("sage",), "features": (), "seeds": 1, "learning_rates": (5e-3,)},
    "full": {
        "models": get_args(GnnName),
        "features": get_args(Baseline),
        "seeds": 3,
        "learning_rates": (1e-3, 5e-3),
    },
}


@dataclass(frozen=True)
class BenchmarkSettings:
    grid: Literal["quick", "full"] = "quick"
    """Gives the defaults of `models`, `features`, `seeds` and `learning_rates`."""
    tasks: tuple[Task, ...] = ("link", "cold", "node")
    """Link prediction, the same for new nodes, and node classification."""
    models: tuple[GnnName, ...] | None = None
    """The GNNs to train. The features are also scored without one."""
    features: tuple[Baseline, ...] | None = None
    """Baselines to score too. `source` is the dump's own features, or else a bag of words."""
    encoders: tuple[str, ...] = ()
    """More frozen encoders to score, by name or folder."""
    seeds: int | None = None
    """How many times each GNN is trained."""
    learning_rates: tuple[float, ...] | None = None
    """Each model is trained at each, and validation chooses."""
    steps: int = 200
    """The most training steps; training ends sooner once validation stops improving."""

    def __post_init__(self) -> None:
        require(len(self.tasks) > 0, "tasks must name link, cold or node")
        require(self.chosen("seeds") >= 1, "seeds must be 1 or more")
        require(self.steps >= 1, "steps must be 1 or more")
        rates = self.chosen("learning_rates")
        require(bool(rates) and all(0 < r <= 1 for r in rates), "learning_rates must lie in (0, 1]")

    def chosen(self, name: str) -> Any:
        """A setting's value, or else the grid's."""
        value = getattr(self, name)
        return GRIDS[self.grid][name] if value is None else value
