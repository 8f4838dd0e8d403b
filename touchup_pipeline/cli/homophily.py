"""`touchup homophily`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from touchup_pipeline.cli.display import stdout
from touchup_pipeline.cli.record import unrecorded_dataset
from touchup_pipeline.config import Dataset, Sections, validate
from touchup_pipeline.errors import SourceError
from touchup_pipeline.evaluation.verdict import verdict
from touchup_pipeline.graph.build import write_graph
from touchup_pipeline.graph.checks import rows_not_finite
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.sources.features import read_with_features
from touchup_pipeline.sources.remote.copy import LocalCopy
from touchup_pipeline.stages.homophily import whole_graph_homophily
from touchup_pipeline.storage.artifacts import read_embeddings, read_graph
from touchup_pipeline.storage.home import Home

Measured = tuple[str, float | None, int, int]
"""What gave the vectors, the score, the number of edges, and that of nodes without a vector."""


def show_homophily(source: str, features: Path | None, changes: list[str], as_json: bool) -> None:
    home = Home.from_environment()
    name, sections = unrecorded_dataset(home, source, changes)
    if features:
        origin, score, edges, missing = _of_features(home, validate(sections, "--set"), features)
    else:
        origin, score, edges, missing = _of_encoder(home, name, sections)
    advice = verdict(score, edges, "edges")
    if as_json:
        result = {"homophily": score, "edges": edges, "nodes_without_vector": missing}
        print(json.dumps(result | {"features": origin, "verdict": advice}, indent=2))
        return
    shown = "undefined" if score is None else f"{score:.3f}"
    stdout.print(
        f"Homophily {shown} on {counted(edges, 'edge')}, for {origin}", style="bold", soft_wrap=True
    )
    if missing:
        stdout.print(f"The edges of {counted(missing, 'node')} without a vector are left out.")
    stdout.print(advice, soft_wrap=True)


def _of_encoder(home: Home, name: str, sections: Sections) -> Measured:
    """A later run on the source reuses these embeddings."""
    from touchup_pipeline.cli.materialize import run_experiment  # Dagster is slow to import

    outputs = run_experiment(home, "homophily", name, sections, "pretrained_embeddings")
    graph, embeddings = read_graph(outputs["graph"]), outputs["pretrained_embeddings"]
    rows = np.where(graph.has_content, np.arange(graph.num_nodes), -1)
    measured = whole_graph_homophily(graph, read_embeddings(embeddings.folder), rows)
    return embeddings.record.tags["model"], *measured, int((rows < 0).sum())


def _of_features(home: Home, dataset: Dataset, file: Path) -> Measured:
    with TemporaryDirectory() as scratch:
        copy = LocalCopy(dataset.source, Path(scratch) / "source")
        copy.update()
        with copy.named_as_given():
            found = read_with_features(copy.settings, home.downloads, file)
        if rows := rows_not_finite(found.vectors):
            raise SourceError(f"{file}: {counted(rows, 'vector')} with a NaN or an infinity.")
        write_graph(found.graph, dataset.split, Path(scratch))
        measured = whole_graph_homophily(StoredGraph(Path(scratch)), found.vectors, found.rows)
    return str(file), *measured, int((found.rows < 0).sum())
