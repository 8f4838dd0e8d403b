"""What a run hands over: a registered model and a report."""

from touchup_pipeline.assets.definition import stage_asset
from touchup_pipeline.assets.display import link_metadata, plot_metadata, table_metadata
from touchup_pipeline.assets.stage import Produced, Stage
from touchup_pipeline.resources.compute import GPU_POOL
from touchup_pipeline.storage.artifacts import INPUTS
from touchup_pipeline.storage.outputs import StageOutput


@stage_asset(kinds={"mlflow"}, pool=GPU_POOL)
def registered_encoder(
    stage: Stage,
    graph: StageOutput,
    pretrained_embeddings: StageOutput,
    finetuned_encoder: StageOutput,
    refreshed_embeddings: StageOutput,
    ranker: StageOutput,
    gnn_benchmarks: StageOutput,
) -> Produced:
    """The encoder as a version in the registry: `champion` if none beats it, or `challenger`."""
    stage.depends_on = [finetuned_encoder.version, stage.home.shown_tracking_uri]
    if not (
        stage.output
        and stage.log.versions.is_as_recorded(stage.output.record, finetuned_encoder.version)
    ):
        from touchup_pipeline.stages.register import Registration

        made = (graph, pretrained_embeddings, finetuned_encoder, refreshed_embeddings, ranker)
        stage.build(Registration(stage.log, *made, stage.dataset, stage.device, stage.run).register)
    return stage.result()


@stage_asset(kinds={"html"})
def report(
    stage: Stage,
    graph: StageOutput,
    pretrained_embeddings: StageOutput,
    baseline_homophily: StageOutput,
    finetuned_encoder: StageOutput,
    refreshed_embeddings: StageOutput,
    refreshed_homophily: StageOutput,
    ranker: StageOutput,
    gnn_benchmarks: StageOutput,
    registered_encoder: StageOutput,
    champion_index: StageOutput,
) -> Produced:
    """One self-contained HTML page on the run."""
    from touchup_pipeline.registry.aliases import update_registration
    from touchup_pipeline.registry.versions import CHAMPION
    from touchup_pipeline.stages.version_results import load_version_results

    versions = stage.log.versions
    registration = update_registration(versions, registered_encoder.record)
    champion_headlines = None
    champion = versions.find(CHAMPION)
    if champion and str(champion.version) != registration.tags["version"]:
        champion_headlines = load_version_results(versions, champion, graph).headlines
    stage.depends_on = [
        stage.versions,
        graph.record.metrics,
        graph.record.tags[INPUTS],
        registration.summary,
        champion_headlines,
    ]
    if not stage.output:
        from touchup_pipeline.report.page import write_report

        stage.build(
            write_report,
            stage.dataset_name,
            stage.inputs,
            registration,
            champion_headlines,
            versions.champion_index(),
        )
    version = link_metadata(stage.home, None, champion_index)
    return stage.result(version | table_metadata(stage.inputs) | plot_metadata(stage.built.folder))
