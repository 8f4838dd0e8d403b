"""From a source to the graph."""

from functools import partial

from touchup_pipeline.assets.checks import keeps_what_is_served, no_held_out_edge_in_training
from touchup_pipeline.assets.definition import stage_asset
from touchup_pipeline.assets.stage import DOWNLOAD_TAG, REFRESH_JOB, Produced, Stage
from touchup_pipeline.errors import SettingsError, require
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.remote.copy import LocalCopy
from touchup_pipeline.storage.outputs import StageOutput


@stage_asset(kinds={"file"})
def raw_dump(stage: Stage, **tables: object) -> Produced:
    """The source's files, versioned by their content."""
    from touchup_pipeline.sources.download import refresh
    from touchup_pipeline.sources.locate import locate_dump
    from touchup_pipeline.stages.ingest import describe_dump, dump_fingerprint

    local_dump = _note_attempt(stage)
    source = stage.dataset.source
    if stage.dataset.compute.device.startswith("cuda"):
        stage.compute.device(stage.dataset)  # refuses a missing GPU before any work is done
    if stage.context.run.tags.get(DOWNLOAD_TAG) and source.preset and not source.path:
        refresh(stage.home.downloads / source.preset)
    if tables:
        _store(stage, tables)
    copy = LocalCopy(source, stage.outputs.source_folder)
    copy.update()
    with copy.named_as_given():
        dump = local_dump or locate_dump(copy.settings, stage.home.downloads)
    stage.depends_on = content = dump_fingerprint(dump)
    if not stage.output:
        stage.build(describe_dump, dump, content)
    return stage.result()


@stage_asset(
    kinds={"polars", "parquet"}, checks=[no_held_out_edge_in_training, keeps_what_is_served]
)
def graph(stage: Stage, raw_dump: StageOutput) -> Produced:
    """Node and edge tables with their splits, and a count of all that was dropped."""
    from touchup_pipeline.sources.locate import locate_dump
    from touchup_pipeline.stages.images import images_unchanged
    from touchup_pipeline.stages.ingest import build_graph

    source, cache = stage.dataset.source, stage.home.images
    copy = LocalCopy(source, stage.outputs.source_folder)
    with copy.named_as_given():
        dump = locate_dump(copy.settings, stage.home.downloads)
        # The record lists the files that were not used, so it is out of date when they change.
        stage.depends_on = [stage.versions, [file.location.name for file in dump.unused]]
        if not (stage.output and images_unchanged(stage.output, source, cache)):
            stage.build(build_graph, dump, raw_dump.version, stage.dataset, cache)
    return stage.result()


def _note_attempt(stage: Stage) -> Dump | None:
    """The sensor then starts no other run on this state, except to retrain after a refresh."""
    from touchup_pipeline.stages.watch import note_attempt, read_state, save_attempt

    if stage.scope.name or stage.context.job_name == REFRESH_JOB:
        return None
    home, name = stage.home, stage.dataset_name
    try:
        state, dump = read_state(home, name, stage.dataset)
    except SettingsError:
        note_attempt(home, name)
        raise
    if stage.storage.has_unsaved_config(name):
        # The sensor reads the dataset file, which gets the run's config only if the run succeeds.
        note_attempt(home, name)
        stage.storage.call_after_save(partial(save_attempt, home, name, state))
    else:
        save_attempt(home, name, state)
    return dump


def _store(stage: Stage, tables: dict[str, object]) -> None:
    from touchup_pipeline.sources.frames import write_frame

    file = stage.home.dataset_file(stage.dataset_name)
    require(not file.exists(), f"{file} is another dataset of this name. Rename one of them.")
    for name, table in tables.items():
        asset = stage.scope.tables[name].to_user_string()
        write_frame(table, asset, stage.outputs.source_folder / f"{name}.parquet")
