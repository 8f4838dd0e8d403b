"""Progress bars, shown only on a terminal and only for work that takes over a second."""

from threading import RLock
from typing import NoReturn

from tqdm import tqdm


class _Bar(tqdm):  # type: ignore[type-arg]
    """tqdm's own lock is a semaphore, which Python reports as leaked after a signal."""


_Bar.set_lock(RLock())


def progress_bar(
    label: str, total: float | None, unit: str, shown: bool = True
) -> "tqdm[NoReturn]":
    return _Bar(
        desc=f"  {label}",
        total=total,
        unit=f" {unit}",
        unit_scale=True,
        bar_format="{desc} {percentage:3.0f}% {bar:24} {remaining} left, {rate_fmt}{postfix}"
        if total
        else None,
        smoothing=0.05,
        delay=1,
        leave=False,
        disable=None if shown else True,
    )
