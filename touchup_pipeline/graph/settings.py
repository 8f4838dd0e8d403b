"""The `split` section of a dataset file."""

from dataclasses import dataclass
from datetime import UTC, datetime

from touchup_pipeline.errors import require


@dataclass(frozen=True)
class SplitSettings:
    valid: float = 0.1
    """Share of the edges, or of a log's rows, that choose the checkpoint."""
    test: float = 0.1
    """Share of the edges, or of a log's rows, that are only reported on."""
    cold: float = 0.05
    """Share of the nodes held out with all their edges, to stand for new items."""
    seed: int = 0
    """Draws another split."""
    valid_from: str | None = None
    """Where rows have times, when the validation period begins, such as 2024-10-01."""
    test_from: str | None = None
    """Where rows have times, when the test period begins."""

    @property
    def dates(self) -> tuple[datetime | None, datetime | None]:
        return parse_date(self.valid_from or ""), parse_date(self.test_from or "")

    def __post_init__(self) -> None:
        for name in ("valid", "test", "cold"):
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and below 1")
        require(self.valid + self.test < 1, "valid and test must leave some edges for training")
        require(self.seed >= 0, "seed must not be negative")
        for name, date in zip(("valid_from", "test_from"), self.dates, strict=True):
            require(
                getattr(self, name) is None or date is not None,
                f"{name} must be a date such as 2024-10-01, or a time such as 2024-10-01T12:00",
            )
        valid_from, test_from = self.dates
        if valid_from and test_from:
            require(valid_from <= test_from, "valid_from must not be after test_from")


def parse_date(text: str) -> datetime | None:
    """An ISO 8601 date or time, which is in UTC unless it names a zone."""
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        return None
    return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
