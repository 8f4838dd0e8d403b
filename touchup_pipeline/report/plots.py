"""The report's plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from touchup_pipeline.report.tables import Score
from touchup_pipeline.storage.outputs import Record

CURVES = {"valid_mrr": "Validation MRR", "loss": "Training loss"}
BLUE, ORANGE, GREY = "#2563eb", "#ea580c", "#9ca3af"


def similarity_plot(pairs: Mapping[str, tuple[NDArray[np.float32], NDArray[np.float32]]]) -> Figure:
    """For each encoder, the cosines of linked pairs and of random pairs."""
    figure, panels = _panels(len(pairs), height=2.6)
    for axes, (title, (linked, random)) in zip(panels, pairs.items(), strict=True):
        bins = np.histogram_bin_edges(np.concatenate([linked, random]).astype(float), 40).tolist()
        axes.hist(random, bins, density=True, color=GREY, alpha=0.8, label="random pairs")
        axes.hist(linked, bins, density=True, color=BLUE, alpha=0.6, label="held-out links")
        axes.set(title=title, xlabel="Cosine", yticks=[])
        axes.spines["left"].set_visible(False)
    figure.legend(
        *panels[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=2
    )
    return figure


def training_plot(training: Record, num_nodes: int) -> Figure:
    curves, chosen_passes = training.curves, training.metrics["chosen_passes"]
    epoch_size = training.metrics.get("epoch_size", num_nodes)
    shown = {name: title for name, title in CURVES.items() if name in curves}
    figure, panels = _panels(len(shown), height=2.6)
    for axes, (name, title) in zip(panels, shown.items(), strict=True):
        epochs = [passes / epoch_size for passes, _ in curves[name]]
        values = [value for _, value in curves[name]]
        axes.plot(epochs, values, color=BLUE, marker="o" if len(values) < 20 else None)
        axes.axvline(chosen_passes / epoch_size, color=ORANGE, linestyle=":", label="kept")
        axes.set(title=title, xlabel="Epoch")
    panels[0].legend(frameon=False)
    return figure


def change_plot(changes: Sequence[Score]) -> Figure:
    figure, (axes,) = _panels(1, height=0.8 + 0.26 * len(changes))
    for place, change in enumerate(changes):
        color = GREY if not change.is_clear else BLUE if change.mean > 0 else ORANGE
        axes.errorbar(change.mean, place, xerr=change.margin or 0, fmt="o", color=color)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(changes)), [change.measure for change in changes])
    axes.set(
        xlabel="Finetuned minus pretrained, with its 95% interval", ylim=(len(changes) - 0.5, -0.5)
    )
    return figure


def save_plot(figure: Figure, file: Path) -> None:
    figure.savefig(file, metadata={"Software": None})


def _panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(8, height), dpi=130, layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels
