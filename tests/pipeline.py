"""Drive the assets within the test's own process."""

import dagster as dg
import numpy as np
from mlflow import MlflowClient

from tests.support import SMALL_STATIC
from touchup_pipeline.cli.instance import open_instance
from touchup_pipeline.cli.record import record_dataset
from touchup_pipeline.definitions import build_definitions
from touchup_pipeline.stages.catalog import stages_until
from touchup_pipeline.storage.home import Home

QUIET = {"loggers": {"console": {"config": {"log_level": "WARNING"}}}}


class Pipeline:
    """Materializes assets, as the UI does."""

    in_memory = True
    """Keeps Dagster's runs in memory, which is quicker. Turn it off to use the home's instance."""
    last_stage = None
    """Where a run stops, if it names no assets."""

    def __init__(self, folder, source):
        self.home, self.source = Home(folder / ".touchup"), source
        self.definitions = build_definitions(self.home)
        self.set(
            f"encoder.model={SMALL_STATIC}",
            "benchmark.models=[]",
            "benchmark.tasks=link",
            "finetune.checkpoint=last",
            "finetune.epochs=1",
        )

    def set(self, *changes):
        record_dataset(self.home, str(self.source), "shop", list(changes))
        return self

    def instance(self):
        if not self.in_memory:
            return open_instance(self.home)
        instance = dg.DagsterInstance.ephemeral()
        instance.add_dynamic_partitions("dataset", ["shop"])
        return instance

    def run(self, *assets, raise_on_error=True, job="pipeline", **configs):
        """Each keyword is an asset, with its config."""
        if self.last_stage and job == "pipeline":
            assets = assets or stages_until(self.last_stage)
        ops = {asset: {"config": config} for asset, config in configs.items()}
        with self.instance() as instance:
            return self.definitions.resolve_job_def(job).execute_in_process(
                run_config=QUIET | {"ops": ops},
                instance=instance,
                partition_key="shop",
                asset_selection=[dg.AssetKey(name) for name in assets] or None,
                raise_on_error=raise_on_error,
            )

    def run_until(self, stage):
        return self.run(*stages_until(stage))

    def computed(self):
        events = self.run().get_asset_materialization_events()
        return [e.step_key for e in events if not e.materialization.metadata["reused"].value]

    def file(self, stage, name):
        return self.home.outputs("shop").latest(stage).folder / name

    def record(self, stage):
        return self.home.outputs("shop").latest(stage).record

    def vectors(self, name):
        return np.load(self.file(f"{name}_embeddings", "embeddings.npy"))

    @property
    def registry(self):
        return MlflowClient(self.home.tracking_uri)

    @property
    def aliases(self):
        return {k: int(v) for k, v in self.registry.get_registered_model("shop").aliases.items()}
