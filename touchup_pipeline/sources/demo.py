"""A real graph from what is already installed: API docs, linked by their See Also sections."""

import csv
import importlib
import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

LIBRARIES = {
    "numpy": "fft linalg ma polynomial.chebyshev polynomial.hermite polynomial.laguerre "
    "polynomial.legendre polynomial.polynomial strings testing",
    "scipy": "cluster.hierarchy fft integrate interpolate io linalg ndimage optimize signal "
    "sparse sparse.csgraph sparse.linalg spatial spatial.distance special stats",
    "sklearn": "cluster covariance datasets decomposition ensemble feature_selection impute "
    "linear_model manifold metrics metrics.pairwise model_selection naive_bayes neighbors "
    "preprocessing svm tree",
    "pandas": "api.types",
}
PANDAS_CLASSES = ("DataFrame", "Series", "Index")

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,} *$", re.MULTILINE)
_ROLE = re.compile(r":\w+:(?=`)|[`~]")


@dataclass(frozen=True)
class Function:
    name: str
    module: str
    summary: str
    see_also: list[str]


def write_demo_tables(folder: Path) -> None:
    """Write `nodes.csv` and `edges.csv`, as a user would bring them."""
    functions: dict[str, Function] = {}
    aliases: dict[str, str] = {}
    first_with_summary: dict[str, str] = {}
    for function in _documented_functions():
        # A function exported twice is one node: its twin would give away held-out links.
        aliases[function.name] = first_with_summary.setdefault(function.summary, function.name)
        functions.setdefault(aliases[function.name], function)
    links = [
        (function.name, target)
        for function in functions.values()
        for entry in function.see_also
        if (target := _resolve(entry, function.name, aliases))
    ]
    nodes = [(function.name, function.summary, function.module) for function in functions.values()]
    folder.mkdir(parents=True, exist_ok=True)
    _write_table(folder / "nodes.csv", [("id", "text", "label"), *nodes])
    _write_table(folder / "edges.csv", [("src", "dst"), *links])


def _documented_functions() -> Iterator[Function]:
    for prefix, module, owner in _namespaces():
        for name in sorted(getattr(owner, "__all__", None) or dir(owner)):
            member = None if name.startswith("_") else inspect.getattr_static(owner, name, None)
            if not callable(member):
                continue
            summary, *rest = _HEADING.split(inspect.cleandoc(member.__doc__ or ""))
            sections = dict(zip(map(str.lower, rest[::2]), rest[1::2], strict=True))
            if sections and (summary := _prose(summary)):
                see_also = _entries(sections.get("see also", ""))
                yield Function(f"{prefix}.{name}", module, summary, see_also)


def _namespaces() -> Iterator[tuple[str, str, object]]:
    for library, submodules in LIBRARIES.items():
        for module in [library, *(f"{library}.{name}" for name in submodules.split())]:
            yield module, module, importlib.import_module(module)
    for name in PANDAS_CLASSES:
        yield f"pandas.{name}", "pandas", getattr(importlib.import_module("pandas"), name)


def _prose(summary: str) -> str:
    """The first two paragraphs, less any signature or directive."""
    paragraphs = [" ".join(paragraph.split()) for paragraph in summary.split("\n\n")]
    prose = [text for text in paragraphs if text and not re.match(r"[\w.]+\(|\.\. ", text)]
    return _ROLE.sub("", " ".join(prose[:2]))


def _entries(see_also: str) -> list[str]:
    """Names stand at the start of a line, before any colon."""
    lines = [line for line in _ROLE.sub("", see_also).splitlines() if not line.startswith(" ")]
    return [name for line in lines for name in re.findall(r"[\w.]+", line.partition(":")[0])]


def _resolve(entry: str, origin: str, aliases: dict[str, str]) -> str | None:
    """Look the name up from the nearest namespace outwards."""
    parts = origin.split(".")
    names = (".".join([*parts[:depth], entry]) for depth in reversed(range(len(parts))))
    return next((aliases[name] for name in names if name in aliases), None)


def _write_table(path: Path, rows: Iterable[tuple[str, ...]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
