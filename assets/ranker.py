"""The recommender's ranker."""

from touchup_pipeline.assets.definition import stage_asset
from touchup_pipeline.assets.stage import Produced, Stage
from touchup_pipeline.storage.artifacts import read_graph
from touchup_pipeline.storage.outputs import StageOutput


@stage_asset(kinds={"pytorch"})
def ranker(
    stage: Stage,
    graph: StageOutput,
    pretrained_embeddings: StageOutput,
    refreshed_embeddings: StageOutput,
    refreshed_homophily: StageOutput,
) -> Produced:
    """How to weigh vectors, words and the graph in a recommendation, learned on validation."""
    if not stage.output:
        from touchup_pipeline.stages.ranker import fit_rankers

        stage.build(fit_rankers, read_graph(graph), pretrained_embeddings, refreshed_embeddings)
    return stage.result()
