"""Reproduce the tables of docs/quality.md. Several processes may share one output folder."""

import argparse
from pathlib import Path

from benchmarks.quality.tables import TABLES

GRAPHS = ("amazon2018_magazines", "citeseer", "wikispeedia", "arxiv_2023")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a folder for each graph")
    parser.add_argument("--out", type=Path, default=Path("build/quality"))
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    options = parser.parse_args()
    for table in options.tables:
        print(
            TABLES[table]([options.data / graph for graph in options.graphs], options.out),
            end="\n\n",
        )


if __name__ == "__main__":
    main()
