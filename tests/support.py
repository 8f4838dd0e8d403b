"""A small graph whose links follow topics, and ways to drive the command line."""

import csv
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import httpx
import numpy as np
import pytest
from PIL import Image

from touchup_pipeline.cli.app import main
from touchup_pipeline.runtime.quiet import QUIET_LIBRARIES

REPOSITORY = Path(__file__).parents[1]
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
SMALL_BERT = REPOSITORY / "build" / "small_bert"
SMALL_STATIC = REPOSITORY / "build" / "small_static"
"""Both are written by `tests.small_models` when the tests start."""
STATIC = "minishlab/potion-base-8M"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
COMMAND = (sys.executable, "-m", "touchup_pipeline")
QUICK = ["--set", f"encoder.model={SMALL_STATIC}", "--set", "benchmark.steps=10"]

WORDS = re.findall(
    r"\w+",
    "apple river engine violin desert pencil window tiger harbor candle planet saddle "
    "mirror garden rocket butter castle needle forest ticket bottle jacket ladder coffee",
)


def slow(parameter):
    return pytest.param(parameter, marks=pytest.mark.slow)


def topic_graph(nodes=240, seed=0):
    """Each topic owns three unrelated words, so only the links reveal that they belong together."""
    rng = np.random.default_rng(seed)
    topics = np.arange(nodes) % 8
    texts = [f"{WORDS[topic + 8 * rng.integers(3)]} {node}" for node, topic in enumerate(topics)]
    pairs = np.argwhere(np.triu(topics[:, None] == topics, 1))
    return texts, pairs[rng.random(len(pairs)) < 0.2].T, topics


def write_tables(folder, texts, edges, labels):
    folder.mkdir(parents=True, exist_ok=True)
    nodes = [(f"n{node}", *row) for node, row in enumerate(zip(texts, labels, strict=True))]
    links = [(f"n{source}", f"n{target}") for source, target in edges.T]
    for name, rows in (
        ("nodes", [("id", "text", "label"), *nodes]),
        ("edges", [("src", "dst"), *links]),
    ):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return folder


def picture(seed, color=(200, 40, 40), kind="JPEG"):
    """A file's bytes: the color, with noise of its own."""
    noise = np.random.default_rng(seed).integers(-30, 30, (40, 48, 3))
    Image.fromarray((noise + color).clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def until(condition, seconds=240):
    """Waits for something to be true, and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return value


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def serving(command, health_url, **environment):
    """A server of the test's own, ended with all that it started."""
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.Popen(
        list(map(str, command)), env=os.environ | environment, start_new_session=True
    )
    try:
        until(lambda: process.poll() is not None or answers(health_url))
        assert process.poll() is None
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@dataclass
class Touchup:
    """The command, run in a folder of its own.

    A call stays in this process unless `command` is given. `start` and `ui` always make a new one.
    """

    folder: Path
    command: tuple | None = None

    @property
    def home(self):
        return self.folder / ".touchup"

    def start(self, *arguments, **environment):
        return subprocess.Popen(
            [*(self.command or COMMAND), *map(str, arguments)],
            cwd=self.folder,
            env={k: v for k, v in os.environ.items() if k not in QUIET_LIBRARIES} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, **environment):
        call = self.in_new_process if self.command else self.in_this_process
        return call(*arguments, **environment)

    def in_this_process(self, *arguments, **environment):
        with (
            chdir(self.folder),
            patch.dict(os.environ, environment),
            patch.object(sys, "argv", ["touchup", *map(str, arguments)]),
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
            pytest.raises(SystemExit) as ended,
        ):
            main()
        return subprocess.CompletedProcess(
            arguments, ended.value.code, out.getvalue(), err.getvalue()
        )

    def in_new_process(self, *arguments, **environment):
        process = self.start(*arguments, **environment)
        try:
            output = process.communicate(timeout=600)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def json(self, *arguments, **environment):
        result = self(*arguments, "--json", **environment)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    @contextmanager
    def ui(self, **environment):
        """Yields the process, Dagster's address and MLflow's."""
        process = self.start(
            "ui", "--dagster-port", free_port(), "--mlflow-port", free_port(), **environment
        )
        try:
            lines = [process.stdout.readline() for _ in range(2)]
            assert all(lines), process.stderr.read()
            yield process, *(line.split()[1] for line in lines)
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
