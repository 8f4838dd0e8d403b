"""Compare encoders on validation links, by the paired test that promotion uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from touchup_pipeline.errors import TouchupError
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.catalog import Words
from touchup_pipeline.registry import promotion
from touchup_pipeline.registry.lineage import ROWS_TAG, EncoderLineage, StableKeys
from touchup_pipeline.registry.promotion import Comparison, Contender
from touchup_pipeline.registry.versions import (
    CHAMPION,
    ENCODER_TAG,
    SECONDS_TAG,
    TRAINED_EDGES_FILE,
    Versions,
)
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.stages.champion import Champion
from touchup_pipeline.stages.ranker import read_builder, read_ranker
from touchup_pipeline.storage.artifacts import read_graph
from touchup_pipeline.storage.outputs import StageOutput

LATEST_VERSIONS = 5


@dataclass(frozen=True)
class Row:
    name: str
    finetuning_seconds: float | None
    comparisons: list[Comparison]
    """With the first row."""


def compare_runs(runs: Mapping[str, Mapping[str, StageOutput]], device: Device) -> list[Row]:
    """Each run has its stages up to the ranker."""
    first = next(iter(runs.values()))
    if len({outputs["raw_dump"].version for outputs in runs.values()}) > 1:
        raise TouchupError("The source changed between the combinations. Run again.")
    graph, contenders, seconds = read_graph(first["graph"]), [], []
    for name, outputs in runs.items():
        encoder = outputs["finetuned_encoder"]
        trained = np.load(encoder.folder / TRAINED_EDGES_FILE, mmap_mode="r")
        lineage = EncoderLineage(StableKeys(graph), trained, encoder.record.tags.get(ROWS_TAG))
        ranked_by = read_ranker(outputs["ranker"], outputs["refreshed_embeddings"])
        contenders.append(Contender(name, *ranked_by, lineage))
        seconds.append(encoder.record.seconds)
    return _rows(read_builder(graph, first["ranker"]), contenders, seconds, device)


def compare_versions(
    versions: Versions, graph: StoredGraph, device: Device, scratch: Path
) -> list[Row]:
    """The champion, the other versions that have an alias, and the latest, on the current graph."""
    champion = versions.get(CHAMPION)
    aliases = versions.client.get_registered_model(versions.name).aliases
    names: dict[str, list[str]] = {str(champion.version): []}
    for alias, number in sorted(aliases.items()):
        names.setdefault(str(number), []).append(alias)
    for version in reversed(versions.all()[-LATEST_VERSIONS:]):
        names.setdefault(str(version.version), [])
    builder, contenders, seconds = RecommenderBuilder(graph, Words.of(graph)), [], []
    for number, own_aliases in names.items():
        if ENCODER_TAG not in (version := versions.get(number)).tags:
            continue
        if (encoder := Champion(versions, version, graph, device, scratch)).can_read_graph:
            ranked_by = encoder.fit_ranker(replace(builder, graph=encoder.graph))
            model = Path(version.tags.get("encoder.model", "")).name
            name = ", ".join(filter(None, [f"version {number}", *own_aliases, model]))
            contenders.append(Contender(name, *ranked_by, encoder.lineage))
            seconds.append(
                float(version.tags[SECONDS_TAG]) if SECONDS_TAG in version.tags else None
            )
    return _rows(builder, contenders, seconds, device)


def _rows(
    builder: RecommenderBuilder,
    contenders: Sequence[Contender],
    seconds: Sequence[float | None],
    device: Device,
) -> list[Row]:
    if not contenders:
        raise TouchupError("No registered version can read the current graph.")
    found = promotion.compare(builder, contenders, contenders[0], device.target)
    if not found[0]:
        raise TouchupError("No validation link is left that none of the encoders has trained on.")
    return list(map(Row, (contender.name for contender in contenders), seconds, found))
