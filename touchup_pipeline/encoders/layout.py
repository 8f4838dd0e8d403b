"""Read and write the files, ours and sentence-transformers', that say how a model is used."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..errors import EncoderError
from . import layout_checks as checks
from .settings import Modality

FORMAT_VERSION = 2
"""2 adds static encoders. Other encoders are still written as 1, which earlier releases load."""
METADATA_FILE = "touchup.json"
MODULES_FILE = "modules.json"
MODEL_FILE = "config_sentence_transformers.json"
TRANSFORMER_FILE = "sentence_bert_config.json"

# The older layout has a flag per mode; this is the order in which their vectors are joined.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass(frozen=True)
class Layout:
    """The defaults are those of a plain transformers model."""

    backbone: str = ""
    """The transformers model's folder, within the encoder's."""
    pooling: tuple[str, ...] = ("mean",)
    pool_prompt: bool = True
    heads: tuple[tuple[str, str], ...] = ()
    """The kind and folder of each step after pooling."""
    max_length: int | None = None
    lower_case: bool = False
    usage: dict[str, Any] = field(default_factory=dict)
    """The model-level settings, such as prompts, which are saved with the encoder."""

    @property
    def prompt(self) -> str:
        return (self.usage.get("prompts") or {}).get(self.usage.get("default_prompt_name")) or ""

    @property
    def truncate_dim(self) -> int | None:
        return self.usage.get("truncate_dim")

    def with_prompt(self, prompt: str | None) -> Self:
        """Set the default prompt. None keeps the model's own."""
        if prompt is None:
            return self
        prompts = (self.usage.get("prompts") or {}) | {"touchup": prompt}
        usage = self.usage | {"prompts": prompts, "default_prompt_name": "touchup"}
        return replace(self, usage=usage)


def read_layout(folder: Path) -> Layout:
    modules, metadata = list_modules(folder), read_metadata(folder)
    if not modules:
        config = read_json(folder / "config.json")
        is_decoder = (config.get("architectures") or [""])[0].endswith("ForCausalLM")
        # Only a decoder's last token has seen the whole text.
        pooling = "lasttoken" if is_decoder and config.get("is_causal", True) else "mean"
        layout = Layout(pooling=(pooling,), max_length=metadata.get("max_length"))
        return layout.with_prompt(metadata.get("prompt"))
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - set(checks.HEADS):
        raise EncoderError(
            f"{folder / MODULES_FILE} lists {', '.join(kinds)}. An encoder must be "
            "sentence-transformers' own Transformer and Pooling, followed only by Dense or "
            "Normalize, or its StaticEmbedding."
        )
    (_, backbone), (_, pooler), *heads = modules
    # Early releases named this file after the architecture.
    older = (folder / backbone).glob("sentence_*_config.json")
    file = folder / backbone / TRANSFORMER_FILE
    transformer = _settings(file if file.exists() else min(older, default=file), checks.TRANSFORMER)
    for kind, path in heads:
        _settings(folder / path / "config.json", checks.HEADS[kind], required=kind == "Dense")
    if metadata:  # a saved encoder gives the vectors that it gave when it was saved
        usage = read_json(folder / MODEL_FILE)
        if not metadata.get("truncated"):
            usage.pop("truncate_dim", None)
    else:
        usage = _settings(folder / MODEL_FILE, checks.MODEL)
    modes, pool_prompt = _pooling(folder / pooler / "config.json")
    return Layout(
        backbone=backbone,
        pooling=modes,
        pool_prompt=pool_prompt,
        heads=tuple(heads),
        max_length=transformer.get("max_seq_length"),
        lower_case=transformer.get("do_lower_case", False),
        usage=usage,
    )


def list_modules(directory: Path) -> list[tuple[str, str]]:
    """Return each module's kind and path. A class of the model's own keeps its full name."""
    modules = []
    for module in read_json(directory / MODULES_FILE):
        kind = module["type"]
        if kind.startswith("sentence_transformers."):
            kind = kind.rpartition(".")[2]
        modules.append((kind, module["path"]))
    return modules


def write_modules(directory: Path, kinds: list[str]) -> list[str]:
    """Return each module's path within `directory`."""
    paths = [f"{index}_{kind}" if index else "" for index, kind in enumerate(kinds)]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]
    write_json(directory / MODULES_FILE, modules)
    return paths


def _pooling(file: Path) -> tuple[tuple[str, ...], bool]:
    flags = dict.fromkeys(_POOLING_FLAGS.values(), checks.ANY)
    pooling = _settings(file, {**checks.POOLING, **flags}, required=True)
    named = pooling.get("pooling_mode") or [m for m, f in _POOLING_FLAGS.items() if pooling.get(f)]
    modes = (named,) if isinstance(named, str) else tuple(named) or ("mean",)
    supported = {"pooling_mode": tuple(_POOLING_FLAGS)}
    for mode in modes:
        checks.refuse_unsupported(file, {"pooling_mode": mode}, supported)
    return modes, pooling.get("include_prompt", True)


def _settings(file: Path, supported: checks.Supported, required: bool = False) -> dict[str, Any]:
    if required and not file.exists():
        raise EncoderError(f"{file} is missing. Copy or download the whole model again.")
    settings: dict[str, Any] = read_json(file)
    checks.refuse_unsupported(file, settings, supported)
    return settings


def write_layout(folder: Path, layout: Layout, token_dimension: int) -> list[Path]:
    """Write the older layout, which every release reads. Returns each head's folder."""
    paths = write_modules(folder, ["Transformer", "Pooling", *(kind for kind, _ in layout.heads)])
    flags = {flag: mode in layout.pooling for mode, flag in _POOLING_FLAGS.items()}
    flags_keep_order = layout.pooling == tuple(m for m in _POOLING_FLAGS if m in layout.pooling)
    write_json(
        folder / TRANSFORMER_FILE,
        {"max_seq_length": layout.max_length, "do_lower_case": layout.lower_case},
    )
    write_json(
        folder / paths[1] / "config.json",
        {"word_embedding_dimension": token_dimension, "include_prompt": layout.pool_prompt}
        | (flags if flags_keep_order else {"pooling_mode": layout.pooling}),
    )
    write_json(folder / MODEL_FILE, layout.usage)
    return [folder / path for path in paths[2:]]


def write_metadata(folder: Path, modality: Modality, **more: object) -> None:
    version = FORMAT_VERSION if "static" in more else 1
    write_json(folder / METADATA_FILE, {"format": version, "modality": modality, **more})


def read_metadata(folder: Path) -> dict[str, Any]:
    """Read touchup.json. The result is empty for a model that touchup did not save."""
    metadata: dict[str, Any] = read_json(folder / METADATA_FILE)
    if metadata.get("format", FORMAT_VERSION) > FORMAT_VERSION:
        raise EncoderError(f"{folder} was saved by a later release of touchup. Upgrade to load it.")
    return metadata


def own_modality(folder: Path) -> Modality | None:
    """What a model reads, or None where its files leave that open, as CLIP's do."""
    saved: Modality | None = read_metadata(folder).get("modality")
    has_processor = any(folder.glob("*processor_config.json"))
    has_tokenizer = any(any(folder.glob(files)) for files in ("tokenizer*", "vocab.*", "*.model"))
    if saved or has_processor == has_tokenizer:
        return saved
    return "image" if has_processor else "text"


def projects_images(folder: Path) -> bool:
    """Whether an image's vector is CLIP's projection. Encoders saved without it stay so."""
    if metadata := read_metadata(folder):
        return bool(metadata.get("projected"))
    config = read_json(folder / "config.json")
    architecture = (config.get("architectures") or [""])[0]
    has_towers = "vision_config" in config and "projection_dim" in config
    return has_towers or architecture.endswith("VisionModelWithProjection")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise EncoderError(f"{path} is not valid JSON: {error}") from error


def write_json(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2))
