"""A generated graph whose links and texts follow hidden topics."""

from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from touchup_pipeline.graph.indexing import Edges, distinct

NODES_PER_TOPIC = 100
CLASSES = 40
TOPIC_WORDS = 8
SHARE_ON_TOPIC = 0.3
SHARE_LINKED_WITHIN = 0.7


def made_up_words(count: int) -> list[str]:
    """Three letters each, so at most 17,576."""
    letters = np.array(list(ascii_lowercase))
    return list(map("".join, letters[np.stack(np.unravel_index(np.arange(count), [26] * 3), 1)]))


@dataclass(frozen=True)
class TopicGraph:
    nodes: int
    edges_per_node: int = 10

    @property
    def topics(self) -> np.ndarray:
        return np.arange(self.nodes) % max(1, self.nodes // NODES_PER_TOPIC)

    @property
    def labels(self) -> np.ndarray:
        return self.topics % CLASSES

    def edges(self) -> Edges:
        """Each edge appears once. Early nodes are far more popular than late ones."""
        rng, count, topics = np.random.default_rng(0), self.nodes * self.edges_per_node, self.topics
        sources = rng.integers(self.nodes, size=count)
        targets = (rng.random(count) ** 2 * self.nodes).astype(np.int64)
        within = rng.random(count) < SHARE_LINKED_WITHIN
        targets[within] += topics[sources[within]] - topics[targets[within]]
        kept = (sources != targets) & (targets < self.nodes)
        keys = np.minimum(sources, targets) * self.nodes + np.maximum(sources, targets)
        return np.stack(np.divmod(distinct(keys[kept]), self.nodes))

    def texts(self, words: list[str], mean_words: int) -> pa.Array:
        rng = np.random.default_rng(1)
        lengths = 2 + rng.gamma(2, mean_words / 2 - 1, self.nodes).astype(np.int64)
        topics = self.topics.repeat(lengths)
        owned = rng.integers(len(words), size=(topics.max() + 1, TOPIC_WORDS))
        picks = np.where(
            rng.random(len(topics)) < SHARE_ON_TOPIC,
            owned[topics, rng.integers(TOPIC_WORDS, size=len(topics))],
            rng.integers(len(words), size=len(topics)),
        )
        lists = pa.ListArray.from_arrays(
            np.append(0, lengths.cumsum()), pa.array(words).take(picks)
        )
        return pc.binary_join(lists, " ")

    def features(self, width: int) -> np.ndarray:
        """A weak sign of the topic and the class, in noise."""
        rng = np.random.default_rng(2)
        x = rng.standard_normal((self.nodes, width), np.float32)
        for groups, strength in ((self.topics, 0.25), (self.labels, 0.15)):
            x += strength * rng.standard_normal((groups.max() + 1, width), np.float32)[groups]
        return x

    def write_tables(self, folder: Path, words: list[str], mean_words: int) -> Path:
        folder.mkdir(parents=True)
        nodes = {"id": np.arange(self.nodes), "text": self.texts(words, mean_words)}
        pq.write_table(pa.table(nodes | {"label": self.labels}), folder / "nodes.parquet")
        sources, targets = self.edges()
        pq.write_table(pa.table({"src": sources, "dst": targets}), folder / "edges.parquet")
        return folder

    def write_stored(self, folder: Path, texts: pa.Array | None = None) -> Path:
        """As the `graph` stage would. Without `texts`, all nodes have the same one."""
        rng, (sources, targets) = np.random.default_rng(3), self.edges()
        splits = pa.array(["train", "valid", "test"])
        nodes = {
            "text": pa.repeat("x", self.nodes) if texts is None else texts,
            "label": self.labels,
            "split": splits.take(rng.choice(3, self.nodes, p=[0.6, 0.2, 0.2])),
            "cold": pa.nulls(self.nodes, pa.string()),
        }
        split = splits.take(rng.choice(3, len(sources), p=[0.8, 0.1, 0.1]))
        pq.write_table(pa.table(nodes), folder / "nodes.parquet")
        pq.write_table(
            pa.table({"src": sources, "dst": targets, "split": split}), folder / "edges.parquet"
        )
        return folder
