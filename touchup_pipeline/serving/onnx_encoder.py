"""Embed a query's text with ONNX Runtime, which starts seconds sooner than transformers does."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tokenizers

from touchup_pipeline.encoders.layout import Layout
from touchup_pipeline.encoders.tokenizer import Tokenizer
from touchup_pipeline.graph.indexing import Vectors

FORMAT_VERSION = 1
NETWORK_FILE, TOKENIZER_FILE, SETTINGS_FILE = "network.onnx", "tokenizer.json", "settings.json"
MAX_THREADS = 4


class OnnxEncoder:
    """It runs on the CPU in fp32, one text at a time."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime  # a static encoder's queries do not need it

        settings = json.loads((folder / SETTINGS_FILE).read_bytes())
        backend = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        layout = Layout(**settings["layout"])
        self._tokenize = Tokenizer.from_backend(backend, layout, **settings["tokenizer"])
        self.dimension = settings["dimension"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(MAX_THREADS, os.process_cpu_count() or 1)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4  # errors are raised anyway
        self._session = onnxruntime.InferenceSession(folder / NETWORK_FILE, options)

    def encode(self, items: Iterable[str]) -> Vectors:
        rows = self._tokenize(list(items))
        vectors = np.zeros((len(rows), self.dimension), np.float32)
        for vector, ids in zip(vectors, rows, strict=True):
            if ids:
                vector[:] = self._session.run(None, {"input_ids": np.array([ids])})[0][0]
        return vectors
