"""What the champion serves."""

from touchup_pipeline.assets.definition import stage_asset
from touchup_pipeline.assets.stage import Produced, Stage
from touchup_pipeline.storage.outputs import StageOutput


@stage_asset(kinds={"mlflow"}, after=["registered_encoder"])
def champion_index(stage: Stage, graph: StageOutput) -> Produced:
    """The current items, links and columns, as the champion serves them. Nothing is trained."""
    from touchup_pipeline.registry.indexes import index_fingerprint, index_tags
    from touchup_pipeline.registry.versions import CHAMPION
    from touchup_pipeline.stages.refresh import refresh_index

    champion = stage.log.versions.get(CHAMPION)
    stage.depends_on = [stage.home.shown_tracking_uri, champion.version, index_tags(graph)]
    if not (stage.output and stage.output.version == index_fingerprint(champion)):
        stage.build(refresh_index, stage.log, champion, graph, stage.device)
    return stage.result()


@stage_asset(kinds={"parquet"})
def recommendations(stage: Stage, champion_index: StageOutput) -> Produced:
    """The champion's top recommendations for every item."""
    from touchup_pipeline.recommender.index import Index
    from touchup_pipeline.registry.indexes import index_fingerprint
    from touchup_pipeline.registry.versions import CHAMPION

    versions = stage.log.versions
    champion = versions.get(CHAMPION)  # the alias may have moved since the upstream asset ran
    stage.depends_on = [versions.uri(champion), index_fingerprint(champion)]
    if not stage.output:
        from touchup_pipeline.stages.recommendations import recommend_all

        index = Index(versions.index_folder(champion))
        stage.build(recommend_all, index, versions.uri(champion), stage.dataset.recommendations)
    return stage.result()
