"""Embed with the inference runtimes that sentence-transformers offers as back ends.

Each gets its quickest setting here: one stream for each core, and batches of 1,024 tokens sorted
by length. They need the `runtimes` extra, and a model that pools by the mean.
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import local

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

TOKENS_PER_BATCH = 1_024
INPUTS = ("input_ids", "attention_mask")

Infer = Callable[[dict[str, np.ndarray]], np.ndarray]


class MeanPooled(torch.nn.Module):
    def __init__(self, model: str) -> None:
        super().__init__()
        self.backbone = AutoModel.from_pretrained(model)

    def forward(self, input_ids, attention_mask):
        bias = (attention_mask[:, None, None] - 1) * 1e4  # transformers' own mask does not trace
        tokens = self.backbone(input_ids=input_ids, attention_mask=bias)[0]
        weights = attention_mask[:, :, None].float()
        return (tokens * weights).sum(1) / weights.sum(1)


def openvino(network: MeanPooled, example: tuple) -> Infer:
    """It chooses bf16 itself, where the processor has it."""
    sys.modules["openvino_telemetry"] = None  # the import would report to Intel
    import openvino as ov

    converted = ov.convert_model(network, example_input=example)
    threads = torch.get_num_threads()
    options = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": threads}
    compiled = ov.compile_model(converted, "CPU", options | {"INFERENCE_NUM_THREADS": threads})
    own = local()

    def infer(batch):
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return own.request.infer(list(batch.values()))[0]

    return infer


def onnx_runtime(network: MeanPooled, example: tuple) -> Infer:
    """On x86 it has no bf16 products, so it runs in fp32."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    axes = {name: {0: "texts", 1: "tokens"} for name in INPUTS}
    with TemporaryDirectory() as folder:
        file = Path(folder) / "model.onnx"
        torch.onnx.export(
            network, example, file, input_names=[*INPUTS], dynamic_axes=axes, dynamo=False
        )
        session = onnxruntime.InferenceSession(file, options)
    return lambda batch: session.run(None, batch)[0]


RUNTIMES = {"OpenVINO": openvino, "ONNX Runtime": onnx_runtime}


def runtime_encoder(name: str, model: str, max_length: int) -> Callable[[list[str]], np.ndarray]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    example = tokenizer(["a text", "a longer text"], padding=True, return_tensors="pt")
    infer = RUNTIMES[name](MeanPooled(model).eval(), tuple(example[key] for key in INPUTS))
    streams = ThreadPoolExecutor(torch.get_num_threads())

    def encode(texts: list[str]) -> np.ndarray:
        ids = tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]
        order = np.argsort([-len(row) for row in ids])
        batches = _padded_batches([ids[at] for at in order], tokenizer.pad_token_id)
        return np.concatenate(list(streams.map(infer, batches)))[np.argsort(order)]

    return encode


def _padded_batches(longest_first: list[list[int]], padding: int) -> Iterator[dict]:
    start = 0
    while start < len(longest_first):
        width = len(longest_first[start])
        rows = longest_first[start : (start := start + max(1, TOKENS_PER_BATCH // width))]
        ids = np.array([row + [padding] * (width - len(row)) for row in rows])
        yield dict(zip(INPUTS, (ids, (ids != padding).astype(np.int64)), strict=True))
