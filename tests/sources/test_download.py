import gzip
import random
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.sources import test_amazon, test_goodreads, test_ogb
from tests.sources.support import ingest, packed, refusal, write, write_zip
from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources import published
from touchup_pipeline.sources.download import download, refresh
from touchup_pipeline.sources.presets import PRESETS

ARCHIVE = gzip.compress(random.Random(0).randbytes(10_000))
NO_BACKOFF = (0, 0)


class Publisher(BaseHTTPRequestHandler):
    """Serves `server.files`, misbehaving once for each entry of `server.faults`."""

    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        self.server.times.append(time.time())
        if fault == "throttled":
            self.send_response(429)
            self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()
            return
        if fault == "garbled":
            self.wfile.write(b"not HTTP\r\n\r\n")
            return
        if fault == "moved":
            self.send_response(302)
            self.send_header("Location", self.path)
            self.end_headers()
            return
        body = b"<html>Sign in</html>" if fault == "page" else self.server.files.get(self.path)
        if body is None or fault == "busy" or start >= len(body):
            self.send_error(404 if body is None else 503 if fault else 416)
            return
        start = 0 if fault == "no ranges" else start
        self.send_response(206 if start else 200)
        if fault == "called encoded":
            self.send_header("Content-Encoding", "gzip")
        if fault != "cut unannounced":
            self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start : start + 2000 if fault and "cut" in fault else None])

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("ETag", str(hash(self.server.files.get(self.path))))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.files, server.faults, server.starts = {"/a.gz": ARCHIVE}, [], []
        server.times = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        urls = dict.fromkeys(published.URLS, server.url)
        monkeypatch.setattr(published, "URLS", urls | {"titleabs": f"{server.url}/titleabs.tsv.gz"})
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([], [0]),
        (["cut"] * 4, [0, 2000, 4000, 6000, 8000]),
        (["cut", "busy"], [0, 2000, 2000]),
        (["cut", "no ranges"], [0, 2000]),
        (["cut unannounced"], [0, 0]),
        (["page"], [0, 0]),
        (["garbled"], [0, 0]),
        (["cut", "moved"], [0, 2000, 2000]),
        (["called encoded"], [0]),
    ],
)
def test_a_download_ends_whole_and_happens_once(faults, starts, server, tmp_path):
    server.faults = faults
    for _ in range(2):
        assert download(f"{server.url}/a.gz", tmp_path, NO_BACKOFF).read_bytes() == ARCHIVE
    assert server.starts == starts


def test_a_failed_download_leaves_no_file_and_the_next_run_resumes(server, tmp_path):
    server.faults = ["cut", "busy", "busy"]
    with pytest.raises(SourceError, match=f"503.*put it at {tmp_path}/a.gz"):
        download(f"{server.url}/a.gz", tmp_path, NO_BACKOFF)
    assert not (tmp_path / "a.gz").exists()
    assert download(f"{server.url}/a.gz", tmp_path, NO_BACKOFF).read_bytes() == ARCHIVE
    assert server.starts[-1] == 2000


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(as_date, server, tmp_path):
    until = int(time.time()) + 2
    server.faults = ["throttled"]
    server.retry_after = formatdate(until, usegmt=True) if as_date else "1"
    assert download(f"{server.url}/a.gz", tmp_path, NO_BACKOFF).read_bytes() == ARCHIVE
    first, second = server.times
    assert second >= (until if as_date else first + 1)


@pytest.mark.parametrize("header", ["soon", "-5", "Thu, 01 Jan 1970 00:00:00 GMT"])
def test_a_retry_after_that_is_past_or_unreadable_is_ignored(header, server, tmp_path):
    server.faults, server.retry_after = ["throttled"], header
    assert download(f"{server.url}/a.gz", tmp_path, NO_BACKOFF).read_bytes() == ARCHIVE


def test_a_retry_after_beyond_the_limit_ends_the_download_at_once(server, tmp_path):
    server.faults, server.retry_after = ["throttled"], "3600"
    with pytest.raises(SourceError, match=r"429.*a wait of 3,600 seconds"):
        download(f"{server.url}/a.gz", tmp_path, NO_BACKOFF)
    assert len(server.starts) == 1


@pytest.mark.parametrize("part", [ARCHIVE, ARCHIVE[:500] + b"of another version"], ids=len)
def test_what_an_earlier_run_left_is_checked(part, server, tmp_path):
    (tmp_path / "a.gz.part").write_bytes(part)
    assert download(f"{server.url}/a.gz", tmp_path, NO_BACKOFF).read_bytes() == ARCHIVE


def test_a_missing_file_is_not_retried(server, tmp_path):
    assert "404" in refusal(None, downloads=tmp_path, preset="amazon-cp", category="Kites")
    assert len(server.starts) == 1


def test_the_presets_download_and_build(server, tmp_path):
    sets = {"arxiv": test_ogb.ARXIV, "products": test_ogb.PRODUCTS}
    files = {
        "/titleabs.tsv.gz": test_ogb.tar(test_ogb.TITLEABS),
        "/goodreads_books.json.gz": test_goodreads.BOOKS,
        "/byGenre/goodreads_books_poetry.json.gz": test_goodreads.BOOKS,
        "/meta_Office_Products.json.gz": test_amazon.PRODUCTS,
    }
    server.files = {name: packed(name, content) for name, content in files.items()}
    for name, members in sets.items():
        archive = write_zip(tmp_path / "set.zip", test_ogb.under(name, members))
        server.files[f"/{name}.zip"] = archive.read_bytes()

    message = refusal(None, downloads=tmp_path, preset="ogbn-products")
    assert message.startswith(f"{tmp_path}/ogbn-products: ")
    assert "Amazon-3M.raw.zip" in message
    assert not server.starts
    write(tmp_path / "ogbn-products", {"trn.json.gz": test_ogb.TRN, "tst.json.gz": test_ogb.TST})

    kinds = [ingest(None, downloads=tmp_path, **p["source"]).kind for p in PRESETS.values()]
    assert kinds == ["ogbn-arxiv", "ogbn-products", "goodreads", "amazon2018"]
    assert ingest(None, downloads=tmp_path, preset="books", category="poetry").counts["edges"] == 1
    assert len(server.starts) == len(server.files)


def test_a_refresh_fetches_what_the_publisher_changed_and_spares_the_users_file(server, tmp_path):
    file = download(f"{server.url}/a.gz", tmp_path)
    refresh(tmp_path)
    assert server.starts == [0]
    server.files["/a.gz"] = newer = gzip.compress(b"newer")
    refresh(tmp_path)
    assert file.read_bytes() == newer
    file.write_bytes(b"mine")
    server.files["/a.gz"] = ARCHIVE
    refresh(tmp_path)
    assert file.read_bytes() == b"mine"
