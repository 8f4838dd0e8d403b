"""Split a log as it will be used: by its own split, or by time, or else by whole groups."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from touchup_pipeline.errors import SettingsError, require
from touchup_pipeline.graph.cooccurrence import default_window
from touchup_pipeline.graph.fees import find_fees
from touchup_pipeline.graph.hashing import Hashes, hash_pairs
from touchup_pipeline.graph.interactions import (
    COLD,
    TEST,
    TRAIN,
    VALID,
    Codes,
    Interactions,
    LogInfo,
)
from touchup_pipeline.graph.log import Log, has_pair, in_stored_order
from touchup_pipeline.graph.outliers import NO_TIME
from touchup_pipeline.graph.periods import NEVER, as_date, period_starts
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.graph.splits import DrawnSplits

MIN_COLD_ROWS = 30
"""With fewer validation rows of new items than this, more cold items are drawn."""
_UNSEEN = np.uint8(255)


@dataclass(frozen=True)
class SplitLog:
    rows: Interactions
    info: LogInfo
    cold: Codes
    """For each item the split in which it is cold, or `TRAIN`."""
    dropped: dict[str, int]


def split_log(
    log: Log,
    given: bool,
    settings: SplitSettings,
    drawn: DrawnSplits,
    id_hashes: Hashes,
    keep_mask: NDArray[np.bool_],
) -> SplitLog:
    """`given` says that the rows have the user's own split. No node of `keep_mask` is a fee."""
    source_row_count = len(log.rows)
    log, fees = _drop_fees(log, keep_mask)
    by_time = None if given else _by_time(log.rows, settings)
    if by_time:
        rows, starts = by_time
    else:
        rows, starts = log.rows, (NEVER, NEVER)
        if not given:
            rows = replace(rows, splits=_by_group(log, drawn, id_hashes))
        rows = _with_missing_times_filled(rows)
    cold, rows = _with_cold_items(rows, drawn, may_draw=not given)
    stored = in_stored_order(rows, id_hashes)
    rows_each, noun = (2, "edges") if log.is_edge_table else (1, "interactions")
    dropped = {f"{noun}_without_time": (len(log.rows) - len(rows)) // rows_each}
    if not log.is_edge_table:
        dropped["repeated_interactions"] = len(rows) - len(stored)
    if fees:
        dropped["fee_interactions"] = source_row_count - len(log.rows)
    del rows, by_time
    window = log.window or default_window(stored.before(VALID))
    valid_from, test_from = (None if start == NEVER else start for start in starts)
    info = LogInfo(window, log.is_edge_table, valid_from, test_from, fees)
    return SplitLog(stored, info, cold, dropped)


def require_times(settings: SplitSettings) -> None:
    require(
        not any(settings.dates),
        "split.valid_from and split.test_from need times, and this source has none. Name their "
        "column as source.time_column, or unset the dates.",
    )


def _drop_fees(log: Log, keep_mask: NDArray[np.bool_]) -> tuple[Log, list[int]]:
    """Return the log without the rows of fees, and the fees' nodes."""
    if log.is_edge_table:
        return log, []
    fees = [node for node in find_fees(log.rows, len(keep_mask)).tolist() if not keep_mask[node]]
    if fees:
        log = replace(log, rows=log.rows[~np.isin(log.rows.items, fees)])
    return log, fees


def _by_time(
    rows: Interactions, settings: SplitSettings
) -> tuple[Interactions, tuple[int, int]] | None:
    if rows.times is None:
        require_times(settings)
        return None
    # A row without a time may be from the future, or from the past: no period can take it.
    is_dated = rows.times != NO_TIME
    if not any(settings.dates) and (is_dated.mean() < 0.5 or not settings.valid + settings.test):
        return None
    times = rows.times[is_dated]
    rows = rows if len(times) == len(rows) else rows[is_dated]
    if not (starts := period_starts(rows, settings)):
        return None
    valid_from, test_from = starts
    if not has_pair(rows, times < valid_from):
        if not any(settings.dates):
            return None
        if settings.valid_from or not has_pair(rows, times < test_from):
            raise SettingsError(
                f"split.{'valid' if settings.valid_from else 'test'}_from leaves no pair of items "
                f"to train on. The rows run from {as_date(int(times.min()))} to "
                f"{as_date(int(times.max()))}."
            )
        valid_from = test_from
    splits = (times >= valid_from).astype(np.uint8) + (times >= test_from)
    return replace(rows, splits=splits), (valid_from, test_from)


def _by_group(log: Log, drawn: DrawnSplits, id_hashes: Hashes) -> Codes:
    rows = log.rows
    keys = rows.groups
    if log.is_edge_table:  # with no future to predict, a pair that recurs would be a leak
        keys = hash_pairs(*id_hashes[rows.items.reshape(-1, 2).T]).repeat(2)
    splits = drawn.of_groups(keys)
    if not has_pair(rows, splits == TRAIN):
        is_pair = (rows.groups[1:] == rows.groups[:-1]) & (rows.items[1:] != rows.items[:-1])
        splits[keys == keys[is_pair.argmax()]] = TRAIN
    return splits


def _with_missing_times_filled(rows: Interactions) -> Interactions:
    """Where times only order and weigh the rows, one that has none counts as the oldest."""
    if rows.times is None or not (is_missing := rows.times == NO_TIME).any():
        return rows
    training = rows.times[~is_missing & (rows.splits == TRAIN)]
    if not len(training):
        return replace(rows, times=None)
    return replace(rows, times=np.where(is_missing, training.min(), rows.times))


def _with_cold_items(
    rows: Interactions, drawn: DrawnSplits, may_draw: bool
) -> tuple[Codes, Interactions]:
    first_seen = np.full(len(drawn.content_classes), _UNSEEN)
    for split in (TEST, VALID, TRAIN):
        first_seen[rows.items[rows.splits == split]] = split
    content_seen = _lowest_of_class(first_seen, drawn.content_classes)
    cold = np.where((first_seen == content_seen) & (first_seen != _UNSEEN), first_seen, TRAIN)
    if not may_draw or (cold[rows.items[rows.splits == VALID]] == VALID).sum() >= MIN_COLD_ROWS:
        return cold, rows
    # Only what training has seen is drawn, so that the test period has no say in it.
    halves = np.where(content_seen == TRAIN, drawn.cold_halves(), TRAIN)
    splits = np.where(rows.splits < halves[rows.items], COLD, rows.splits)
    if not has_pair(rows, splits == TRAIN):
        return cold, rows
    return np.maximum(cold, halves), replace(rows, splits=splits)


def _lowest_of_class(values: Codes, classes: NDArray[np.intp]) -> Codes:
    lowest = np.full(len(values), _UNSEEN)
    np.minimum.at(lowest, classes, values)
    return lowest[classes]
