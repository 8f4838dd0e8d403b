"""The benchmark tables."""

from touchup_pipeline.assets.definition import stage_asset
from touchup_pipeline.assets.display import table_metadata
from touchup_pipeline.assets.stage import Produced, Stage
from touchup_pipeline.resources.compute import GPU_POOL
from touchup_pipeline.stages.revisions import frozen_fingerprints
from touchup_pipeline.storage.artifacts import read_graph
from touchup_pipeline.storage.outputs import StageOutput


@stage_asset(kinds={"pytorch", "parquet"}, pool=GPU_POOL)
def gnn_benchmarks(
    stage: Stage,
    graph: StageOutput,
    pretrained_embeddings: StageOutput,
    refreshed_embeddings: StageOutput,
    ranker: StageOutput,
) -> Produced:
    """The recommender, the features and the GNNs on test data, beside simple baselines."""
    last = stage.outputs.latest(stage.name)
    frozen = frozen_fingerprints(stage.dataset.benchmark.encoders, stage.settings, last)
    stage.depends_on = [stage.versions, frozen.split()]
    if not stage.output:
        from touchup_pipeline.stages.benchmark import run_benchmark

        stage.build(
            run_benchmark,
            read_graph(graph),
            pretrained_embeddings,
            refreshed_embeddings,
            ranker,
            frozen,
            stage.dataset,
            stage.device,
        )
    return stage.result(table_metadata({stage.name: stage.built}))
