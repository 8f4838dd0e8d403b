"""What Dagster loads. The command line runs these same assets."""

import dagster as dg

from touchup_pipeline.assets.automation import (
    accept_smaller_graph,
    changed_datasets,
    nightly,
    pipeline,
    refresh,
)
from touchup_pipeline.assets.datasets import add_dataset, remove_dataset
from touchup_pipeline.assets.pipeline import ASSETS, pipeline_resources
from touchup_pipeline.assets.scope import Scope
from touchup_pipeline.runtime.redaction import install_redaction
from touchup_pipeline.storage.home import Home


def build_definitions(home: Home) -> dg.Definitions:
    return dg.Definitions(
        assets=[asset.define(Scope()) for asset in ASSETS],
        jobs=[pipeline, refresh, accept_smaller_graph, add_dataset, remove_dataset],
        sensors=[changed_datasets],
        schedules=[nightly],
        resources=pipeline_resources(home, Scope()),
        executor=dg.in_process_executor,
    )


install_redaction()
defs = build_definitions(Home.from_environment())
