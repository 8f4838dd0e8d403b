"""Register versions whose vectors or ranker are made up, to time serving without training."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.graphs import TopicGraph
from benchmarks.quality.tables import MINILM
from touchup_pipeline import load_encoder
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.catalog import Words
from touchup_pipeline.recommender.index import RANKER_FILE, Index
from touchup_pipeline.registry.aliases import promote
from touchup_pipeline.registry.indexes import log_index
from touchup_pipeline.registry.packaging import save_model
from touchup_pipeline.registry.runs import RunLog
from touchup_pipeline.registry.versions import CHAMPION, INDEX_TAG
from touchup_pipeline.storage.artifacts import EMBEDDINGS_FILE, KEYS_FILE, read_graph
from touchup_pipeline.storage.home import Home

WIDTH, TOPICS_PER_FIELD = 384, 50


def clustered_vectors(topics: np.ndarray) -> np.ndarray:
    """Nodes of one topic have a cosine of about 0.6, and those of one field about 0.3."""
    rng = np.random.default_rng(0)
    fields = rng.standard_normal((topics.max() // TOPICS_PER_FIELD + 1, WIDTH), np.float32)
    centers = rng.standard_normal((topics.max() + 1, WIDTH), np.float32)
    centers += fields[np.arange(len(centers)) // TOPICS_PER_FIELD]
    return centers[topics] + 1.15 * rng.standard_normal((len(topics), WIDTH), np.float32)


def register_clustered(home: Home, name: str) -> None:
    """Version 1: MiniLM, and a real index and ranker on generated vectors."""
    output, log = home.outputs(name).latest("graph"), RunLog(home, name, "clustered")
    graph = read_graph(output)
    with TemporaryDirectory(dir=home.root) as scratch:
        folder = Path(scratch)
        np.save(folder / EMBEDDINGS_FILE, clustered_vectors(TopicGraph(graph.num_nodes).topics))
        np.save(folder / KEYS_FILE, graph.content_keys)
        builder = RecommenderBuilder(graph, Words.of(graph))
        ranker = builder.fit(builder.search(folder))
        tags = log_index(log, "model_index", output, builder, folder, ranker, folder)
        load_encoder(MINILM).save(folder / "encoder")
        save_model(folder / "model", folder / "encoder", WIDTH, "auto")
        log.upload(folder / "model")
    promote(log.versions, log.versions.create(log.artifact_uri("model"), log.open(), tags))
    log.close(failed=False)


def register_twin(home: Home, name: str) -> None:
    """Version 2: the champion with a ranker that gives other scores."""
    versions = RunLog(home, name, "twin").versions
    champion = versions.get(CHAMPION)
    twin = shutil.copytree(versions.index_folder(champion), home.root / "twin")
    ranker = Index(twin).ranker
    replace(ranker, linear=ranker.linear * 1.5).save(twin / RANKER_FILE)
    versions.create(champion.source, champion.run_id, champion.tags | {INDEX_TAG: twin.as_uri()})
