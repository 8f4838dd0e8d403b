"""Files behind `http` and `https` URLs."""

import asyncio
import posixpath
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import aiohttp
from yarl import URL

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.download import create_session, describe_request_error
from touchup_pipeline.sources.remote.files import RemoteFile, RemoteFiles
from touchup_pipeline.sources.retry import REQUEST_ERRORS, retrying
from touchup_pipeline.sources.urls import with_secrets

BACKOFF_S = (1.0, 2.0, 4.0)
# There is no limit on a whole download. A server may need minutes to start an export.
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=30, sock_read=300)


class HttpFiles(RemoteFiles):
    def get_url_path(self) -> str:
        return unquote(urlsplit(self.url).path).strip("/") or "download"

    def list_files(self) -> dict[str, RemoteFile]:
        """HTTP has no listing, so `url` is a directory if tables are named relative to it."""
        parts = urlsplit(self.url)
        is_file = bool(posixpath.splitext(parts.path)[1]) or not (
            self.table_patterns or self.has_both_tables
        )
        urls = {".": self.url} if is_file else {}
        base = posixpath.dirname(parts.path) if is_file else parts.path
        for name in self.table_patterns:
            path = posixpath.normpath(posixpath.join(base or "/", quote(name, safe="/%${}")))
            urls[f"../{name}" if is_file else name] = parts._replace(path=path).geturl()
        return {name: _get_remote_file(url) for name, url in urls.items()}


def _get_remote_file(url: str) -> RemoteFile:
    headers = _request(url, None)
    return RemoteFile(headers.get("Content-Length"), headers, partial(_request, url))


def _request(url: str, output_path: Path | None) -> Mapping[str, str]:
    """Return the headers, and write the body if `output_path` is given. Retry transient errors."""
    request_url = _encode_url(with_secrets(url))
    try:
        response = asyncio.run(retrying(BACKOFF_S)(_send)(request_url, output_path))
    except REQUEST_ERRORS as error:
        raise OSError(f"the request failed ({describe_request_error(error)})") from error
    if response.content_type == "text/html" and response.url.path.endswith("/"):
        raise SourceError(
            f"{url}: the server returned an HTML page. HTTP cannot list a directory, so name its "
            "files with source.nodes and source.edges."
        )
    return response.headers


async def _send(url: URL, output_path: Path | None) -> aiohttp.ClientResponse:
    async with create_session(_TIMEOUT, auto_decompress=True) as session:
        if not output_path:
            async with session.head(url, allow_redirects=True) as response:
                if response.ok:  # otherwise use GET, the only method that a signed URL allows
                    return response
        async with session.get(url, raise_for_status=True) as response:
            if output_path:
                with output_path.open("wb") as file:
                    async for chunk in response.content.iter_any():
                        file.write(chunk)
            return response


def _encode_url(url: str) -> URL:
    """Keep the path's and the query's percent-encoding as given, since a signature covers it."""
    parts = urlsplit(url)
    target = parts._replace(scheme="", netloc="", fragment="").geturl()
    target = re.sub("%(?![0-9A-Fa-f]{2})", "%25", quote(target, safe="%/?:@!$&'()*+,;=[]"))
    return URL(f"{URL(f'{parts.scheme}://{parts.netloc}')}{target}", encoded=True)
