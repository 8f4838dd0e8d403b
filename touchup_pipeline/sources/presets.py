"""The paper's four experiments, each as the content of a dataset file.

The paper does not say how it cut its Books and Amazon co-purchase graphs, so `books` and
`amazon-cp` only approximate them.
"""

from typing import Any

_BERT = {"model": "google-bert/bert-base-uncased", "modality": "text"}
_SCIBERT = {"model": "allenai/scibert_scivocab_uncased", "modality": "text"}
_VIT = {"model": "google/vit-base-patch16-224-in21k", "modality": "image"}


def _experiment(encoder: dict[str, str], tasks: list[str], **source: str) -> dict[str, Any]:
    return {
        "source": source,
        "encoder": dict(encoder),
        "finetune": {"objective": "paper", "epochs": "sweep", "checkpoint": "last"},
        "benchmark": {"tasks": tasks, "models": ["sage", "gcn", "gatv2"]},
    }


PRESETS: dict[str, dict[str, Any]] = {
    "ogbn-arxiv": _experiment(_SCIBERT, ["node"], preset="ogbn-arxiv"),
    "ogbn-products": _experiment(_BERT, ["link", "node"], preset="ogbn-products"),
    "books": _experiment(_BERT, ["link"], preset="books"),
    "amazon-cp": _experiment(_VIT, ["link"], preset="amazon-cp"),
}

CAVEATS: dict[str, str] = {
    "books": "The paper does not say how it cut its Books graph: this preset approximates it "
    "with Goodreads' books file, which is for academic use only.",
    "amazon-cp": "The paper does not say how it cut its co-purchase graph: this preset "
    "approximates it with one category (source.category) of Amazon's 2018 metadata.",
}
"""What to tell the user who runs a preset."""
