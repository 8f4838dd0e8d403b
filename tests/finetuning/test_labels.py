import numpy as np
import torch

from tests.support import topic_graph
from touchup_pipeline.finetuning.labels import LabelLoss
from touchup_pipeline.finetuning.objective import TrainingGraph


def test_a_node_without_a_label_is_drawn_to_the_class_of_its_neighbors():
    _, edges, topics = topic_graph()
    nodes, unlabelled = np.arange(240), np.arange(160, 240)
    graph = TrainingGraph(edges, np.ones(240, bool), np.where(nodes < 160, topics, -1))
    noise = np.random.default_rng(0).normal(size=(240, 8)).astype(np.float32)
    vectors = torch.zeros(80, 8, requires_grad=True)
    loss = LabelLoss(graph, noise, 1.0, torch.device("cpu"))
    loss(unlabelled, vectors, nodes, torch.eye(8)[topics]).backward()
    assert (vectors.grad.argmin(1).numpy() == topics[unlabelled]).mean() > 0.9
