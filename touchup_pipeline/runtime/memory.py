"""Tune the garbage collector and glibc's malloc, in touchup's own processes."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_REUSING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
_USUAL = {_MMAP_MAX: 65_536, _TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25}
"""These are the values that glibc's dynamic thresholds would reach, but for `mallopt`."""

_is_reusing = ContextVar("is_reusing", default=False)
_is_allowed = False


def tune_own_process() -> None:
    """Only entry points call this. malloc's settings cannot be read, so they cannot be restored."""
    global _is_allowed
    _is_allowed = True
    # By default the collector walks torch's and transformers' objects again and again.
    gc.set_threshold(100_000)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc maps each large tensor afresh, and the page faults can cost more than the math."""
    if not _is_allowed or _is_reusing.get() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, outermost = ctypes.CDLL(None), _is_reusing.set(True)
    for option in _REUSING.items():
        libc.mallopt(*option)
    try:
        yield
    finally:
        _is_reusing.reset(outermost)
        for option in _USUAL.items():
            libc.mallopt(*option)
        libc.malloc_trim(0)
