"""Write small sources, and read back the graph that they make."""

import gzip
import json
import re
import shlex
import tempfile
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings

from touchup_pipeline.config import validate, with_setting
from touchup_pipeline.errors import SourceError
from touchup_pipeline.graph.build import write_graph
from touchup_pipeline.graph.log import Log
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.readers import read_source
from touchup_pipeline.sources.settings import SourceSettings


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


@dataclass
class Graph:
    kind: str
    counts: dict
    nodes: pl.DataFrame
    edges: pl.DataFrame
    features: np.ndarray | None
    files: dict

    def of(self, column):
        return dict(self.nodes.select("id", value=column).iter_rows())

    @property
    def splits(self):
        """Each edge's split, by its two ids in alphabetical order."""
        ids = self.nodes["id"].to_list()
        edges = self.edges.select("src", "dst", "split").iter_rows()
        return {tuple(sorted((ids[a], ids[b]))): split for a, b, split in edges}

    @property
    def weights(self):
        return dict(zip(self.splits, self.edges["weight"], strict=True))

    @property
    def pairs(self):
        return set(self.splits)


def ingest(path, split=None, downloads=None, **source):
    """Of a log nothing is held out unless `split` is given, so that all its pairs show."""
    source = SourceSettings(path=path and str(path), **source)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        dump = locate_dump(source, downloads)
        graph = read_source(dump, source)[0]
        default = SplitSettings(0, 0, 0) if isinstance(graph.edges, Log) else SplitSettings()
        counts = write_graph(graph, split or default, folder)
        features = folder / "features.npy"
        return Graph(
            dump.kind,
            counts,
            pl.read_parquet(folder / "nodes.parquet"),
            pl.read_parquet(folder / "edges.parquet"),
            np.load(features) if features.exists() else None,
            {file.name: file.read_bytes() for file in folder.iterdir()},
        )


def refusal(path, **source):
    with pytest.raises(SourceError) as caught:
        ingest(path, **source)
    return str(caught.value)


def followed(message):
    """The graph of each command in a message, with its settings read as `--set` reads them."""
    graphs = []
    for command in re.findall("`touchup run (.*?)`", message):
        path, *words = shlex.split(command)
        assert set(words[::2]) == {"--set"}
        sections = {"source": {"path": path}}
        for key, _, value in (word.partition("=") for word in words[1::2]):
            sections = with_setting(sections, key, value, "--set")
        graphs.append(ingest(**asdict(validate(sections, "--set").source)))
    return graphs


def as_bytes(content):
    """Text, bytes, or records as JSON lines."""
    if isinstance(content, list):
        content = "".join(json.dumps(record) + "\n" for record in content)
    return content.encode() if isinstance(content, str) else content


def packed(name, content):
    return gzip.compress(as_bytes(content)) if name.endswith(".gz") else as_bytes(content)


def write(folder, files):
    """Names that end in .gz are compressed, and frames become parquet."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pl.DataFrame):
            content.write_parquet(path)
        else:
            path.write_bytes(packed(name, content))
    return folder


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, packed(name, content))
    return path
