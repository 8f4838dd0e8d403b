"""Read and write static models: Model2Vec's layout, sentence-transformers' and the extended one."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from ..errors import EncoderError
from . import layout_checks as checks
from .layout import (
    MODEL_FILE,
    MODULES_FILE,
    Layout,
    list_modules,
    read_json,
    read_metadata,
    write_json,
    write_metadata,
    write_modules,
)
from .static_model import StaticModel

WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILE = "tokenizer.json"
CONFIG_FILE = "config.json"
MODEL2VEC_MAX_LENGTH = 512
_STATIC_MODULE = "StaticEmbedding"
_TABLE_KEYS = {"model2vec": "embeddings", "sentence-transformers": "embedding.weight"}
_EXTENDED_TABLE_KEY = "extended_table"
"""Neither library finds this key, so neither can load the model and ignore its bigrams."""


def is_static_model(directory: Path) -> bool:
    return (
        "static" in read_metadata(directory)
        or read_json(directory / CONFIG_FILE).get("model_type") == "model2vec"
        or any(kind == _STATIC_MODULE for kind, _ in list_modules(directory))
    )


def load_static_model(
    directory: Path, max_length: int | None = None, prompt: str | None = None
) -> StaticModel:
    """`max_length` and `prompt` default to the model's own."""
    modules = list_modules(directory) or [(_STATIC_MODULE, "")]
    kinds = [kind for kind, _ in modules]
    if kinds not in ([_STATIC_MODULE], [_STATIC_MODULE, "Normalize"]):
        raise EncoderError(
            f"{directory / MODULES_FILE} lists {', '.join(kinds)}. A static encoder must be "
            "sentence-transformers' StaticEmbedding, followed only by Normalize."
        )
    module_directory = directory / modules[0][1]
    try:
        tensors = load_file(module_directory / WEIGHTS_FILE)
        tokenizer_json = (module_directory / TOKENIZER_FILE).read_text("utf-8")
        table = _build_table(tensors)
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise EncoderError(f"{directory} does not load as a static encoder: {error}") from error
    settings = read_metadata(directory).get("static")
    if settings is None:
        settings = _read_library_settings(directory, tensors, "Normalize" in kinds)
    if max_length is not None:
        settings["max_length"] = max_length
    if prompt is not None:
        settings["prompt"] = prompt
    return StaticModel(table, tokenizer_json, bigrams=tensors.get("bigrams"), **settings)


def save_static_model(model: StaticModel, directory: Path) -> None:
    """Both libraries load a plain model. Only touchup loads an extended one."""
    names = ("library", "normalize", "max_length", "prompt")
    write_metadata(directory, "text", static={name: getattr(model, name) for name in names})
    (directory / TOKENIZER_FILE).write_text(model.tokenizer.to_str(), "utf-8")
    if model.bigrams is not None:
        half_table = model.table.astype(np.float16)
        save_file(
            {_EXTENDED_TABLE_KEY: half_table, "bigrams": model.bigrams}, directory / WEIGHTS_FILE
        )
        (directory / MODULES_FILE).unlink(missing_ok=True)  # of an encoder saved here before
        return
    table = model.table.copy()
    if model.library == "model2vec":
        # sentence-transformers adds this row for each unknown token, which Model2Vec drops.
        unknown_token = getattr(model.tokenizer.model, "unk_token", None)
        if unknown_token is not None:
            table[model.tokenizer.token_to_id(unknown_token)] = 0
        config = {"normalize": model.normalize, "max_length": model.max_length}
        write_json(directory / CONFIG_FILE, {"model_type": "model2vec", **config})
    save_file({_TABLE_KEYS[model.library]: table}, directory / WEIGHTS_FILE)
    write_modules(directory, [_STATIC_MODULE, *(["Normalize"] if model.normalize else [])])
    write_json(directory / MODEL_FILE, Layout().with_prompt(model.prompt or None).usage)


def _build_table(tensors: dict[str, Any]) -> Any:
    """Model2Vec may store shared rows with a `mapping`, and a weight for each token."""
    keys = tensors.keys() & {_EXTENDED_TABLE_KEY, *_TABLE_KEYS.values()}
    if not keys:
        raise KeyError(f"{WEIGHTS_FILE} has no table of token vectors")
    table = tensors[keys.pop()].astype(np.float32, copy=False)
    if "mapping" in tensors:
        table = table[tensors["mapping"]]
    if "weights" in tensors:
        table = table * tensors["weights"].astype(np.float32)[:, None]
    return table


def _read_library_settings(
    directory: Path, tensors: dict[str, Any], has_normalize_module: bool
) -> dict[str, Any]:
    if _TABLE_KEYS["model2vec"] in tensors:
        config = read_json(directory / CONFIG_FILE)
        return {
            "library": "model2vec",
            "normalize": config.get("normalize", has_normalize_module),
            "max_length": config.get("max_length", MODEL2VEC_MAX_LENGTH),
        }
    usage = read_json(directory / MODEL_FILE)
    supported = {**checks.MODEL, "truncate_dim": (None,)}
    checks.refuse_unsupported(directory / MODEL_FILE, usage, supported)
    return {
        "library": "sentence-transformers",
        "normalize": has_normalize_module,
        "prompt": Layout(usage=usage).prompt,
    }
