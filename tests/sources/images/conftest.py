import threading
import time
from collections import defaultdict
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import pytest
from PIL import Image

from tests.support import picture
from touchup_pipeline.sources.images import fetch


class Shop(BaseHTTPRequestHandler):
    """`/FAULT/N` is picture N, served with that fault. Passing faults end after one request."""

    def do_GET(self):
        shop, (_, fault, number) = self.server, self.path.split("/", 2)
        shop.requests[self.path].append(time.time())
        first, body = len(shop.requests[self.path]) == 1, picture(hash(number) % 2**32)
        if fault == "slow" or (fault == "hangs" and first):
            shop.busy.append(self)
            shop.max_busy = max(shop.max_busy, len(shop.busy))
            time.sleep(0.1 if fault == "slow" else 3)
            shop.busy.remove(self)
        if fault == "drops" and first:
            self.reply(200, body[:100], length=len(body))
        elif fault == "throttles" and first:
            self.reply(429, b"", **{"Retry-After": "1"})
        elif fault == "mumbles" and first:
            self.reply(429, b"", **{"Retry-After": "soon"})
        elif fault == "closed":
            self.reply(503, b"", **{"Retry-After": formatdate(time.time() + 3600, usegmt=True)})
        elif fault == "outage" and shop.is_out:
            self.reply(503, b"")
        elif fault == "moved":
            self.reply(302, b"", Location=number.replace("~", "/"))
        elif fault == "dead":
            self.reply(404, b"")
        else:
            odd = {
                "junk": b"<html>Sign in</html>",
                "cut": body[:300],
                "same": picture(0),
                "huge": bytes(200_000),
            }
            self.reply(200, odd.get(fault, shop.dot if fault == "dot" else body))

    def reply(self, status, body, length=None, **headers):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": length or len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def shop(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(fetch, "BACKOFF_S", (0.01, 0.01))
    monkeypatch.setattr(fetch, "MAX_BYTES", 100_000)
    monkeypatch.setattr(fetch, "TIMEOUT", aiohttp.ClientTimeout(sock_read=2))
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as shop:
        Image.new("P", (1, 1)).save(tmp_path / "dot.gif")
        shop.dot = (tmp_path / "dot.gif").read_bytes()
        shop.requests, shop.busy, shop.max_busy, shop.is_out = defaultdict(list), [], 0, True
        shop.url = f"http://127.0.0.1:{shop.server_port}"
        threading.Thread(target=shop.serve_forever, args=[0.01]).start()
        yield shop
        shop.shutdown()
