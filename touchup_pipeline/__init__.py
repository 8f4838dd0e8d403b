"""Finetune a pretrained encoder on a graph's edges."""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from touchup_pipeline.api import finetune, load_encoder
    from touchup_pipeline.embedded import dataset_definitions
    from touchup_pipeline.evaluation.homophily import feature_homophily
    from touchup_pipeline.serving.recommender import load_recommender

__all__ = [
    "dataset_definitions",
    "feature_homophily",
    "finetune",
    "load_encoder",
    "load_recommender",
]

_MODULES = {
    "dataset_definitions": "embedded",
    "feature_homophily": "evaluation.homophily",
    "finetune": "api",
    "load_encoder": "api",
    "load_recommender": "serving.recommender",
}

# The libraries read these as they are imported, and the processes that they start inherit them.
os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    """Import on first use: torch takes seconds, and `touchup --help` does not need it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
