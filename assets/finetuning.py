"""The finetuned encoder."""

import dagster as dg

from touchup_pipeline.assets.definition import stage_asset
from touchup_pipeline.assets.display import link_metadata, plot_metadata, rounded
from touchup_pipeline.assets.stage import Produced, Stage
from touchup_pipeline.resources.compute import GPU_POOL
from touchup_pipeline.storage.outputs import StageOutput


@stage_asset(kinds={"pytorch", "huggingface"}, pool=GPU_POOL)
def finetuned_encoder(
    stage: Stage,
    graph: StageOutput,
    pretrained_embeddings: StageOutput,
    baseline_homophily: StageOutput,
) -> Produced:
    """The encoder trained on the training edges, at the checkpoint that validation chose."""
    if not stage.output:
        from touchup_pipeline.stages.finetune import finetune_encoder

        _link_to_curves(stage)
        stage.build(
            finetune_encoder,
            graph,
            pretrained_embeddings,
            baseline_homophily,
            stage.dataset,
            stage.log.versions,
            stage.device,
            stage.run,
            provenance=(stage.code_and_settings, stage.versions),
        )
    return stage.result(
        {**plot_metadata(stage.built.folder), **rounded(stage.built.record.metrics)}
    )


def _link_to_curves(stage: Stage) -> None:
    """An event that the step yields would be stored only when the step ends."""
    links, context = link_metadata(stage.home, stage.log_to_mlflow()), stage.context
    partition = context.partition_key if context.has_partition_key else None
    context.instance.report_runless_asset_event(
        dg.AssetObservation(
            context.asset_key, "Finetuning has started.", partition=partition, metadata=links
        )
    )
    context.log.info(f"MLflow draws the curves as they grow: {links['mlflow_run'].url}")
