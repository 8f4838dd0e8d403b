"""Run the sensor's slow calls in threads, so that none delays a tick past Dagster's timeout."""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

MAX_CALL_SECONDS = 3_600
"""A call that has run for this long is abandoned, and started again."""


@dataclass
class _Call[Result]:
    future: Future[Result]
    start_time: float


@dataclass
class BackgroundPoller[Key: Hashable, Result]:
    """A call that outlasts one `poll` keeps running, and a later `poll` returns its result."""

    _calls: dict[Key, _Call[Result]] = field(default_factory=dict)

    def poll(
        self, functions: Mapping[Key, Callable[[], Result]], timeout_seconds: float
    ) -> dict[Key, Result]:
        """Start each function that is not running, and return the results that are available.

        Only the calls that this poll starts are waited for, for `timeout_seconds` in total.
        Earlier calls whose keys are not in `functions` are abandoned.
        """
        now = time.monotonic()
        running_calls = {
            key: call
            for key, call in self._calls.items()
            if key in functions and now - call.start_time < MAX_CALL_SECONDS
        }
        new_calls = {
            key: _Call(_start_thread(function), now)
            for key, function in functions.items()
            if key not in running_calls
        }
        wait([call.future for call in new_calls.values()], timeout_seconds)
        self._calls = running_calls | new_calls
        finished_keys = [key for key, call in self._calls.items() if call.future.done()]
        futures = {key: self._calls.pop(key).future for key in finished_keys}
        return {key: future.result() for key, future in futures.items()}


def _start_thread[Result](function: Callable[[], Result]) -> Future[Result]:
    """Use a daemon thread: the process would wait at exit for a `ThreadPoolExecutor`'s."""
    future = Future[Result]()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future
