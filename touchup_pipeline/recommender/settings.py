"""The `recommendations` section of a dataset file."""

from dataclasses import dataclass

from touchup_pipeline.errors import require


@dataclass(frozen=True)
class TableSettings:
    k: int = 20
    """How many items the `recommendations` asset lists for each item. 0 writes no table."""
    unlinked: bool = False
    """Whether to leave out each item's existing neighbors."""
    keep_items: tuple[str, ...] | None = None
    """Ids of items that stay in a log and in the lists, even if they are detected as fees."""

    def __post_init__(self) -> None:
        require(self.k >= 0, "k must not be negative")
