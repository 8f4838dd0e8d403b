"""All the assets of one scope, with their jobs and resources."""

from typing import Any

import dagster as dg

from touchup_pipeline.assets.benchmark import gnn_benchmarks
from touchup_pipeline.assets.embeddings import pretrained_embeddings, refreshed_embeddings
from touchup_pipeline.assets.finetuning import finetuned_encoder
from touchup_pipeline.assets.graph import graph, raw_dump
from touchup_pipeline.assets.homophily import baseline_homophily, refreshed_homophily
from touchup_pipeline.assets.publishing import registered_encoder, report
from touchup_pipeline.assets.ranker import ranker
from touchup_pipeline.assets.scope import Scope
from touchup_pipeline.assets.serving import champion_index, recommendations
from touchup_pipeline.assets.stage import ACCEPT_TAG
from touchup_pipeline.resources.compute import ComputeResource
from touchup_pipeline.resources.storage import PointerIOManager, StorageResource
from touchup_pipeline.resources.tracking import MlflowResource
from touchup_pipeline.stages.catalog import STAGES
from touchup_pipeline.storage.home import Home

ASSETS = (
    raw_dump,
    graph,
    pretrained_embeddings,
    baseline_homophily,
    finetuned_encoder,
    refreshed_embeddings,
    refreshed_homophily,
    ranker,
    gnn_benchmarks,
    registered_encoder,
    champion_index,
    recommendations,
    report,
)


def pipeline_jobs(scope: Scope) -> list[Any]:
    """The stages form a chain, and a process for each would import torch each time."""
    shared: dict[str, Any] = {
        "selection": list(map(scope.key, STAGES)),
        "executor_def": dg.in_process_executor,
    }
    return [
        dg.define_asset_job(
            scope.identifier("pipeline"), description="Every asset of one dataset.", **shared
        ),
        dg.define_asset_job(
            scope.identifier("accept_smaller_graph"),
            description="The pipeline, for a graph that is meant to have lost many items or edges.",
            run_tags={ACCEPT_TAG: "true"},
            **shared,
        ),
    ]


def pipeline_resources(
    home: Home, scope: Scope, pointers: str | None = None, parent_run_id: str | None = None
) -> dict[str, object]:
    shared: dict[str, Any] = {
        "root": str(home.root),
        "dataset_name": scope.name,
        "step_prefix": scope.identifier(""),
    }
    storage = StorageResource(pointers=pointers, **shared)
    resources = {
        "compute": ComputeResource(owns_run=not scope.tables, **shared),
        "mlflow": MlflowResource(parent_run_id=parent_run_id, **shared),
        "storage": storage,
        "io_manager": PointerIOManager(storage=storage),
    }
    return {scope.identifier(key): resource for key, resource in resources.items()}
