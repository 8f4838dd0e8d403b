"""The benchmark's GNN rows, beside plain torch-geometric models that are trained to convergence.

    python -m benchmarks.quality.plain_gnn DATA/citeseer

Both sides get the same pretrained and finetuned vectors, splits and ranking. The plain models are
torch-geometric's own two-layer GCN, GraphSAGE and GATv2, trained on the full graph.
"""

import argparse
import copy
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.nn import GAT, GCN, GraphSAGE
from torch_geometric.utils import to_undirected

from benchmarks.ingest.measure import touchup as ingest
from touchup_pipeline import load_encoder
from touchup_pipeline.encoders.settings import STATIC_MODEL
from touchup_pipeline.evaluation.features import Features
from touchup_pipeline.evaluation.gnn.links import LinkTasks
from touchup_pipeline.evaluation.gnn.nodes import NodeTask
from touchup_pipeline.evaluation.protocol import encoder_validation
from touchup_pipeline.evaluation.ranking import dot_product
from touchup_pipeline.evaluation.settings import BenchmarkSettings
from touchup_pipeline.finetuning.loop import train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.stored import EDGE_SPLITS, StoredGraph
from touchup_pipeline.runtime.memory import reusing_memory, tune_own_process

CPU = torch.device("cpu")
MODELS = {"gcn": (GCN, {}), "sage": (GraphSAGE, {}), "gatv2": (GAT, {"v2": True})}
WIDTH, LEARNING_RATE, DROPOUT = 128, 5e-3, 0.2
MAX_STEPS, STEPS_PER_VALIDATION, STEPS_WITHOUT_GAIN = 3_000, 10, 100
SUPERVISION_FRACTION, NEGATIVE_COUNT = 0.25, 512


def build_model(name: str, input_width: int, output_width: int) -> torch.nn.Module:
    torch.manual_seed(0)
    kind, options = MODELS[name]
    return kind(input_width, WIDTH, 2, output_width, DROPOUT, **options)


def train_to_convergence(model: torch.nn.Module, compute_loss: Callable, validate: Callable) -> int:
    """Leave the model at its best validation score, and return that step."""
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    best_score, best_step, best_weights = -1.0, 0, None
    for step in range(1, MAX_STEPS + 1):
        model.train().zero_grad()
        compute_loss().backward()
        optimizer.step()
        if step % STEPS_PER_VALIDATION == 0:
            with torch.no_grad():
                model.eval()
                score = validate()
            if score > best_score:
                best_score, best_step, best_weights = score, step, copy.deepcopy(model.state_dict())
            elif step - best_step >= STEPS_WITHOUT_GAIN:
                break
    model.load_state_dict(best_weights)
    return best_step


def score_links(name: str, x: torch.Tensor, tasks: LinkTasks) -> tuple[float, int]:
    """A step's supervision edges carry no messages. A pair scores its scaled cosine."""
    model, edges = build_model(name, x.shape[1], WIDTH), torch.from_numpy(tasks.train)
    candidates = torch.from_numpy(tasks.negatives)

    def compute_loss() -> torch.Tensor:
        is_target = torch.rand(edges.shape[1]) < SUPERVISION_FRACTION
        z = F.normalize(model(x, to_undirected(edges[:, ~is_target])))
        sources, targets = z[to_undirected(edges[:, is_target])]
        negatives = z[candidates[torch.randint(len(candidates), (NEGATIVE_COUNT,))]]
        scores = torch.cat([(sources * targets).sum(1, keepdim=True), sources @ negatives.T], 1)
        return -(10 * scores).log_softmax(1)[:, 0].mean()

    def build_scorer() -> Callable:
        return dot_product(F.normalize(model(x, to_undirected(edges))).detach())

    step = train_to_convergence(model, compute_loss, lambda: tasks.valid.mrr(build_scorer()))
    return tasks.tests["link"].mrr(build_scorer()), step


def score_nodes(
    name: str, x: torch.Tensor, task: NodeTask, graph: StoredGraph
) -> tuple[float, int]:
    model = build_model(name, x.shape[1], int(task.labels.max()) + 1)
    edges = to_undirected(torch.from_numpy(graph.joined_edges(*EDGE_SPLITS)))

    def compute_loss() -> torch.Tensor:
        return F.cross_entropy(model(x, edges)[task.train], task.labels[task.train])

    def compute_accuracy(nodes: np.ndarray) -> float:
        return (model(x, edges).argmax(1) == task.labels)[nodes].float().mean().item()

    step = train_to_convergence(model, compute_loss, lambda: compute_accuracy(task.valid))
    return compute_accuracy(task.test), step


@reusing_memory()
def print_table(graph: StoredGraph, sides: list[Features]) -> None:
    links, nodes = LinkTasks(graph, ["link"], CPU), NodeTask(graph, CPU)
    inputs = [side.standardized(None) * side.width**0.5 for side in sides]
    print("| Task | Model | The benchmark | Plain, to convergence | Its best steps |")
    for name in MODELS:
        plain_rows = {
            "link": [score_links(name, x, links) for x in inputs],
            "node": [score_nodes(name, x, nodes, graph) for x in inputs],
        }
        for task, family, metric in (("link", links, "mrr"), ("node", nodes, "accuracy")):
            cells = (family.scored(side, name, 0, BenchmarkSettings()) for side in sides)
            benchmark = " → ".join(
                f"{cell[f'{task}/{name}/{metric}'].mean():.3f}" for cell in cells
            )
            plain = " → ".join(f"{score:.3f}" for score, _ in plain_rows[task])
            steps = ", ".join(str(step) for _, step in plain_rows[task])
            print(f"| {task} | {name} | {benchmark} | {plain} | {steps} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a dump or a directory of tables")
    options = parser.parse_args()
    tune_own_process()
    with TemporaryDirectory() as directory:
        ingest(options.source, Path(directory))
        graph, encoder = StoredGraph(Path(directory)), load_encoder(STATIC_MODEL)
        texts, training = graph.items(), TrainingGraph.of(graph, with_labels=False)
        before = encoder.encode(texts)
        train(encoder, texts, before, training, encoder_validation(graph), FinetuneSettings())
        sides = (before, encoder.encode(texts))
        print_table(graph, [Features(vectors, graph.has_content, CPU) for vectors in sides])


if __name__ == "__main__":
    main()
