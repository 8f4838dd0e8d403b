import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import numpy as np
import pytest
import sqlalchemy
from mlflow.artifacts import download_artifacts
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from touchup_pipeline.errors import RegistryError, is_full_disk
from touchup_pipeline.registry.runs import RunLog
from touchup_pipeline.registry.store import plain_errors
from touchup_pipeline.storage.home import Home


class SlowStorage(BaseHTTPRequestHandler):
    """An MLflow server that takes a while to pass an upload on to its storage."""

    def do_GET(self):
        url = f"http://127.0.0.1:{self.server.server_port}/api/2.0/mlflow-artifacts/artifacts/1"
        self.reply({"run": {"info": {"run_id": "1", "artifact_uri": url}}})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply({})

    def do_PUT(self):
        self.server.uploads.append(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(1.5)
        self.reply({})

    def reply(self, content):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


def test_an_upload_may_outlast_the_time_out_of_other_requests(tmp_path, monkeypatch):
    (file := tmp_path / "weights").write_bytes(b"large")
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowStorage) as server:
        server.uploads = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        log = RunLog(Home(tmp_path), "shop", "run")
        log.run_id = "1"
        log.upload(file)
        server.shutdown()
    assert server.uploads == [b"large"]


def copy_directory_to_full_disk(directory):
    (directory / "model").mkdir()
    (directory / "model/weights").write_bytes(b"large")
    (directory / "copy").mkdir()
    (directory / "copy/weights").symlink_to("/dev/full")
    shutil.copytree(directory / "model", directory / "copy", dirs_exist_ok=True)


def download_to_full_disk(directory):
    (directory / "weights").write_bytes(b"large")
    with patch.object(
        LocalArtifactRepository,
        "_download_file",
        lambda *_, **__: shutil.copyfile(directory / "weights", "/dev/full"),
    ):
        download_artifacts((directory / "weights").as_uri(), dst_path=str(directory / "copy"))


def write_array_to_full_disk(directory):
    np.zeros(100_000).tofile("/dev/full")


def insert_into_full_database(directory):
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        connection.exec_driver_sql("CREATE TABLE runs (id)")


@pytest.mark.parametrize(
    "write",
    [
        copy_directory_to_full_disk,
        download_to_full_disk,
        write_array_to_full_disk,
        insert_into_full_database,
    ],
)
def test_full_disk_is_reported_as_such(tmp_path, write):
    with pytest.raises((OSError, RegistryError)) as failure, plain_errors():
        write(tmp_path)
    assert is_full_disk(failure.value)


class FullStorage(SlowStorage):
    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(500)


def test_server_error_is_not_reported_as_no_answer(tmp_path, monkeypatch):
    (file := tmp_path / "weights").write_bytes(b"large")
    with ThreadingHTTPServer(("127.0.0.1", 0), FullStorage) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
        log = RunLog(Home(tmp_path), "shop", "run")
        log.run_id = "2"  # MLflow caches each run's artifact URL
        with pytest.raises(RegistryError, match=r"status 500\. Check its log and its free disk"):
            log.upload(file)
        server.shutdown()
