"""Run the command line in a process of its own, which a test can stop or have killed."""

import multiprocessing
import os
import pkgutil
import signal
import sys

from touchup_pipeline.cli.app import main
from touchup_pipeline.encoders.static import StaticEncoder
from touchup_pipeline.finetuning import snapshot

# Each process is forked from one that has done the imports, which take longer than a stage.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "tests.quick_sqlite",
        __name__,
        "faiss",
        "matplotlib.backends.backend_agg",
        "mlflow.pyfunc",
        "mlflow.store.model_registry.sqlalchemy_store",
        "mlflow.store.tracking.sqlalchemy_store",
        "sklearn.feature_extraction.text",
        "touchup_pipeline.cli.run",
        "touchup_pipeline.stages.benchmark",
        "touchup_pipeline.stages.finetune",
        "touchup_pipeline.stages.ingest",
        "touchup_pipeline.stages.register",
        "transformers.models.bert.modeling_bert",
    ]
)


class ForkedRun:
    """It has the part of `subprocess.Popen`'s interface that the tests use.

    `kill` is a function's dotted path, and the number of its call that is the last.
    """

    def __init__(self, folder, *arguments, kill=None, **environment):
        folder.mkdir(exist_ok=True)
        readers, writers = zip(FORKS.Pipe(duplex=False), FORKS.Pipe(duplex=False), strict=True)
        options = (folder, list(map(str, arguments)), os.environ | environment, writers, kill)
        self._process = FORKS.Process(target=_child, args=options, daemon=True)
        self._process.start()
        self.stdout, self.stderr = (os.fdopen(os.dup(reader.fileno())) for reader in readers)
        for end in (*readers, *writers):
            end.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()

    def communicate(self, timeout=300):
        self._process.join(timeout)
        has_ended = self.returncode is not None
        self.kill()
        with self.stdout, self.stderr:
            output = self.stdout.read(), self.stderr.read()
        assert has_ended, output
        return output


def _child(folder, arguments, environment, writers, kill):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for writer, stream in zip(writers, (sys.stdout, sys.stderr), strict=True):
        os.dup2(writer.fileno(), stream.fileno())
    StaticEncoder.items_per_shard = 50
    snapshot.MIN_INTERVAL_S, snapshot.MAX_SHARE_OF_TIME = 0, float("inf")
    if kill:
        _die_on_return(*kill.split())
    sys.argv = ["touchup", *arguments]
    main()


def _die_on_return(path, count):
    owner, _, name = path.rpartition(".")
    real, calls = pkgutil.resolve_name(path), iter(range(1, int(count)))

    def deadly(*arguments, **options):
        result = real(*arguments, **options)
        if next(calls, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(pkgutil.resolve_name(owner), name, deadly)
