"""Feature homophily before and after finetuning."""

from touchup_pipeline.assets.definition import stage_asset
from touchup_pipeline.assets.stage import Produced, Stage
from touchup_pipeline.storage.artifacts import read_graph
from touchup_pipeline.storage.outputs import StageOutput


@stage_asset(kinds={"pytorch"})
def baseline_homophily(
    stage: Stage, graph: StageOutput, pretrained_embeddings: StageOutput
) -> Produced:
    """How alike linked nodes' pretrained vectors are, and whether finetuning is likely to help."""
    return _homophily(stage, graph, pretrained_embeddings, with_verdict=True)


@stage_asset(kinds={"pytorch"})
def refreshed_homophily(
    stage: Stage, graph: StageOutput, refreshed_embeddings: StageOutput
) -> Produced:
    """How alike linked nodes' vectors are after finetuning."""
    return _homophily(stage, graph, refreshed_embeddings, with_verdict=False)


def _homophily(
    stage: Stage, graph: StageOutput, embeddings: StageOutput, with_verdict: bool
) -> Produced:
    # Raising the code version to get the counts would also train every stored encoder again.
    if not stage.output or "valid_edges" not in stage.output.record.metrics:
        from touchup_pipeline.stages.homophily import measure_homophily

        stage.build(measure_homophily, read_graph(graph), embeddings, with_verdict)
    return stage.result()
