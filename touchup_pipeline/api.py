"""Load and finetune encoders from Python, without the pipeline."""

import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.settings import DEFAULT_TEXT_MODEL, EncoderSettings, Modality
from touchup_pipeline.errors import refuse_unknown, require
from touchup_pipeline.evaluation.homophily import undirected_homophily
from touchup_pipeline.evaluation.protocol import link_ranking
from touchup_pipeline.finetuning.loop import train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.arrays import Array, as_edges, as_numpy
from touchup_pipeline.graph.indexing import Keys, distinct, pack_undirected, unpack
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.registry.locate import parse_model_uri
from touchup_pipeline.runtime.device import ComputeSettings, Precision
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.storage.home import Home

_TEXT_ATTRIBUTES = ("raw_texts", "raw_text", "texts", "text")
_KEYWORDS = [
    *("encoder", "max_length", "valid_edge_index", "labels"),
    *(setting.name for setting in fields(FinetuneSettings)),
]


def load_encoder(
    ref: str | Path,
    *,
    modality: Modality | None = None,
    max_length: int | None = None,
    prompt: str | None = None,
    device: str = "auto",
    precision: Precision = "auto",
) -> Encoder:
    """Load a pretrained, saved or registered encoder.

    Args:
        ref: A Hugging Face name, a folder, `models:/NAME@ALIAS` or `models:/NAME/VERSION`.
            The registry is found through `TOUCHUP_HOME` or `MLFLOW_TRACKING_URI`.
        modality: What the encoder reads. Only a model that reads either, as CLIP does, needs it.
        max_length: The number of tokens kept of each text. The default is the model's own.
        prompt: Text to put before each text, such as `"query: "` for e5.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"mps"`, or `"auto"` for CUDA where it is present.
        precision: `"fp32"`, or `"auto"` for bf16 or fp16 where the hardware has it.

    Returns:
        The encoder, whose `encode` gives a float32 array with a row for each item.

    Example:
        >>> encoder = load_encoder("sentence-transformers/all-MiniLM-L6-v2")
        >>> encoder.encode(["a paper kite", "a tin drum"]).shape
        (2, 384)
    """
    resolved = ComputeSettings(device, precision).resolve()
    settings = EncoderSettings(str(ref), modality, max_length=max_length, prompt=prompt)
    if not str(ref).startswith("models:/"):
        return open_encoder(settings, resolved)

    from touchup_pipeline.registry.versions import Versions  # only this path needs MLflow

    name, which = parse_model_uri(str(ref))
    versions = Versions.existing(Home.from_environment(), name)
    folder = versions.encoder_folder(versions.get(which))
    return open_encoder(replace(settings, model=str(folder)), resolved)


def finetune(
    texts: Any,
    edge_index: Any = None,
    encoder: Encoder | str | Path = DEFAULT_TEXT_MODEL,
    *,
    max_length: int | None = None,
    valid_edge_index: Array | None = None,
    labels: Array | None = None,
    **settings: Any,
) -> Encoder:
    r"""Finetune an encoder on a graph in memory, so that linked nodes get similar vectors.

    The main term of the default loss ranks each neighbor j of a node i above the negatives n.
    `docs/method.md` has the whole loss.

    .. math::
        -\log \frac{\exp(s_{ij})}{\exp(s_{ij}) + \sum_n \exp(s_{in})},
        \quad s_{ij} = 10 \cos(x_i, x_j)

    Args:
        texts: Each node's text, or whatever else the encoder reads. Or a torch-geometric `Data`
            that has them as `raw_texts`, `raw_text`, `texts` or `text`, and its `edge_index`.
        edge_index: The edges, of shape `[2, E]`, each in one direction or in both. Or a `Data`.
        encoder: Anything that `load_encoder` takes, or an encoder, which is changed in place.
        max_length: The number of tokens kept of each text. The default is the model's own.
        valid_edge_index: The edges that choose the checkpoint. They are never trained on. The
            default is a tenth of the edges.
        labels: For `label_weight`, each training node's class, and -1 for the other nodes.
            A `Data` gives them by its `y` and `train_mask`.
        **settings: Any key of a dataset file's `finetune` section, such as `epochs`.

    Returns:
        The encoder at the chosen checkpoint. Its `validation_scores`, which are also printed, have
        `mrr_before`, `mrr_after`, `homophily_before`, `homophily_after` and `edges`.

    Example:
        >>> texts = ["a paper kite", "kite string", "a tin drum", "drum sticks"]
        >>> encoder = finetune(texts, [[0, 2], [1, 3]], epochs=1, checkpoint="last")
        >>> encoder.encode(texts).shape
        (4, 384)
    """
    for keyword in settings:
        refuse_unknown(keyword, _KEYWORDS, "finetune()", TypeError)
    chosen = FinetuneSettings(**settings)
    require(chosen.start == "pretrained", "to start from a champion, pass its URI as the encoder")
    if hasattr(texts, "edge_index") and isinstance(edge_index, Encoder | str | Path):
        encoder, edge_index = edge_index, None  # as in finetune(data, "my-model")
    texts, edge_index, labels = _unpack_data(texts, edge_index, labels, bool(chosen.label_weight))
    if isinstance(encoder, Encoder):
        require(max_length is None, "for a loaded encoder, give max_length to load_encoder")
    else:
        encoder = load_encoder(encoder, max_length=max_length)
    texts = [encoder.checked(item) for item in texts]
    encoder.require_readable(texts)
    has_content = np.array([_has_content(item) for item in texts], dtype=bool)
    classes = None if labels is None else as_numpy(labels).astype(np.int64)
    require(classes is None or classes.shape == (len(texts),), "labels must have one for each node")
    edges = _edge_keys(edge_index, has_content)
    if valid_edge_index is not None:
        held_out = _edge_keys(valid_edge_index, has_content)
    else:
        count = np.ceil(SplitSettings.valid * len(edges)) if chosen.checkpoint == "best" else 0
        held_out = np.random.default_rng(chosen.seed).permutation(edges)[: int(count)]
    train_edges, valid_edges = unpack(np.setdiff1d(edges, held_out, True)), unpack(held_out)
    pretrained = encoder.encode(texts)
    readable = np.any(pretrained, axis=1)
    valid_edges = valid_edges[:, readable[valid_edges].all(axis=0)]
    homophily = undirected_homophily(pretrained, valid_edges)
    if chosen.skips(homophily):
        chosen = replace(chosen, epochs=0)
    validation = link_ranking(valid_edges, train_edges, has_content)
    graph = TrainingGraph(train_edges, has_content, classes).among(readable)
    progress = train(encoder, texts, pretrained, graph, validation, chosen)
    encoder.validation_scores = None
    if progress.chosen_mrr is not None:
        nodes, ends = np.unique(valid_edges, return_inverse=True)
        after = undirected_homophily(encoder.encode(texts[node] for node in nodes), ends)
        before = progress.curves["valid_mrr"][0][1]
        encoder.validation_scores = {
            "mrr_before": before,
            "mrr_after": progress.chosen_mrr,
            "homophily_before": homophily,
            "homophily_after": after,
            "edges": valid_edges.shape[1],
        }
        print(
            f"On {counted(valid_edges.shape[1], 'validation edge')}, MRR {before:.3f} → "
            f"{progress.chosen_mrr:.3f} and homophily {homophily:.3f} → {after:.3f}",
            file=sys.stderr,
        )
    return encoder


def _unpack_data(
    texts: Any, edge_index: Any, labels: Array | None, needs_labels: bool
) -> tuple[Sequence[Any], Array, Array | None]:
    """A `Data` is told by its attributes, since importing torch-geometric takes seconds."""
    data = next((given for given in (edge_index, texts) if hasattr(given, "edge_index")), None)
    if data is None:
        require(edge_index is not None, "finetune needs an edge_index, or a Data that has one")
        return texts, edge_index, labels
    if hasattr(texts, "edge_index"):
        names = [name for name in _TEXT_ATTRIBUTES if hasattr(texts, name)]
        require(bool(names), "the Data has no raw_texts: call finetune(texts, data) instead")
        texts = getattr(texts, names[0])
    if needs_labels and labels is None:
        require(
            data.y is not None and hasattr(data, "train_mask"),
            "label_weight needs labels, or a Data with y and train_mask",
        )
        labels = np.where(as_numpy(data.train_mask), as_numpy(data.y).ravel(), -1)
    return (
        texts,
        data.edge_index if edge_index is None or edge_index is data else edge_index,
        labels,
    )


def _has_content(item: Any) -> bool:
    return any(map(_has_content, item)) if isinstance(item, tuple) else bool(item.strip())


def _edge_keys(edge_index: Array, has_content: np.typing.NDArray[np.bool_]) -> Keys:
    """One number for each undirected edge between two different nodes with content."""
    edges = as_edges(edge_index, len(has_content))
    edges = edges[:, (edges[0] != edges[1]) & has_content[edges].all(axis=0)]
    return distinct(pack_undirected(*edges))
