"""Read a stored graph as arrays, with numpy and pyarrow alone."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from touchup_pipeline.encoders.settings import Modality
from touchup_pipeline.graph.format import readable
from touchup_pipeline.graph.indexing import both_directions
from touchup_pipeline.graph.interactions import LOG_KEY, Interactions, LogInfo

NODES_FILE = "nodes.parquet"
EDGES_FILE = "edges.parquet"
INTERACTIONS_FILE = "interactions.parquet"
ATTRIBUTES_FILE = "attributes.parquet"
FEATURES_FILE = "features.npy"
MISSING_IMAGES_FILE = "missing_images.parquet"
PLACEHOLDER = "placeholder"

EdgeSplit = Literal["train", "valid", "test", "cold"]
NodeSplit = Literal["train", "valid", "test"]
EDGE_SPLITS: tuple[EdgeSplit, ...] = get_args(EdgeSplit)
NODE_SPLITS: tuple[NodeSplit, ...] = get_args(NodeSplit)

_CONTENT = {"text": ["text"], "image": ["image"], "both": ["text", "image"]}
CONTENT_IDENTITY = {"text": ["text"], "image": ["image_digest"], "both": ["text", "image_digest"]}


@dataclass(frozen=True)
class StoredGraph:
    folder: Path
    modality: Modality = "text"
    """What counts as a node's content."""

    @property
    def nodes_path(self) -> Path:
        return self.folder / NODES_FILE

    @property
    def edges_path(self) -> Path:
        return self.folder / EDGES_FILE

    @cached_property
    def num_nodes(self) -> int:
        return int(pq.read_metadata(readable(self.nodes_path)).num_rows)

    @cached_property
    def has_content(self) -> NDArray[np.bool_]:
        """The others all share one vector, so links that touch them are never scored."""
        return np.asarray(np.any([self.filled(name) for name in _CONTENT[self.modality]], axis=0))

    @cached_property
    def content_keys(self) -> NDArray[np.uint64]:
        """Equal for nodes with equal content, wherever their image files lie."""
        names = CONTENT_IDENTITY[self.modality]
        columns = (chain.from_iterable(map(pa.Array.to_pylist, self.batches(n))) for n in names)
        contents = map("\0".join, zip(*columns, strict=True))
        return np.fromiter((xxh3_64_intdigest(content.encode()) for content in contents), np.uint64)

    @property
    def content_fingerprint(self) -> str:
        return xxh3_64_hexdigest(self.content_keys.tobytes())

    def items(self, nodes: NDArray[np.int64] | None = None) -> list[Any]:
        """What the encoder takes for each node, or for these sorted ones."""
        columns = [self.column(name, nodes) for name in _CONTENT[self.modality]]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def classes(self) -> NDArray[np.int64]:
        """Each node's label as a number from 0, or -1."""
        _, numbers = np.unique(np.array(["", *self.column("label")], object), False, True)
        return np.asarray(numbers[1:] - 1)

    def cold_links(self, half: Literal["valid", "test"]) -> NDArray[np.int64]:
        """Edges from that half's cold nodes. Validation sees none that touch the test half."""
        edges = self.edges("cold", self.has_content)
        if half == "valid":
            edges = edges[:, ~self.equals("cold", "test")[edges].any(axis=0)]
        directed = both_directions(edges)
        return directed[:, self.equals("cold", half)[directed[0]]]

    def equals(self, name: str, value: str) -> NDArray[np.bool_]:
        """Which nodes have this value in a column of the node table."""
        return np.concatenate([pc.equal(batch, value) for batch in self.batches(name)])

    def labeled_nodes(self, split: NodeSplit) -> NDArray[np.int64]:
        return np.flatnonzero(self.equals("split", split) & self.filled("label"))

    def column(self, name: str, nodes: NDArray[np.int64] | None = None) -> list[str]:
        """A column of the node table, with "" where a node has no value. `nodes` are sorted."""
        values: list[str] = []
        start = 0
        for batch in self.batches(name):
            end = start + len(batch)
            if nodes is not None:
                batch = batch.take(nodes[slice(*np.searchsorted(nodes, [start, end]))] - start)
            values += batch.to_pylist()
            start = end
        return values

    def filled(self, name: str) -> NDArray[np.bool_]:
        """Which nodes have a value in a column of the node table."""
        return ~self.equals(name, "")

    def edges(self, split: EdgeSplit, among: NDArray[np.bool_] | None = None) -> NDArray[np.int64]:
        """A split's edges as [2, E], each once; with `among`, only those between such nodes."""
        table = pq.read_table(
            readable(self.edges_path), columns=["src", "dst"], filters=pc.field("split") == split
        )
        edges = np.stack([table["src"].to_numpy(), table["dst"].to_numpy()], dtype=np.int64)
        return edges if among is None else edges[:, among[edges].all(axis=0)]

    def joined_edges(self, *splits: EdgeSplit) -> NDArray[np.int64]:
        return np.concatenate([self.edges(split) for split in splits], axis=1)

    def edge_weights(
        self, split: EdgeSplit, among: NDArray[np.bool_] | None = None
    ) -> NDArray[np.float32] | None:
        """The weights of what `edges` returns, or None if the graph has none."""
        if "weight" not in pq.read_schema(readable(self.edges_path)).names:
            return None
        table = pq.read_table(
            self.edges_path, columns=["weight"], filters=pc.field("split") == split
        )
        weights: NDArray[np.float32] = table["weight"].to_numpy()
        return weights if among is None else weights[among[self.edges(split)].all(axis=0)]

    @cached_property
    def log_info(self) -> LogInfo | None:
        """None for a graph that was not derived from interactions."""
        if not (self.folder / INTERACTIONS_FILE).exists():
            return None
        metadata = pq.read_metadata(readable(self.folder / INTERACTIONS_FILE)).metadata
        return LogInfo(**json.loads(metadata[LOG_KEY.encode()]))

    @cached_property
    def interactions(self) -> Interactions:
        table = pq.read_table(readable(self.folder / INTERACTIONS_FILE), read_dictionary=["split"])
        splits = pc.index_in(table["split"], pa.array(EDGE_SPLITS)).cast(pa.uint8())
        return Interactions(
            table["group"].to_numpy(),
            table["item"].to_numpy(),
            splits.to_numpy(),
            table["time"].cast(pa.int64()).to_numpy() if "time" in table.column_names else None,
            table["weight"].to_numpy() if "weight" in table.column_names else None,
        )

    def batches(self, name: str) -> Iterator[pa.Array]:
        for batch in pq.ParquetFile(readable(self.nodes_path)).iter_batches(columns=[name]):
            yield batch[name].cast("large_string").fill_null("")


def write_vectors(batches: Iterable[NDArray[np.float32]], rows: int, path: Path) -> None:
    """A float32 `.npy` file, a batch of rows at a time."""
    with path.open("wb") as file:
        for batch in batches:
            if not file.tell():
                header = {"descr": "<f4", "fortran_order": False, "shape": (rows, batch.shape[1])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(batch.astype("<f4", copy=False).tobytes())
