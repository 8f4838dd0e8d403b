"""Choose when the validation and test periods begin."""

from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.graph.interactions import Interactions
from touchup_pipeline.graph.log import get_latest_times
from touchup_pipeline.graph.outliers import find_time_outliers
from touchup_pipeline.graph.settings import SplitSettings

NEVER = int(np.iinfo(np.int64).max)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DAY = timedelta(days=1) // _MICROSECOND
_MAX_SHIFT_TO_MIDNIGHT = 0.25
"""By what share of its rows a period may grow or shrink so as to begin at midnight."""
_MAX_GROUP_SIZE_RATIO = 20
"""A group with this many times the rows of the 99th percentile of groups is an outlier."""


def period_starts(rows: Interactions, settings: SplitSettings) -> tuple[int, int] | None:
    """When validation and test begin, or None if there are too few distinct times to say."""
    valid, test = settings.valid, settings.test
    valid_from, test_from = (
        None if date is None else (date - _EPOCH) // _MICROSECOND for date in settings.dates
    )
    times = _select_times(rows, NEVER)
    if test_from is None:
        if valid_from is None:
            test_from = _start_of_latest(times, test)
        else:
            test_from = _start_of_latest(times[times >= valid_from], test and test / (valid + test))
    earlier = times if test_from == NEVER else _select_times(rows, test_from)
    if valid_from is None:
        valid_from = min(_start_of_latest(earlier, valid / (1 - test)), test_from)
    train_size = np.searchsorted(earlier, valid_from)
    fits = (
        train_size >= (1 - valid - test) * len(times) / 2
        and (train_size < len(earlier)) == bool(valid)
        and (times[-1] >= test_from) == bool(test)
    )
    return (valid_from, test_from) if fits or any(settings.dates) else None


def as_date(time: int) -> str:
    """In UTC, as `split.valid_from` takes it."""
    return str(np.datetime_as_string(np.datetime64(time, "us"), "auto" if time % _DAY else "D"))


def _select_times(rows: Interactions, end: int) -> NDArray[np.int64]:
    """Return the sorted times before `end` that determine the periods.

    Repeats of an item in a group, outlier groups and outlier times are excluded.
    """
    assert rows.times is not None
    if end != NEVER:
        rows = rows[rows.times < end]
    if not len(rows):
        return np.empty(0, np.int64)
    sizes = np.diff(rows.group_starts)
    is_outlier = sizes > _MAX_GROUP_SIZE_RATIO * np.quantile(sizes, 0.99, method="lower")
    if is_outlier.any():
        rows = rows[~is_outlier.repeat(sizes)]
    times = np.sort(get_latest_times(rows))
    return times[~find_time_outliers(times)]


def _start_of_latest(times: NDArray[np.int64], share: float) -> int:
    """The cut that leaves nearest to that share of the sorted times after it, and some before."""
    if not share or not len(times) or times[0] == times[-1]:
        return NEVER
    wanted = share * len(times)

    def miss(cut: int) -> float:
        before = int(np.searchsorted(times, cut))
        return abs(len(times) - before - wanted) if 0 < before < len(times) else np.inf

    near = int(times[min(round(len(times) - wanted), len(times) - 1)])
    following = int(times[min(int(np.searchsorted(times, near, "right")), len(times) - 1)])
    midnight = min(near // _DAY * _DAY, near // _DAY * _DAY + _DAY, key=miss)
    if miss(midnight) <= _MAX_SHIFT_TO_MIDNIGHT * wanted:
        return midnight
    return min(near, following, key=miss)
