"""Find timestamps that lie far from the rest of a log, such as typos and placeholders."""

import math

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.graph.indexing import distinct, run_starts

NO_TIME = np.iinfo(np.int64).min
MIN_DISTINCT_TIMES = 10
MAX_TAIL_FRACTION = 0.05
"""The largest fraction of the distinct times, at each end, that can be outliers."""
MAX_GAP_FRACTION = 0.5
"""A tail is an outlier if the gap before it exceeds this fraction of the other times' span."""


def find_inlier_range(times: NDArray[np.int64]) -> tuple[int, int]:
    """Return the earliest and the latest time that is no outlier. `NO_TIME` is ignored.

    Distinct times are counted rather than rows, because a placeholder can fill any number of rows.

    Example:
        >>> find_inlier_range(np.array([0, *range(100, 120), 900, 900]))
        (100, 119)
    """
    values = distinct(times[run_starts(times)])
    values = values[values != NO_TIME]
    if len(values) < MIN_DISTINCT_TIMES:
        return NO_TIME + 1, np.iinfo(np.int64).max
    return -_find_last_inlier(-values[::-1]), _find_last_inlier(values)


def find_time_outliers(times: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return a mask of the outliers. `NO_TIME` is not one."""
    start, end = find_inlier_range(times)
    return np.asarray((times > end) | ((times < start) & (times != NO_TIME)))


def _find_last_inlier(sorted_times: NDArray[np.int64]) -> int:
    tail_size = math.ceil(MAX_TAIL_FRACTION * len(sorted_times))
    tail = sorted_times[-tail_size - 1 :]
    is_before_gap = np.diff(tail) > MAX_GAP_FRACTION * (tail[:-1] - sorted_times[tail_size])
    return int(tail[np.append(is_before_gap, True).argmax()])
