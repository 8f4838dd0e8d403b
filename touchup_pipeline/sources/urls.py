"""URLs in the `source` settings. They are stored and logged, so they hold no secret."""

import os
import re
from urllib.parse import quote, urlsplit

from touchup_pipeline.errors import SourceError, require, without_credentials
from touchup_pipeline.runtime.redaction import SECRET_PARAMETER, install_redaction, register_secret

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_PARAMETER = re.compile(rf"{SECRET_PARAMETER}([^&;]*)")
_PERCENT_ENCODED = re.compile(r"(?:[^%]|%[0-9A-Fa-f]{2})*")


def is_url(location: str | None) -> bool:
    return re.match(r"[A-Za-z][\w+.-]*://", location or "") is not None


def split_chained_url(url: str) -> list[str]:
    """Split fsspec's `zip://orders.csv::s3://bucket/shop.zip` into its URLs."""
    return re.split(r"::(?=\w+://)", url)


def refuse_secrets(setting: str, url: str) -> None:
    passwords = [
        password
        for part in split_chained_url(url)
        for password in re.findall(r"^[^:]*://[^:/]*:(.*)@", part)
    ]
    require(
        all(map(_VARIABLE.fullmatch, passwords + _SECRET_PARAMETER.findall(urlsplit(url).query))),
        f"{setting} holds a password or a token, which would be stored and logged. Put it in an "
        "environment variable, and write ${VARIABLE} in its place",
    )


def with_secrets(url: str) -> str:
    """Fill in each `${VARIABLE}` from the environment, and keep the values out of logs."""
    install_redaction()
    for name in _VARIABLE.findall(url):
        if name not in os.environ:
            raise SourceError(f"{url}: the environment variable {name} is not set.")
    return _VARIABLE.sub(_expand_variable, url)


def _expand_variable(match: re.Match[str]) -> str:
    """Percent-encode the value. In an HTTP path or query, it may be encoded already."""
    value, prefix, safe = os.environ[match[1]], match.string[: match.start()], ""
    if re.search(r"https?://[^/?]*[/?]", prefix) and _PERCENT_ENCODED.fullmatch(value):
        is_whole_query = prefix.endswith(("?", "&"))  # such as an Azure SAS token
        safe = "%&=:,/" if is_whole_query else "%"
    encoded = quote(value, safe=safe)
    register_secret(value)
    register_secret(encoded)
    return encoded


def plain_error(url: str, error: Exception) -> SourceError:
    """A library's error may quote the URL with its secrets filled in."""
    if isinstance(error, ImportError):
        return SourceError(
            f"{url}: its library is not installed ({error}). In a clone of touchup, "
            "`pip install '.[s3,postgres]'` adds those for S3 and PostgreSQL."
        )
    cause = without_credentials(str(error).strip().partition("\n")[0])
    if isinstance(error, FileNotFoundError):
        cause = "there is no such file or folder"
    for match in _VARIABLE.finditer(url):
        if secret := os.environ.get(match[1]):
            cause = cause.replace(_expand_variable(match), "***").replace(secret, "***")
    return SourceError(f"{url}: {cause or type(error).__name__}")
