"""Fetch images into the cache concurrently, with a limit on the requests to each host."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus

import aiohttp
from yarl import URL

from touchup_pipeline.encoders.decoding import MAX_BYTES, TOO_LARGE
from touchup_pipeline.runtime.progress import progress_bar
from touchup_pipeline.sources.images import problems
from touchup_pipeline.sources.images.cache import ImageCache
from touchup_pipeline.sources.images.hosts import Host, PrivateAddressError, public_socket
from touchup_pipeline.sources.retry import REQUEST_ERRORS, is_transient, retry_after_s, retrying

MAX_CONCURRENT_REQUESTS = 64
BACKOFF_S = (0.5, 1.0, 2.0)
TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=10, sock_read=15)

_MAX_REDIRECTS = 5
_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def fetch_images(urls: Iterable[str], cache: ImageCache, private_hosts: bool) -> dict[str, str]:
    """Returns the problem of each URL that is not in the cache afterwards."""
    found = {url: cache.remembered(url) for url in urls if not cache.file(url).exists()}
    waiting = [url for url, problem in found.items() if problem is None]
    if waiting:
        with progress_bar("fetching", len(waiting), "images") as bar:
            found |= asyncio.run(_fetch_all(iter(waiting), cache, private_hosts, bar.update))
    return {url: problem for url, problem in found.items() if problem}


async def _fetch_all(
    urls: Iterator[str], cache: ImageCache, private_hosts: bool, advance: Callable[[], object]
) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(socket_factory=None if private_hosts else public_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "touchup"},
        timeout=TIMEOUT,
        trust_env=private_hosts,  # a proxy would hide where a request goes
    ) as session:
        fetcher = _Fetcher(session, cache)

        async def work() -> None:
            for url in urls:
                found[url] = await fetcher.fetch(url)
                advance()

        await asyncio.gather(*(work() for _ in range(MAX_CONCURRENT_REQUESTS)))
    return found


class _Fetcher:
    def __init__(self, session: aiohttp.ClientSession, cache: ImageCache) -> None:
        self.session = session
        self.cache = cache
        self.hosts: dict[str, Host] = defaultdict(Host)
        self._with_retries = retrying(BACKOFF_S)(self._attempt)

    async def fetch(self, url: str) -> str | None:
        try:
            result = await self._follow(URL(url))
        except PrivateAddressError:
            result = problems.PRIVATE
        except ValueError:
            result = problems.NOT_HTTP
        if isinstance(result, bytes):
            self.cache.store(url, result)
            return None
        if result in (problems.DEAD, TOO_LARGE):
            self.cache.remember(url, result)
        return result

    async def _follow(self, url: URL) -> bytes | str:
        """Redirects are followed here, so that every host on the way gets its own limits."""
        for _ in range(1 + _MAX_REDIRECTS):
            if url.scheme not in ("http", "https") or not url.host:
                return problems.NOT_HTTP
            host = self.hosts[f"{url.host}:{url.port}"]
            try:
                result = await self._with_retries(url, host)
            except REQUEST_ERRORS:
                host.consecutive_failures += 1
                break
            if not isinstance(result, URL):
                return result
            url = result
        return problems.UNREACHABLE

    async def _attempt(self, url: URL, host: Host) -> bytes | str | URL:
        async with host.semaphore:
            await host.wait_until_ready()
            if host.is_down:
                return problems.UNREACHABLE
            try:
                result = await self._request(url)
            except aiohttp.ClientResponseError as error:
                host.pause(retry_after_s(error))
                raise
        host.consecutive_failures = 0
        return result

    async def _request(self, url: URL) -> bytes | str | URL:
        """Returns the image, its problem or a redirect's target, and raises if a retry may help."""
        async with self.session.get(url, allow_redirects=False) as reply:
            if is_transient(reply.status):
                reply.raise_for_status()
            if reply.status != HTTPStatus.OK:
                if reply.ok and "Location" in reply.headers:
                    return url.join(URL(reply.headers["Location"]))
                return problems.DEAD if reply.status in _GONE else problems.UNREACHABLE
            content = bytearray()
            async for chunk in reply.content.iter_any():
                content += chunk
                if max(len(content), reply.content_length or 0) > MAX_BYTES:
                    return TOO_LARGE
            return bytes(content)
