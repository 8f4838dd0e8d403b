"""A run as one self-contained HTML page."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow.parquet as pq
from jinja2 import Environment, PackageLoader, StrictUndefined

from touchup_pipeline.errors import without_credentials
from touchup_pipeline.graph.stored import MISSING_IMAGES_FILE
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.report.headline import format_headlines
from touchup_pipeline.report.inline import data_uri
from touchup_pipeline.report.plots import change_plot, save_plot, similarity_plot, training_plot
from touchup_pipeline.report.samples import draw_samples, pair_cosines
from touchup_pipeline.report.tables import baselines, before_and_after, comparisons
from touchup_pipeline.storage.artifacts import (
    REPORT_FILE,
    read_embeddings,
    read_graph,
)
from touchup_pipeline.storage.outputs import Record, StageOutput

MAX_MISSING_LISTED = 20


def write_report(
    folder: Path,
    name: str,
    outputs: Mapping[str, StageOutput],
    registration: Record,
    champion_headlines: list[str] | None,
    index: Path | None,
) -> Record:
    """Write the page, and each plot beside it.

    `champion_headlines` is None unless the champion is another version than this run's.
    """
    graph, training = read_graph(outputs["graph"]), outputs["finetuned_encoder"].record
    vectors = {
        title: read_embeddings(outputs[f"{stage}_embeddings"].folder)
        for title, stage in (("Pretrained", "pretrained"), ("Finetuned", "refreshed"))
    }
    links = graph.edges("test", graph.has_content)
    plots = {}
    if links.size:
        pairs = {title: pair_cosines(graph, links, rows) for title, rows in vectors.items()}
        plots["similarity"] = similarity_plot(pairs)
    if "loss" in training.curves:
        plots["training"] = training_plot(training, graph.num_nodes)
    if changes := [comparison.change for comparison in comparisons(outputs, brief=True)]:
        plots["benchmark"] = change_plot(changes)
    for plot, figure in plots.items():
        save_plot(figure, folder / f"{plot}.png")

    missing = graph.folder / MISSING_IMAGES_FILE
    templates = Environment(
        loader=PackageLoader("touchup_pipeline.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    templates.filters["without_credentials"] = without_credentials
    run_headlines = format_headlines(outputs)
    outcome = run_headlines if champion_headlines is None else champion_headlines
    outcome = outcome or ["There is no test data to judge the result by."]
    page = templates.get_template("page.html.jinja").render(
        name=name,
        outcome=outcome,
        registration=registration,
        unserved_headlines=None if champion_headlines is None else run_headlines,
        table=before_and_after(outputs),
        baselines=baselines(outputs),
        plots={plot: data_uri((folder / f"{plot}.png").read_bytes(), "png") for plot in plots},
        samples=draw_samples(Index(index)) if index else [],
        missing=pq.read_table(missing)[:MAX_MISSING_LISTED].to_pylist() if missing.exists() else [],
        records={stage: output.record for stage, output in outputs.items()},
        settings={key: value for out in outputs.values() for key, value in out.settings.items()},
    )
    (folder / REPORT_FILE).write_text(page, encoding="utf-8")
    return Record(tags={"headline": " ".join(outcome)}, summary=REPORT_FILE)
