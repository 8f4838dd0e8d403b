"""Real servers on loopback, each of a test's own."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import free_port, until

S3_SECRET, DATABASE_PASSWORD = "s3-s3cret-key", "p@ss/s3cret"


def find_program(name, *directories):
    """If the program is not installed, skip the test, or fail it in CI."""
    search_path = os.pathsep.join([*map(str, directories), os.environ["PATH"]])
    if not (program := shutil.which(name, path=search_path)):
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report(f"{name} is not installed; run `make postgres rclone`")
    return program


@pytest.fixture
def postgres():
    """Its address. The user `team` needs no password, and any other needs one."""
    debian_directories = Path("/usr/lib/postgresql").glob("*/bin")
    pg_ctl = find_program("pg_ctl", *debian_directories, f"{sys.prefix}/postgresql/bin")
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # it refuses root
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.geteuid())

        def control(*arguments):
            command = [pg_ctl, "-D", f"{folder}/data", "-s", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        control("init", "-o", "-U team -A trust -E UTF8 --no-locale --no-sync")
        rules = "host all team 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256"
        Path(folder, "data/pg_hba.conf").write_text(rules)
        control("start", "-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield f"postgresql+psycopg2://team@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "-m", "immediate")


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The folder that rclone serves as `s3://data`. The environment has its address and keys."""
    rclone = find_program("rclone", f"{sys.prefix}/rclone/bin")
    (folder := tmp_path / "s3" / "data").mkdir(parents=True)
    port = free_port()
    command = [rclone, "serve", "s3", folder.parent, "--addr", f"127.0.0.1:{port}"]
    command += ["--auth-key", f"team,{S3_SECRET}", "--dir-cache-time", "1s", "--config", os.devnull]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            until(lambda: "Starting s3 server" in server.stderr.readline(), 30)
            for name, value in {
                "ENDPOINT_URL": f"http://127.0.0.1:{port}",
                "ACCESS_KEY_ID": "team",
                "SECRET_ACCESS_KEY": S3_SECRET,
                "DEFAULT_REGION": "us-east-1",
                "EC2_METADATA_DISABLED": "true",
                "REQUEST_CHECKSUM_CALCULATION": "when_required",
            }.items():
                monkeypatch.setenv(f"AWS_{name}", value)
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
            yield folder
        finally:
            server.kill()
