"""The retry policy that downloads and image fetching share."""

import time
from collections.abc import Callable, Sequence
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

import tenacity
from aiohttp import ClientError, ClientResponseError

from touchup_pipeline.errors import SourceError

MAX_RETRY_AFTER_S = 120
"""A server that asks for a longer wait is left to the next run."""

REQUEST_ERRORS = (ClientError, TimeoutError, SourceError)
"""A `SourceError` here means that a file arrived damaged."""


def retrying[**P, R](
    backoff_s: Sequence[float], made_progress: Callable[[], bool] = lambda: False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Retry a function or a coroutine after transient errors, once for each wait in `backoff_s`.

    A longer `Retry-After` replaces the wait. An attempt that made progress restarts the count.
    """

    def restart_count(state: tenacity.RetryCallState) -> None:
        if made_progress():
            state.attempt_number = 1

    backoff = tenacity.wait_chain(*map(tenacity.wait_fixed, backoff_s))
    return tenacity.retry(
        retry=tenacity.retry_if_exception(_is_worth_retrying),
        after=restart_count,
        wait=lambda state: max(backoff(state), retry_after_s(_last_error(state))),
        stop=tenacity.stop_after_attempt(1 + len(backoff_s)),
        reraise=True,
    )


def is_transient(status: int) -> bool:
    busy = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return status in busy or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def retry_after_s(error: BaseException | None) -> float:
    """The wait that an error's `Retry-After` header asks for, in seconds or as a date."""
    if not isinstance(error, ClientResponseError) or not error.headers:
        return 0.0
    header = error.headers.get("Retry-After", "0")
    try:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time() if date else float(int(header)))
    except ValueError, OverflowError:
        return 0.0


def _is_worth_retrying(error: BaseException) -> bool:
    # aiohttp gives a garbled response the status 400 too, but no headers.
    if isinstance(error, ClientResponseError) and error.headers:
        return is_transient(error.status) and retry_after_s(error) <= MAX_RETRY_AFTER_S
    return isinstance(error, REQUEST_ERRORS)


def _last_error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
