"""The `finetune` section of a dataset file."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from touchup_pipeline.errors import require

ObjectiveName = Literal["bank", "contrastive", "groups", "paper"]

TRANSFORMER_EPOCHS = 3.0
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 48, 768
MAX_STEPS_PER_EPOCH = 1_000


@dataclass(frozen=True)
class FinetuneSettings:
    objective: ObjectiveName | None = None
    """By default `bank` for a transformer, and `contrastive` for a static encoder, or on a log
    `groups`. `paper` is TouchUp-G's loss."""
    epochs: float | Literal["sweep"] | None = None
    """An epoch is as many encoder passes as there are nodes; `sweep` is three per edge.
    By default 3 for a transformer, and about 20 for a static encoder."""
    learning_rate: float | None = None
    """The peak rate; by default one that suits the encoder's size and the batch."""
    batch_size: int | None = None
    """Encoder passes per step; by default it grows with the graph."""
    checkpoint: Literal["best", "last"] = "best"
    """`best` by validation MRR, the untouched encoder included, or the `last`."""
    skip_above_homophily: float | None = None
    """Keep the pretrained encoder when its validation homophily is above this."""
    label_weight: float = 0.0
    """The weight of a loss on the training nodes' labels, beside the objective's."""
    lora_rank: int | None = None
    """Train low-rank adapters instead of all weights. They are merged into the saved encoder."""
    start: Literal["pretrained", "champion"] = "pretrained"
    """The weights that training starts from."""
    seed: int = 0
    """Orders the training examples."""
    max_bigrams: int | None = None
    """The most token pairs that a static encoder learns rows for; by default up to 250,000.
    With 0 it stays a plain `StaticEmbedding`, which sentence-transformers and Model2Vec load."""
    teacher: str | None = None
    """A static model that is finetuned first, and whose rankings the `bank` objective imitates."""

    def __post_init__(self) -> None:
        require(
            self.objective in (None, *get_args(ObjectiveName)),
            f"objective must be one of {', '.join(get_args(ObjectiveName))}, got {self.objective}",
        )
        require(self.checkpoint in ("best", "last"), "checkpoint must be best or last")
        require(
            self.epochs is None or self.epochs == "sweep" or 0 <= self.epochs < math.inf,
            "epochs must be 0 or more, or sweep",
        )
        require(
            self.learning_rate is None or 0 < self.learning_rate < math.inf,
            "learning_rate must be above 0",
        )
        require(self.batch_size is None or self.batch_size >= 3, "batch_size must be 3 or more")
        require(
            self.skip_above_homophily is None or -1 <= self.skip_above_homophily <= 1,
            "skip_above_homophily must lie between -1 and 1",
        )
        require(0 <= self.label_weight < math.inf, "label_weight must be 0 or more")
        require(
            not self.label_weight or self.objective != "paper",
            "label_weight cannot be combined with objective paper",
        )
        require(self.max_bigrams is None or self.max_bigrams >= 0, "max_bigrams must be >= 0")
        require(self.lora_rank is None or self.lora_rank >= 1, "lora_rank must be 1 or more")
        require(self.seed >= 0, "seed must not be negative")

    def batch_size_for(self, num_nodes: int) -> int:
        """It depends on the graph and not on the device, so that the result does not either."""
        size = MIN_BATCH_SIZE
        while size < MAX_BATCH_SIZE and size * MAX_STEPS_PER_EPOCH < num_nodes:
            size *= 2
        return self.batch_size or size

    def with_transformer_defaults(self, num_nodes: int) -> Self:
        return replace(
            self,
            objective=self.objective or "bank",
            epochs=TRANSFORMER_EPOCHS if self.epochs is None else self.epochs,
            batch_size=self.batch_size_for(num_nodes),
        )

    def skips(self, valid_homophily: float | None) -> bool:
        if valid_homophily is None or self.skip_above_homophily is None:
            return False
        return valid_homophily > self.skip_above_homophily
