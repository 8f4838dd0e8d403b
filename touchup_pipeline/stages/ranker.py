"""Fit the recommender's ranker, with the pretrained and with the finetuned vectors."""

from pathlib import Path

from touchup_pipeline.evaluation.protocol import validation_targets
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.catalog import Words
from touchup_pipeline.recommender.index import RANKER_FILE
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.storage.artifacts import read_embeddings
from touchup_pipeline.storage.outputs import Record, StageOutput


def fit_rankers(
    folder: Path, graph: StoredGraph, pretrained: StageOutput, refreshed: StageOutput
) -> Record:
    builder = RecommenderBuilder(graph, Words.of(graph))
    builder.words.save(folder)
    for embeddings in (pretrained, refreshed):
        (own := folder / embeddings.stage).mkdir()
        search = builder.search(embeddings.folder)
        ranker = builder.fit(search)
        search.save(own)
        ranker.save(own / RANKER_FILE)
    pairs = validation_targets(graph).nnz
    return Record(
        metrics={"signals": len(ranker.signals), "validation_pairs": pairs},
        summary=f"{len(ranker.signals)} signals, weighed on {counted(pairs, 'validation pair')}",
    )


def read_builder(graph: StoredGraph, rankers: StageOutput) -> RecommenderBuilder:
    return RecommenderBuilder(graph, Words.load(rankers.folder))


def read_ranker(rankers: StageOutput, embeddings: StageOutput) -> tuple[VectorSearch, Ranker]:
    own = rankers.folder / embeddings.stage
    return VectorSearch.load(read_embeddings(embeddings.folder), own), Ranker.load(
        own / RANKER_FILE
    )
