"""The guard against private addresses, and the rate limits of each host."""

import asyncio
import ipaddress
import socket
import time
from dataclasses import dataclass, field

from aiohttp import AddrInfoType

from touchup_pipeline.sources.retry import MAX_RETRY_AFTER_S

MAX_REQUESTS_PER_HOST = 8
MAX_CONSECUTIVE_FAILURES = 4 * MAX_REQUESTS_PER_HOST

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class PrivateAddressError(Exception):
    """This is not an OSError, which the client would take for a failed connection."""


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    return ip.is_global and not ip.is_multicast


def public_socket(address: AddrInfoType) -> socket.socket:
    """Check the address of each connection itself, so no redirect or DNS answer evades it."""
    family, kind, protocol, _, (host, *_) = address
    if not is_public(str(host)):
        raise PrivateAddressError(host)
    return socket.socket(family, kind, protocol)


@dataclass
class Host:
    semaphore: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_REQUESTS_PER_HOST)
    )
    not_before: float = 0.0
    consecutive_failures: int = 0

    @property
    def is_down(self) -> bool:
        """The remaining images of a host that is down are left to the next run."""
        waits_too_long = self.not_before - time.time() > MAX_RETRY_AFTER_S
        return waits_too_long or self.consecutive_failures >= MAX_CONSECUTIVE_FAILURES

    async def wait_until_ready(self) -> None:
        while 0 < (wait := self.not_before - time.time()) <= MAX_RETRY_AFTER_S:
            await asyncio.sleep(wait)

    def pause(self, seconds: float) -> None:
        """Hold back every request to the host, as a `Retry-After` header asks."""
        self.not_before = max(self.not_before, time.time() + seconds)
