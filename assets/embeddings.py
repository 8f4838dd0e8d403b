"""Embeddings before and after finetuning."""

from touchup_pipeline.assets.checks import finite, rows_aligned_with_nodes
from touchup_pipeline.assets.definition import stage_asset
from touchup_pipeline.assets.stage import Produced, Stage
from touchup_pipeline.resources.compute import GPU_POOL
from touchup_pipeline.stages.revisions import pretrained_fingerprint
from touchup_pipeline.storage.artifacts import read_graph
from touchup_pipeline.storage.outputs import StageOutput


@stage_asset(kinds={"pytorch"}, pool=GPU_POOL, checks=[finite, rows_aligned_with_nodes])
def pretrained_embeddings(stage: Stage, graph: StageOutput) -> Produced:
    """A vector for each node from the pretrained encoder."""
    nodes, last = read_graph(graph), stage.outputs.latest(stage.name)
    settings = stage.dataset.encoder.reading(nodes.modality)
    encoder = pretrained_fingerprint(settings, stage.code_and_settings, last)
    # Edges matter only where validation weighs images against text.
    content = graph.version if nodes.modality == "both" else graph.record.tags["node_content"]
    stage.depends_on = [content, encoder]
    if not stage.output:
        from touchup_pipeline.stages.embeddings import embed_pretrained

        stage.build(embed_pretrained, nodes, settings, encoder, last, stage.run)
    return stage.result()


@stage_asset(kinds={"pytorch"}, pool=GPU_POOL, checks=[finite, rows_aligned_with_nodes])
def refreshed_embeddings(
    stage: Stage,
    graph: StageOutput,
    pretrained_embeddings: StageOutput,
    finetuned_encoder: StageOutput,
) -> Produced:
    """A vector for each node from the finetuned encoder."""
    if not stage.output:
        from touchup_pipeline.stages.embeddings import embed_finetuned

        stage.build(
            embed_finetuned, read_graph(graph), pretrained_embeddings, finetuned_encoder, stage.run
        )
    return stage.result()
