"""Errors as Dagster shows them."""

import functools
from collections.abc import Callable

import dagster as dg
from safetensors import SafetensorError

from touchup_pipeline.errors import RegistryError, TouchupError, is_full_disk, out_of_memory_message


def with_plain_failures[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """A mistake or a limit fails the step with its message. Only an outage is worth a retry."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except (TouchupError, OSError, SafetensorError) as error:
            message = str(error)
            is_outage = isinstance(error, RegistryError) or is_full_disk(error)
        except RuntimeError as error:
            if not (message := out_of_memory_message(error) or ""):
                raise
            is_outage = True
        # Out here the error has no context, which might hold a password.
        raise dg.Failure(message, allow_retries=is_outage)

    return wrapped


def describe_error(error: Exception) -> str:
    """Only the message of a `Failure` is known to contain no credentials."""
    if isinstance(error, dg.Failure):
        return str(error.description)
    return f"It raised {type(error).__name__}. The run's log in Dagster has the traceback."
