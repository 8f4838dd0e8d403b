"""Addresses of pages in MLflow's UI."""

import json
from collections.abc import Sequence
from urllib.parse import quote

from mlflow.entities import RunInfo

from touchup_pipeline.storage.home import Home

DEFAULT_ADDRESS = "http://127.0.0.1:5000"
_TRAINING_VIEW = "workflowType=machine_learning"  # MLflow otherwise opens on traces of LLMs


def run_url(home: Home, run: RunInfo, artifact: str | None = None) -> str:
    page = f"experiments/{run.experiment_id}/runs/{run.run_id}"
    return _url(home, f"{page}/artifacts/{artifact}?" if artifact else f"{page}?")


def version_url(home: Home, model_uri: str) -> str:
    _, name, number = model_uri.split("/")
    return _url(home, f"models/{name}/versions/{number}?")


def runs_url(home: Home, experiment_ids: Sequence[str]) -> str:
    if len(experiment_ids) > 1:
        ids = quote(json.dumps(experiment_ids, separators=(",", ":")))
        return _url(home, f"compare-experiments/s?experiments={ids}&")
    return _url(
        home, f"experiments/{experiment_ids[0]}/runs?" if experiment_ids else "experiments?"
    )


def _url(home: Home, page: str) -> str:
    """Without a server of the user's own, the address is where `touchup ui` last served MLflow."""
    file = home.mlflow_address_file
    own = file.read_text() if file.exists() else DEFAULT_ADDRESS
    address = home.shown_tracking_uri.rstrip("/") if home.tracks_on_server else own
    return f"{address}/#/{page}{_TRAINING_VIEW}"
