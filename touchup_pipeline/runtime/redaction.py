"""Remove credentials from the log records and warnings of every library in the process."""

import logging
import re
import traceback
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

SECRET_PARAMETER = r"(?i:pass|pwd|secret|token|key|sig|credential)[\w-]{0,64}="
_MIN_SECRET_LENGTH = 8  # a shorter value would also match unrelated text
_URL = re.compile(r"://[^\s\"<>]+")
_URL_SECRET = re.compile(
    rf"(^://[^:/]*:)[^/]+(?=@)|([?&][\w-]{{0,64}}?{SECRET_PARAMETER})(?!\*\*\*)[^&')]+"
)
_HEADER_SECRET = re.compile(r"(?i)((?:authorization|security-token)'?: ?b?'?)[^'\n]+")
_secrets: set[str] = set()


def register_secret(value: str) -> None:
    """Redact `value` wherever it occurs, and not only as a URL's password or token."""
    if len(value) >= _MIN_SECRET_LENGTH:
        _secrets.add(value)


def redact_secrets(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    text = _URL.sub(lambda url: _URL_SECRET.sub(r"\1\2***", url[0]), text)
    return _HEADER_SECRET.sub(r"\1***", text)


@cache
def install_redaction() -> None:
    """A record factory applies to all loggers and handlers, including later ones."""
    create_record, format_warning = logging.getLogRecordFactory(), warnings.formatwarning

    def create_redacted_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = create_record(*arguments, **options)
        with suppress(Exception):  # the handler reports arguments that do not match the format
            _redact_record(record)
        return record

    def format_redacted_warning(*arguments: Any, **options: Any) -> str:
        return redact_secrets(format_warning(*arguments, **options))

    logging.setLogRecordFactory(create_redacted_record)
    warnings.formatwarning = format_redacted_warning


def _redact_record(record: logging.LogRecord) -> None:
    if isinstance(record.args, tuple):  # keep them where possible: uvicorn's formatter reads them
        record.args = tuple(redact_secrets(a) if isinstance(a, str) else a for a in record.args)
    message = record.getMessage()
    if (redacted := redact_secrets(message)) != message:
        record.msg, record.args = redacted, ()
    if record.exc_info:
        trace = "".join(traceback.format_exception(*record.exc_info))
        if (redacted := redact_secrets(trace)) != trace:
            record.exc_info, record.exc_text = None, redacted
