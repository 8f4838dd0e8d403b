"""Have the champion serve the current graph, without training."""

from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from touchup_pipeline.recommender.index import Index
from touchup_pipeline.registry.indexes import index_fingerprint, replace_index, serves
from touchup_pipeline.registry.runs import RunLog
from touchup_pipeline.registry.shrinkage import refuse_shrinkage
from touchup_pipeline.registry.store import plain_errors
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.storage.artifacts import read_graph
from touchup_pipeline.storage.outputs import CONTENT, RESUME, Record, StageOutput


@plain_errors()
def refresh_index(
    folder: Path, log: RunLog, version: ModelVersion, graph: StageOutput, device: Device
) -> Record:
    """Only new content is embedded, and the stored ranker is kept."""
    versions, uri = log.versions, log.versions.uri(version)
    before = Index(versions.index_folder(version))
    if not serves(version, graph):
        refuse_shrinkage(versions, read_graph(graph), graph.version)
        _rebuild(folder, log, version, graph, device)
    index = Index(versions.index_folder(version))
    items, summary = len(index.items), f"{uri} serves {counted(len(index.items), 'item')}"
    if not serves(version, graph):
        summary += " of an earlier graph, as this one lacks the content that it reads"
    elif items != len(before.items):
        summary += f" ({items - len(before.items):+,})"
    return Record(
        metrics={"items": items},
        tags={"model_uri": uri, CONTENT: index_fingerprint(version)},
        summary=summary,
        device=str(device),
    )


def _rebuild(
    folder: Path, log: RunLog, version: ModelVersion, graph: StageOutput, device: Device
) -> None:
    from touchup_pipeline.recommender.build import RecommenderBuilder
    from touchup_pipeline.recommender.catalog import Words
    from touchup_pipeline.stages.champion import Champion

    champion = Champion(log.versions, version, read_graph(graph), device, folder / RESUME)
    if not champion.can_read_graph:
        return
    builder = RecommenderBuilder(champion.graph, Words.of(champion.graph))
    before = Index(log.versions.index_folder(version))
    # A log and a plain graph have different signals.
    ranker = (
        before.ranker if bool(before.num_interactions) == bool(champion.graph.log_info) else None
    )
    ranker = ranker or champion.fit_ranker(builder)[1]
    replace_index(log.versions, version, graph, builder, champion.served_embeddings, ranker, folder)
