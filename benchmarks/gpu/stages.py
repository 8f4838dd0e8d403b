"""Run the pipeline's numeric stages on a generated graph, without Dagster or MLflow."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from benchmarks.gpu.bench import WORDS, Bench
from benchmarks.gpu.checks import SkippedError
from benchmarks.graphs import TopicGraph
from benchmarks.timing import min_cosine, timed
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.evaluation.baselines import deepwalk_features
from touchup_pipeline.evaluation.grid import Grid
from touchup_pipeline.evaluation.homophily import undirected_homophily
from touchup_pipeline.evaluation.results import NO_GNN, RECOMMENDER
from touchup_pipeline.evaluation.settings import BenchmarkSettings
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.catalog import Words
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.runtime.distributed import torchrun
from touchup_pipeline.runtime.distributed.ranks import SINGLE_PROCESS
from touchup_pipeline.runtime.distributed.rendezvous import RendezvousServer
from touchup_pipeline.stages.jobs import EmbedJob, Job, TrainJob
from touchup_pipeline.storage.artifacts import (
    EMBEDDINGS_FILE,
    ENCODER_FOLDER,
    PRETRAINED,
    read_embeddings,
)
from touchup_pipeline.storage.outputs import RESUME


def deepwalk_learns(bench: Bench) -> str:
    graph = TopicGraph(1_000)
    edges = graph.edges()
    known = Adjacency(np.delete(edges, np.s_[::10], axis=1), graph.nodes)
    homophily = undirected_homophily(deepwalk_features(known, bench.device.target), edges[:, ::10])
    assert homophily > 0.1, homophily  # random features have none
    return f"homophily {homophily:.2f} on held-out edges"


def whole_run(bench: Bench, nodes: int, small_model: bool, kind: str = "bert") -> str:
    """From the stored graph to the benchmark's results, with the default settings."""
    graph, seconds = _stored_graph(bench, nodes), {}

    def stage(name: str, work: Callable[[], object]):
        seconds[name], result = timed(work)
        return result

    def run(name: str, job: Job) -> Path:
        stage(name, partial(job.run, bench.device, SINGLE_PROCESS, lambda *point: None))
        return job.folder

    settings = EncoderSettings(str(bench.model(kind, small_model)))
    before = run("embedding", EmbedJob(graph, settings, _output_folder(bench)))
    trained = run("finetuning", _train_job(bench, graph, settings, before))
    finetuned = replace(settings, model=str(trained / ENCODER_FOLDER))
    after = run("embedding again", EmbedJob(graph, finetuned, _output_folder(bench)))

    builder = stage("words", lambda: RecommenderBuilder(graph, Words.of(graph)))
    search = stage("index", partial(builder.search, after))
    ranker = stage("ranker", partial(builder.fit, search))
    grid = Grid(graph, BenchmarkSettings(tasks=("link", "node")), bench.device)
    features = {PRETRAINED: partial(read_embeddings, before)}
    features["refreshed"] = partial(read_embeddings, after)
    recommender = [(RECOMMENDER, "refreshed", partial(builder.scorer, search, ranker, "test"))]
    results = stage("benchmark", partial(grid.run, features, _output_folder(bench), recommender))
    mrr = {
        (row["model"], row["features"]): row["value"]
        for row in results.results()
        if row["metric"] == "mrr"
    }
    frozen, cosine = mrr[NO_GNN, PRETRAINED], mrr[NO_GNN, "refreshed"]
    line = (
        f"{nodes:,} nodes, MRR {frozen:.3f} frozen, {cosine:.3f} finetuned, "
        f"{mrr[RECOMMENDER, 'refreshed']:.3f} ranked; "
        + ", ".join(f"{name} {taken:.1f} s" for name, taken in seconds.items())
    )
    assert frozen < min(cosine, mrr[RECOMMENDER, "refreshed"]), line
    return line


def worker_matches(bench: Bench) -> str:
    """One rank under torchrun must finetune as this process does."""
    if not (find_spec("dagster_pipes") and find_spec("pydantic")):
        raise SkippedError("needs dagster-pipes and pydantic")
    graph, settings = _stored_graph(bench, 300), EncoderSettings(str(bench.model("bert", True)))
    before = EmbedJob(graph, settings, _output_folder(bench))
    before.run(bench.device, SINGLE_PROCESS, print)
    here, there = (_train_job(bench, graph, settings, before.folder, "last") for _ in range(2))
    here.run(bench.device, SINGLE_PROCESS, lambda *point: None)
    device = _run_on_one_rank(there)["device"]
    cosine = min_cosine(
        *(bench.open(job.folder / ENCODER_FOLDER).encode(graph.items()) for job in (here, there))
    )
    assert cosine >= 0.99, cosine
    return f"on {device}, cosine to this process's vectors {cosine:.4f}"


def _run_on_one_rank(job: Job) -> dict:
    from dagster_pipes import encode_param
    from pydantic import TypeAdapter

    from touchup_pipeline.stages import worker

    compute, log = ComputeSettings(), job.folder / "ranks.log"
    with RendezvousServer(torchrun.rendezvous_address(compute), world_size=1) as server:
        config = worker.WorkerConfig(job, compute, server.endpoint, False, None)
        extras = TypeAdapter(worker.WorkerConfig).dump_python(config, mode="json")
        pipes = {
            "--dagster-pipes-context": encode_param({"data": {"extras": extras}}),
            "--dagster-pipes-messages": encode_param({"path": str(job.folder / "messages")}),
        }
        command = torchrun.command(compute, server.endpoint, worker.__name__, chain(*pipes.items()))
        with torchrun.running(command, log) as agent:
            assert agent.wait(timeout=300) == 0, log.read_text()
        return json.loads(server.result)


def _stored_graph(bench: Bench, nodes: int) -> StoredGraph:
    graph = TopicGraph(nodes)
    return StoredGraph(graph.write_stored(_output_folder(bench), graph.texts(WORDS, 110)))


def _train_job(
    bench: Bench,
    graph: StoredGraph,
    encoder: EncoderSettings,
    embeddings: Path,
    checkpoint: str = "best",
) -> TrainJob:
    settings, vectors = FinetuneSettings(checkpoint=checkpoint), embeddings / EMBEDDINGS_FILE
    return TrainJob(graph, encoder, _output_folder(bench), PRETRAINED, vectors, settings)


def _output_folder(bench: Bench) -> Path:
    folder = Path(mkdtemp(dir=bench.folder))
    (folder / RESUME).mkdir()
    return folder
