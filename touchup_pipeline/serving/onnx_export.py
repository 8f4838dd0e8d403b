"""Export a text encoder to ONNX by tracing its own network."""

import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from touchup_pipeline.encoders.layout import write_json
from touchup_pipeline.encoders.text import TextEncoder
from touchup_pipeline.encoders.text_network import TextNetwork
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.serving.onnx_encoder import (
    NETWORK_FILE,
    SETTINGS_FILE,
    TOKENIZER_FILE,
    OnnxEncoder,
)

EXPORTABLE = ("bert", "deberta-v2", "distilbert", "mpnet", "roberta", "xlm-roberta")
"""Only tested architectures are tried, since a failing export writes its graph to stdout."""
PROBES = ("a", "A red kite, 12 m over the hills.", "one long line of text " * 120)
"""A trace may hold only for the length that it was made with, so these check other lengths."""
MAX_RELATIVE_ERROR = 1e-3
_TOKENIZER_SETTINGS = "is_fast truncation_side split_special_tokens unk_token_id eos_token_id"


class _OneText(nn.Module):
    def __init__(self, network: TextNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, input_ids: Tensor) -> Tensor:
        tokens = self.network.backbone(input_ids=input_ids)[0]
        return self.network.project(self.network.pool(tokens, torch.ones_like(input_ids)))


def export_encoder(encoder_folder: Path, folder: Path) -> bool:
    """Return whether the export succeeded, and gives the encoder's own vectors."""
    encoder = TextEncoder(encoder_folder, Device(torch.device("cpu")))
    network, tokenizer = encoder.network, encoder.tokenizer
    if encoder.backbone.config.model_type not in EXPORTABLE or not tokenizer.is_fast:
        return False
    assert isinstance(network, TextNetwork)
    expected = encoder.encode(PROBES)
    settings = {
        "dimension": encoder.dimension,
        "layout": asdict(encoder.layout),
        "tokenizer": {name: getattr(tokenizer, name) for name in _TOKENIZER_SETTINGS.split()},
    }
    write_json(folder / SETTINGS_FILE, settings)
    (folder / TOKENIZER_FILE).write_text(tokenizer.backend_tokenizer.to_str(), "utf-8")
    try:
        _trace(network, folder / NETWORK_FILE)
        errors = OnnxEncoder(folder).encode(PROBES) - expected
    except OSError:
        raise
    except Exception:  # the exporter and the runtime have no common class of errors
        return False
    return bool(np.abs(errors).max() <= MAX_RELATIVE_ERROR * np.abs(expected).max())


def _trace(network: TextNetwork, file: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        network.backbone.set_attn_implementation("eager")
        torch.onnx.export(
            _OneText(network).eval(),
            (torch.ones(1, 4, dtype=torch.long),),
            file,
            input_names=["input_ids"],
            dynamic_axes={"input_ids": {1: "tokens"}},
            dynamo=False,
        )
