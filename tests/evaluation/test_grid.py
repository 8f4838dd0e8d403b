from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import networkx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from scipy.stats import ttest_rel

from tests.support import topic_graph
from touchup_pipeline.evaluation.baselines import bag_of_words, deepwalk_features, degree_features
from touchup_pipeline.evaluation.features import Features
from touchup_pipeline.evaluation.gnn import links
from touchup_pipeline.evaluation.gnn import models as gnn
from touchup_pipeline.evaluation.gnn import sampler as messages
from touchup_pipeline.evaluation.gnn.models import Gnn
from touchup_pipeline.evaluation.gnn.sampler import NeighborSampler
from touchup_pipeline.evaluation.grid import Grid
from touchup_pipeline.evaluation.protocol import TEST, held_out_ranking
from touchup_pipeline.evaluation.results import mlflow_metrics, paired_interval
from touchup_pipeline.evaluation.settings import BenchmarkSettings
from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.checks import held_out_edges_in_training, rows_not_finite
from touchup_pipeline.graph.indexing import both_directions
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.graph.structure import resource_allocation
from touchup_pipeline.runtime.device import Device

CPU = torch.device("cpu")
TEXTS, EDGES, TOPICS = topic_graph()


def store(folder, edges, texts=TEXTS, splits=("train",) * 3 + ("valid", "test"), cold=None):
    nodes = {
        "text": texts,
        "label": np.resize(TOPICS, len(texts)).astype(str),
        "split": np.resize(["train", "valid", "test"], len(texts)),
        "cold": pa.array(
            ["test" if node == cold else None for node in range(len(texts))], "string"
        ),
    }
    pq.write_table(pa.table(nodes), folder / "nodes.parquet")
    links = {"src": edges[0], "dst": edges[1], "split": np.resize(splits, edges.shape[1])}
    pq.write_table(pa.table(links), folder / "edges.parquet")
    return StoredGraph(folder)


def metrics_of(graph, features, half=None, **settings):
    settings = BenchmarkSettings(**{"steps": 30} | settings)
    with TemporaryDirectory() as finished:
        sets = {name: vectors.copy for name, vectors in features.items()}
        grid = Grid(graph, settings, Device(CPU, half))
        return mlflow_metrics(list(grid.run(sets, Path(finished)).summary()))


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=(len(TEXTS), 8)).astype(np.float32)


def telling():
    return np.eye(8, dtype=np.float32)[TOPICS] + noise() / 10


@pytest.fixture(params=["full batch", "sampled"])
def any_size(request, monkeypatch):
    if request.param == "sampled":
        monkeypatch.setattr(messages, "MAX_FULL_BATCH_NODES", 100)
        monkeypatch.setattr(gnn, "MAX_NODES_AT_ONCE", 100)
        monkeypatch.setattr(gnn, "NODES_PER_SAMPLE", 150)
        monkeypatch.setattr(messages, "FANOUTS", (10, 5))
        monkeypatch.setattr(messages, "EDGES_PER_HOP", (100, 1_000))
        for name in ("TEST", "MODEL_VALIDATION"):
            monkeypatch.setattr(
                links, name, replace(getattr(links, name), max_nodes=100, num_sampled=230)
            )


@pytest.mark.parametrize("model", ["sage", "gcn", "gatv2"])
def test_telling_features_beat_noise(model, tmp_path, any_size):
    features = {"good": telling(), "noise": noise()}
    found = metrics_of(store(tmp_path, EDGES), features, models=(model,))
    for name in ("none", model):
        assert found[f"link/{name}/mrr/good"] > max(0.1, found[f"link/{name}/mrr/noise"])
        assert found[f"node/{name}/accuracy/good"] > 0.95
    assert found["node/none/accuracy/noise"] < 0.3
    assert found["link/resource_allocation/mrr/none"] > 1.5 * found["link/none/mrr/noise"]


def test_graphsage_scores_alike_in_bf16(tmp_path):
    graph, features = store(tmp_path, EDGES), {"good": telling()}
    exact, quick = (metrics_of(graph, features, half) for half in (None, "bf16"))
    assert quick["link/none/mrr/good"] == exact["link/none/mrr/good"]
    assert quick["link/sage/mrr/good"] != exact["link/sage/mrr/good"]
    for name in ("link/sage/mrr/good", "node/sage/accuracy/good"):
        assert quick[name] == pytest.approx(exact[name], abs=0.02)


def test_a_random_graph_scores_at_chance(tmp_path, any_size):
    edges = np.argwhere(np.triu(np.random.default_rng(0).random((240, 240)) < 0.1, 1)).T
    found = metrics_of(store(tmp_path, edges), {"noise": noise()}, tasks=("link",))
    for model in ("sage", "none"):
        assert found[f"link/{model}/hits_at_10/noise"] == pytest.approx(10 / 212, abs=0.025)


def test_finished_cells_survive_an_interruption(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    grid = Grid(store(tmp_path, EDGES), BenchmarkSettings(steps=10, seeds=2), Device(CPU))
    whole = list(grid.run({"pretrained": noise, "refreshed": telling}, tmp_path / "a").results())
    with pytest.raises(KeyboardInterrupt):
        grid.run({"pretrained": noise, "refreshed": interrupt}, tmp_path / "b")
    answers = grid.run({"pretrained": interrupt, "refreshed": telling}, tmp_path / "b")
    assert list(answers.results()) == whole
    found = mlflow_metrics(list(answers.summary()))
    assert found["link/none/mrr/change_low"] > 0 < found["link/sage/mrr/pretrained_std"]


def test_the_interval_agrees_with_a_paired_t_test():
    before, after = np.random.default_rng(0).random((2, 50))
    expected = ttest_rel(after, before).confidence_interval()
    # Querying each edge from both ends, with the same answer, adds no evidence.
    for copies in (1, 2):
        found = paired_interval(
            np.tile(after - before, (1, copies)), np.tile(np.arange(50), copies)
        )
        assert (found["low"], found["high"]) == pytest.approx(tuple(expected))


def test_resource_allocation_agrees_with_networkx():
    graph = networkx.Graph(EDGES.T.tolist())
    adjacency = Adjacency(EDGES, len(TEXTS))
    sources, columns = np.arange(0, 40, 4), np.arange(48, 240, 4)
    pairs = [(source, column) for source in sources for column in columns]
    expected = [score for *_, score in networkx.resource_allocation_index(graph, pairs)]
    assert sum(expected) > 1
    for found in (
        resource_allocation(adjacency, sources, None)[:, columns],
        resource_allocation(adjacency, sources, columns),
    ):
        np.testing.assert_allclose(found.ravel(), expected, rtol=1e-5)


def test_baselines_carry_what_they_should(tmp_path):
    graph = store(tmp_path, EDGES)
    adjacency = Adjacency(graph.edges("train"), len(TEXTS))
    features = {
        "deepwalk": deepwalk_features(adjacency, CPU),
        "degree": degree_features(adjacency),
        "words": bag_of_words([text.split()[0] for text in TEXTS]),
    }
    found = metrics_of(graph, features, models=(), tasks=("node",))
    assert min(found[f"node/none/accuracy/{name}"] for name in ("deepwalk", "words")) > 0.8
    assert found["node/none/accuracy/degree"] < 0.3


def test_nodes_without_content_do_not_inflate_mrr(tmp_path):
    plain = metrics_of(store(tmp_path, EDGES), {"x": noise()}, models=())["link/none/mrr/x"]
    empty = np.argwhere(np.triu(np.ones((20, 20)), 1)).T + 240
    vectors = np.concatenate([noise(), np.ones((20, 8), np.float32)])
    graph = store(tmp_path, np.concatenate([EDGES, empty], axis=1), [*TEXTS, *[""] * 20])
    assert metrics_of(graph, {"x": vectors}, models=())["link/none/mrr/x"] == plain


def test_targets_leave_the_messages_in_both_directions(any_size):
    edges = np.array([[2, 0], [1, 1]])
    subgraph = NeighborSampler(edges, 200, CPU).sample(
        np.arange(3), np.random.default_rng(0), edges[:, :1]
    )
    assert subgraph.layers[0].matrix.to_dense()[:3, :3].tolist() == [
        [0, 1, 0],
        [1, 0, 0],
        [0, 0, 0],
    ]


@pytest.mark.parametrize("name", ["sage", "gcn", "gatv2"])
def test_a_gnn_gives_what_torch_geometric_does_on_the_whole_graph(name, any_size, monkeypatch):
    monkeypatch.setattr(messages, "FANOUTS", (1, 1))  # but all are affordable
    model = Gnn(name, Features(noise(), np.ones(len(TEXTS), bool), CPU))
    x, seeds = torch.from_numpy(noise()), np.array([7, 200, 3, 7])
    subgraph = NeighborSampler(EDGES, len(x), CPU).sample(
        seeds, np.random.default_rng(0), EDGES[:, :90]
    )
    found = model(x if subgraph.nodes is None else x[subgraph.nodes], subgraph.layers)
    expected = model.projection(x)
    for ours in model.convolutions:
        plain = type(ours)(128, 128)
        plain.load_state_dict(ours.state_dict())
        edge_index = torch.from_numpy(both_directions(EDGES[:, 90:]))
        expected = expected + plain(torch.nn.functional.elu(expected), edge_index)
    torch.testing.assert_close(found[subgraph.places(seeds)], expected[seeds], atol=1e-5, rtol=1e-4)


def test_a_hubs_neighbors_are_drawn_alike_and_never_twice(monkeypatch):
    monkeypatch.setattr(messages, "MAX_FULL_BATCH_NODES", 0)
    monkeypatch.setattr(messages, "EDGES_PER_HOP", (56, 56))
    star, rng = (
        NeighborSampler(np.array([[0] * 57, range(1, 58)]), 58, CPU),
        np.random.default_rng(0),
    )
    drawn = np.stack([star.sample(np.array([0]), rng).nodes[1:] for _ in range(1000)])
    assert drawn.shape == (1000, 25)
    np.testing.assert_allclose(np.bincount(drawn.ravel())[1:] / 1000, 25 / 57, atol=0.06)


def test_fewer_links_are_queried_where_each_has_more_negatives(tmp_path, monkeypatch):
    budget = replace(TEST, max_scores=50 * len(TEXTS))
    assert held_out_ranking(store(tmp_path, EDGES), "test", budget).queries.shape[1] == 50


def test_what_cannot_be_measured_is_left_out_and_named(tmp_path):
    grid = Grid(store(tmp_path, EDGES, splits=["train"]), BenchmarkSettings(), Device(CPU))
    assert list(grid.queries) == ["node"] and "no test edge" in grid.notes[0]


def test_checks_find_leaks_and_nans(tmp_path):
    edges, splits = np.array([[0, 2, 1], [1, 3, 0]]), ["train", "train", "test"]
    assert held_out_edges_in_training(store(tmp_path, edges[:, :2], splits=splits[1:])) == 0
    assert held_out_edges_in_training(store(tmp_path, edges, splits=splits)) == 1
    assert held_out_edges_in_training(store(tmp_path, edges, splits=splits, cold=3)) == 2
    with_twin = store(tmp_path, edges[:, :1], ["kite", "drum", "kite"], ["train"], cold=2)
    assert held_out_edges_in_training(with_twin) == 1
    assert rows_not_finite(np.array([[0, np.inf], [0, 0], [np.nan, np.nan]])) == 2
