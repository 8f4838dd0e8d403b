"""Each table as Markdown. A cell is `peer → touchup`, and the last column their ratio."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.quality import peers
from benchmarks.quality.lab import Lab

TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT_BASE = "google-bert/bert-base-uncased"
GNNS = ("sage", "gcn", "gatv2")
GNN_STEPS = 200
LABEL_WEIGHT = 1.0

Row = Callable[[Lab], tuple[float, float] | tuple[float, float, float]]
"""The peer's metric and ours, and perhaps half the width of the interval on their difference."""


def against_frozen(name: str, models: tuple[str, ...] = (), **settings: float) -> Row:
    def row(lab: Lab) -> tuple[float, float] | tuple[float, float, float]:
        tasks = ("link",) if models else ("node",) if settings else ("link", "cold", "node")
        found = lab.on_test(lab.finetuned(**settings), models, tasks=tasks, steps=GNN_STEPS)
        sides = found[f"{name}/pretrained"], found[f"{name}/refreshed"]
        if f"{name}/change" not in found:
            return sides
        return *sides, found[f"{name}/change_high"] - found[f"{name}/change"]

    return row


def against_paper(lab: Lab) -> tuple[float, float]:
    start = 1e-3 if lab.model == TINY else 1e-4
    return lab.test_mrr(peers.paper_objective(lab, start)), lab.test_mrr(lab.finetuned())


def against_sentence_transformers(lab: Lab) -> tuple[float, float]:
    ours = lab.finetuned()
    theirs = peers.sentence_transformers(lab, ours.seconds, 1e-3 if lab.model == TINY else 1e-4)
    return lab.test_mrr(theirs), lab.test_mrr(ours)


FROZEN: dict[str, Row] = {
    "Frozen: feature MRR": against_frozen("link/none/mrr"),
    "Frozen: cold-start MRR": against_frozen("cold/none/mrr"),
    "Frozen: homophily": against_frozen("homophily"),
    "Frozen: probe accuracy": against_frozen("node/none/accuracy"),
}
LABELS: dict[str, Row] = {
    "Frozen: probe accuracy, with the label loss": against_frozen(
        "node/none/accuracy", label_weight=LABEL_WEIGHT
    )
}
OBJECTIVES: dict[str, Row] = {
    "The paper's objective: feature MRR": against_paper,
    "sentence-transformers: feature MRR": against_sentence_transformers,
}
GNN_ROWS: dict[str, Row] = {
    f"Frozen: MRR of {gnn}": against_frozen(f"link/{gnn}/mrr", (gnn,)) for gnn in GNNS
}


def table(model: str, rows: dict[str, Row], graphs: slice = slice(None)) -> Callable[..., str]:
    def render(sources: Sequence[Path], root: Path) -> str:
        labs = [Lab(source, model, root) for source in sources[graphs]]
        lines = [[Path(model).name, *(lab.source.name for lab in labs), "Ratio"]]
        lines.append(["---"] * len(lines[0]))
        for name, row in rows.items():
            cells = [row(lab) for lab in labs]
            ratio = geometric_mean(ours / theirs for theirs, ours, *_ in cells)
            lines.append([name, *(_cell(*cell) for cell in cells), f"{ratio:.2f}"])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    return render


def _cell(theirs: float, ours: float, half_width: float | None = None) -> str:
    text = f"{theirs:.3f} → {ours:.3f}" + ("" if half_width is None else f" ±{half_width:.3f}")
    return text.replace("0.", ".")


TABLES = {
    "frozen": table(TINY, FROZEN | LABELS),
    "objectives": table(TINY, OBJECTIVES),
    "gnns": table(TINY, GNN_ROWS),
    "minilm": table(MINILM, FROZEN),
    "bert-base": table(BERT_BASE, FROZEN, graphs=slice(1)),
}
