import base64
import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import aiohttp
import pytest

from tests.sources.remote.support import EDGES, NODES, PAIRS, get_remote_error, ingest_remote
from tests.sources.support import write, write_zip


class TableHandler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each GET request first consumes one of `server.error_statuses`."""

    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        server.requests.append((self.command, self.path))
        if server.error_statuses:
            is_get = self.command == "GET"
            self.send_response(server.error_statuses.pop(0) if is_get else 403)
            self.send_header("Retry-After", "0")
            self.end_headers()
        elif path == "/redirect.csv":
            self.send_response(302)
            self.send_header("Location", "/edges.csv?sig=a%2Fb%7E")
            self.end_headers()
        elif path not in server.files:
            self.send_error(404)
        else:
            first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
            body = server.files[path][int(first) : int(last) + 1 if last else None]
            self.send_response(206 if last else 200)
            self.send_header("Content-Type", "text/html" if path == "/" else "text/csv")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", str(hash(server.files[path])))
            self.end_headers()
            if self.command == "GET":
                time.sleep(server.delay_s)
                self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def do_CONNECT(self):
        self.server.requests.append((self.command, self.path))
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), TableHandler) as server:
        server.files = {"/nodes.csv": NODES.encode(), "/edges.csv": EDGES.encode(), "/": b"<html>"}
        server.requests, server.error_statuses, server.delay_s = [], [], 0
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("touchup_pipeline.sources.remote.http.BACKOFF_S", (0, 0))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def shop(tmp_path):
    return write(tmp_path / "shop", {"nodes.csv": NODES})


@pytest.mark.parametrize(("status", "get_count"), [(401, 1), (403, 1), (404, 1), (500, 3)])
def test_error_status_is_reported(status, get_count, server, tmp_path):
    server.error_statuses = [status] * 5
    assert f"failed ({status} " in get_remote_error(tmp_path, f"{server.url}/edges.csv")
    assert server.requests.count(("GET", "/edges.csv")) == get_count


def test_tables_are_relative_to_the_url_and_copied_only_after_a_change(server, tmp_path):
    assert "HTTP cannot list a directory" in get_remote_error(tmp_path, server.url)
    assert ingest_remote(tmp_path, f"{server.url}/edges.csv", nodes="nodes.csv").pairs == PAIRS
    for _ in range(2):
        server.requests.clear()
        graph = ingest_remote(tmp_path, server.url, nodes="nodes.csv", edges="edges.csv")
    assert graph.pairs == PAIRS and {method for method, _ in server.requests} == {"HEAD"}
    server.files["/edges.csv"] = b"src,dst\na,c\nb,d\n"
    graph = ingest_remote(tmp_path, server.url, nodes="nodes.csv", edges="edges.csv")
    assert graph.pairs == {("a", "c"), ("b", "d")}


def test_download_has_no_total_timeout(server, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.05))
    server.delay_s = 0.2
    assert ingest_remote(tmp_path, shop, edges=f"{server.url}/edges.csv").pairs == PAIRS


@pytest.mark.parametrize(
    ("query", "value", "expected"),
    [
        ("sig=${VALUE}", "a%2Bb%2F%3D", "sig=a%2Bb%2F%3D"),
        ("sig=${VALUE}", "a+b/=", "sig=a%2Bb%2F%3D"),
        ("sig=${VALUE}", "100%&x", "sig=100%25%26x"),
        ("${VALUE}", "se=10%3A00&sig=a%2Bb", "se=10%3A00&sig=a%2Bb"),
        ("scope=a%2Fb c&sig=${VALUE}", "x", "scope=a%2Fb%20c&sig=x"),
    ],
)
def test_signature_is_encoded_once(query, value, expected, server, shop, tmp_path, monkeypatch):
    monkeypatch.setenv("VALUE", value)
    assert ingest_remote(tmp_path, shop, edges=f"{server.url}/edges.csv?{query}").pairs == PAIRS
    assert {target for _, target in server.requests} == {f"/edges.csv?{expected}"}


def test_signed_redirect_is_not_encoded_again(server, shop, tmp_path):
    assert ingest_remote(tmp_path, shop, edges=f"{server.url}/redirect.csv").pairs == PAIRS
    assert server.requests[-1] == ("GET", "/edges.csv?sig=a%2Fb%7E")


def test_proxy_variables_are_used(server, shop, tmp_path, monkeypatch):
    """The test's server is both the proxy and the origin."""
    monkeypatch.setenv("no_proxy", "")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(name.upper(), f"http://me:proxy-s3cret@{server.address}")
    assert ingest_remote(tmp_path, shop, edges=f"{server.url}/edges.csv").pairs == PAIRS
    assert server.requests[-1] == ("GET", f"{server.url}/edges.csv")
    message = get_remote_error(tmp_path, f"https://{server.address}/edges.csv")
    assert server.requests[-1] == ("CONNECT", server.address) and "s3cret" not in message


@pytest.mark.parametrize("prefix", ["", "zip://::"])  # the second goes through fsspec's client
def test_retry_logs_no_credentials(prefix, server, tmp_path, monkeypatch, caplog):
    archive = write_zip(tmp_path / "shop.zip", {"nodes.csv": NODES, "edges.csv": EDGES})
    server.files["/shop.zip"], server.error_statuses = archive.read_bytes(), [503]
    monkeypatch.setenv("PASSWORD", "pw/1")
    monkeypatch.setenv("TOKEN", "tk-2")
    caplog.set_level(logging.DEBUG)
    url = f"{prefix}http://me:${{PASSWORD}}@{server.address}/shop.zip?token=${{TOKEN}}"
    assert ingest_remote(tmp_path, url).pairs == PAIRS
    assert not server.error_statuses and ("retrying" in caplog.text or not prefix)
    for secret in ("pw/1", "pw%2F1", "tk-2", base64.b64encode(b"me:pw/1").decode()):
        assert secret not in caplog.text
