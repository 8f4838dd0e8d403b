"""Nodes and pairs drawn at random, to show what the metrics mean."""

import textwrap
from dataclasses import dataclass

import numpy as np

from touchup_pipeline.encoders.decoding import thumbnail
from touchup_pipeline.graph.indexing import Edges, Vectors
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.recommender.nearest import unit_length
from touchup_pipeline.report.inline import data_uri

SAMPLES = 5
RECOMMENDATIONS = 5
MAX_PAIRS = 5_000
THUMBNAIL = 128


@dataclass(frozen=True)
class Shown:
    id: str
    text: str
    picture: str | None
    is_link: bool
    reason: str


@dataclass(frozen=True)
class Sample:
    node: Shown
    recommendations: dict[str, list[Shown]]


def pair_cosines(graph: StoredGraph, links: Edges, vectors: Vectors) -> tuple[Vectors, Vectors]:
    """Of the links, and of as many random pairs."""
    rng = np.random.default_rng(0)
    links = links[:, rng.permutation(links.shape[1])[:MAX_PAIRS]]
    random = rng.choice(np.flatnonzero(graph.has_content), (2, MAX_PAIRS))
    linked, unlinked = (
        (unit_length(vectors[pairs[0]]) * unit_length(vectors[pairs[1]])).sum(1)
        for pairs in (links, random[:, random[0] != random[1]])
    )
    return linked, unlinked


def draw_samples(index: Index) -> list[Sample]:
    """What the champion serves for some random nodes: all of its list, and its unlinked part."""
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(index.graph.has_content))[:SAMPLES]

    def show(node: int, linked: bool = False, reason: str = "") -> Shown:
        (item,) = index.items.at([node])
        picture = index.shows_images and item["image"] and thumbnail(item["image"], THUMBNAIL)
        short = textwrap.shorten(item["text"][:400], 110, placeholder="…")
        text = short if short != "…" else item["text"][:60]
        return Shown(
            item["id"], text, data_uri(picture, "jpeg") if picture else None, linked, reason
        )

    def served(node: int, linked: bool) -> list[Shown]:
        found = index.recommender.for_nodes(np.array([node]), Selection(RECOMMENDATIONS, linked))
        return [show(answer.node, answer.linked, answer.reason) for answer in found]

    return [
        Sample(show(node), {"Served": served(node, True), "Unlinked": served(node, False)})
        for node in sorted(nodes.tolist())
    ]
