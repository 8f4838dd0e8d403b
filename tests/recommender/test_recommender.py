from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest

from tests.support import write_tables
from touchup_pipeline.evaluation.protocol import TEST, held_out_ranking
from touchup_pipeline.graph.build import write_graph
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender import nearest
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.catalog import Words
from touchup_pipeline.recommender.model import Recommender
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.recommender.words import fit_tfidf
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.readers import read_source
from touchup_pipeline.sources.settings import SourceSettings

NODES, TOPICS = 800, np.arange(800) % 40
NOISE = np.random.default_rng(0).normal(size=(NODES, 40)).astype(np.float32)
TELLING = np.eye(40, dtype=np.float32)[TOPICS] + NOISE / 20
NAMES = [f"item{node}" for node in range(NODES)]


def links(within_topics=True):
    chances = (TOPICS[:, None] == TOPICS) * 0.4 if within_topics else 0.01
    return np.argwhere(np.triu(np.random.default_rng(1).random((NODES, NODES)) < chances, 1)).T


class Fitted:
    def __init__(self, folder, vectors, texts=NAMES, within_topics=True):
        source = write_tables(folder / "in", texts, links(within_topics), TOPICS)
        settings = SourceSettings(path=str(source))
        raw = read_source(locate_dump(settings, folder), settings)[0]
        write_graph(raw, SplitSettings(cold=0.2), folder)
        self.graph = graph = StoredGraph(folder)
        self.order = np.array([int(name[1:]) for name in graph.column("id")])
        self.builder = RecommenderBuilder(graph, Words.of(graph))
        self.search = VectorSearch.of(vectors[self.order], graph.has_content)
        self.ranker = self.builder.fit(self.search)
        self.recommender = Recommender(self.builder.retriever(self.search, "test"), self.ranker)

    def hits(self, cold):
        ranking = held_out_ranking(self.graph, "test", TEST, cold)
        scorer = self.builder.scorer(self.search, self.ranker, "test", ranking)
        return ranking.evaluate(scorer)["hits_at_10"].mean()

    def top(self, node, count=10):
        return self.recommender.for_nodes(np.array([node]), Selection(count, linked=False))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return Fitted(tmp_path_factory.mktemp("graph"), TELLING)


@pytest.mark.parametrize("signal", ["vectors", "words", "links"])
def test_it_finds_whichever_signal_there_is(signal, tmp_path):
    texts = [f"{name} topic{topic}" for name, topic in zip(NAMES, TOPICS, strict=True)]
    vectors = TELLING if signal == "vectors" else NOISE
    model = Fitted(tmp_path, vectors, texts if signal == "words" else NAMES)
    assert model.hits(cold=False) > 0.5
    assert model.hits(cold=True) < 0.05 if signal == "links" else model.hits(cold=True) > 0.5


def test_on_a_random_graph_it_is_at_chance(tmp_path):
    model = Fitted(tmp_path, TELLING, within_topics=False)
    assert max(model.hits(cold) for cold in (False, True)) < 2.5 * 10 / NODES


def test_nodes_without_links_appear_in_the_lists_of_others(fitted):
    is_new = fitted.graph.filled("cold")
    listed = [found.node for node in np.flatnonzero(~is_new)[::8] for found in fitted.top(node, 15)]
    assert is_new[listed].mean() > is_new.mean() / 2


def test_a_look_up_and_the_benchmark_rank_alike(fitted):
    nodes = np.arange(0, NODES, 50)
    scores = fitted.recommender.score_matrix(nodes, linked=False)
    for node, row in zip(nodes, np.split(np.arange(scores.nnz), scores.indptr[1:-1]), strict=True):
        best = scores.indices[row][np.argsort(-scores.data[row], kind="stable")[:5]]
        assert [found.node for found in fitted.top(node, 5)] == best.tolist()


def test_a_new_item_gets_the_list_of_a_stored_one_without_links(fitted):
    node = np.flatnonzero(fitted.graph.filled("cold"))[0]
    matches = fitted.recommender.for_new_item(
        TELLING[fitted.order[node]], "unheard of", Selection(10)
    )
    found = [match.node for match in matches]
    assert (TOPICS[fitted.order[found]] == TOPICS[fitted.order[node]]).all()
    assert len({match.node for match in fitted.top(node)} & set(found)) >= 7


@pytest.mark.parametrize("seed", range(8))
def test_any_selection_is_filled_and_a_block_ranks_as_its_nodes_do_alone(fitted, seed):
    rng = np.random.default_rng(seed)
    allowed = rng.random(NODES) < [0.005, 0.05, 0.5, 1][seed % 4]
    excluded, nodes = rng.permutation(NODES)[: rng.choice([0, 600])], rng.permutation(NODES)[:20]
    selection = Selection(rng.choice([5, 400]), seed < 4, allowed, excluded)
    for node, (best, scores) in zip(
        nodes, fitted.recommender.for_each(nodes, selection), strict=True
    ):
        neighbors = fitted.recommender.retriever.links.adjacency.take([node]).indices
        banned = {node, *excluded, *([] if selection.linked else neighbors)}
        possible = set(np.flatnonzero(allowed)) - banned
        assert set(best) <= possible and len(set(best)) == min(selection.count, len(possible))
        alone = fitted.recommender.for_nodes(np.array([node]), selection)
        assert [found.node for found in alone] == best.tolist()
        assert [found.score for found in alone] == pytest.approx(scores, rel=2e-4)


def test_a_stored_ranker_is_the_same(fitted, tmp_path):
    fitted.ranker.save(tmp_path / "ranker.json")
    np.testing.assert_equal(asdict(Ranker.load(tmp_path / "ranker.json")), asdict(fitted.ranker))


@pytest.mark.parametrize(("share", "width"), [(1, 40), (0.4, 39), (0.02, 40)])
def test_a_stored_approximate_search_finds_the_exact_neighbors(tmp_path, monkeypatch, share, width):
    vectors, has_content = TELLING[:, :width].copy(), np.arange(NODES) > 9
    exact = VectorSearch.of(vectors, has_content)
    for name, value in {
        "MAX_EXACT_NODES": 100,
        "MAX_EXACT_ALLOWED": 50,
        "CLUSTERS_SEARCHED": 8,
    }.items():
        monkeypatch.setattr(nearest, name, value)
    VectorSearch.of(vectors, has_content).save(tmp_path)
    approximate, queries = VectorSearch.load(vectors, tmp_path), exact.unit_rows(np.arange(10, 39))
    allowed = None if share == 1 else np.random.default_rng(0).random(NODES) < share
    found, expected = approximate.nearest(queries, 30, allowed), exact.nearest(queries, 5, allowed)
    assert approximate.approximate and found.indices.min() > 9
    assert allowed is None or allowed[found.indices].all()
    assert np.isclose(found.at(expected.cells), expected.data, atol=1e-5).mean() > 0.95


def test_words_ignore_case_and_punctuation_and_split_unspaced_scripts():
    texts = ["Red, teacup!", "red TEACUP", "红色茶杯", "茶杯", "", "kite"]
    tfidf = fit_tfidf([pa.array(texts)])[0].to_scipy()
    cosines = (tfidf @ tfidf.T).toarray()
    assert cosines[0, 1] == pytest.approx(1) and 0.3 < cosines[2, 3] < 0.9
    assert not cosines[4].any() and not cosines[5, :5].any()
