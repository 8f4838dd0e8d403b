"""Embed every node, but no content twice: not within the graph, nor after an interruption."""

from itertools import chain
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from touchup_pipeline.encoders.base import Encoder, Rows
from touchup_pipeline.graph.indexing import Vectors, distinct
from touchup_pipeline.graph.stored import StoredGraph, write_vectors
from touchup_pipeline.runtime.distributed.ranks import SINGLE_PROCESS, Ranks
from touchup_pipeline.storage.artifacts import EMBEDDINGS_FILE, KEYS_FILE, read_vectors
from touchup_pipeline.storage.outputs import RESUME, Record

ROWS_PER_BLOCK = 16_384
MAX_NODES_SAMPLED = 2_000


def require_readable(graph: StoredGraph, encoder: Encoder) -> None:
    """Stop where the model's vocabulary misses much of the graph's text."""
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(graph.filled("text")))
    encoder.require_readable(graph.items(np.sort(nodes[:MAX_NODES_SAMPLED])))


def embed_nodes(
    graph: StoredGraph,
    encoder: Encoder,
    folder: Path,
    earlier: Path | None = None,
    ranks: Ranks = SINGLE_PROCESS,
) -> Record:
    """`earlier` is a folder of this encoder's embeddings of another graph."""
    keys = graph.content_keys
    old_keys = np.load(earlier / KEYS_FILE) if earlier else keys[:0]
    old = read_vectors(earlier / EMBEDDINGS_FILE) if earlier else _no_vectors(encoder)
    # Where each node's content first comes, counting through the old rows and then these.
    _, firsts, inverse = np.unique(np.concatenate([old_keys, keys]), True, True)
    origins = firsts[inverse[len(old_keys) :]] - len(old_keys)
    waiting = distinct(origins[origins >= 0])
    shards = folder / RESUME / xxh3_64_hexdigest(keys[waiting].tobytes())
    _encode_into(shards, encoder, graph, waiting, ranks)
    if not ranks.is_rank_zero:
        return Record()
    new = _no_vectors(encoder)
    if waiting.size:
        new = np.memmap(shards, np.float32, "r", shape=(len(waiting), encoder.dimension))

    def gather(rows: Rows) -> Vectors:
        block = np.empty((len(rows), encoder.dimension), np.float32)
        block[rows < 0] = old[rows[rows < 0]]
        block[rows >= 0] = new[np.searchsorted(waiting, rows[rows >= 0])]
        return block

    shape = (len(keys), encoder.dimension)
    blocks = (
        gather(origins[at : at + ROWS_PER_BLOCK]) for at in range(0, len(keys), ROWS_PER_BLOCK)
    )
    write_vectors(blocks, len(keys), folder / EMBEDDINGS_FILE)
    np.save(folder / KEYS_FILE, keys)
    reused, device = int((origins < 0).sum()), ranks.describe(encoder.device)
    metrics: dict[str, float] = {"rows": shape[0], "dimension": shape[1], "embedded": len(waiting)}
    notes = [f"{shape[0]:,} × {shape[1]} on {device}"]
    if reused:
        notes.append(f"{reused:,} rows reused")
    has_vector = read_vectors(folder / EMBEDDINGS_FILE).any(axis=1)
    if unreadable := int((graph.has_content & ~has_vector).sum()):
        metrics["unreadable"] = unreadable
        notes.append(f"{unreadable:,} with text that the model cannot read are left as zeros")
    return Record(
        metrics=metrics,
        tags={"node_content": graph.content_fingerprint},
        summary="; ".join(notes),
        device=device,
    )


def _encode_into(
    shards: Path, encoder: Encoder, graph: StoredGraph, nodes: Rows, ranks: Ranks
) -> None:
    """The file's length tells how many whole shards an earlier attempt left."""
    row_bytes = 4 * encoder.dimension
    done = shards.stat().st_size // row_bytes if shards.exists() else 0
    done -= done % encoder.items_per_shard if done < len(nodes) else 0
    done = ranks.broadcast(done, encoder.device)
    items = [encoder.checked(item) for item in graph.items(nodes[done:][ranks.local_rows])]
    # The last round may hold nothing for this rank.
    own = chain(encoder.encode_shards(items), [_no_vectors(encoder)])
    size = encoder.items_per_shard * ranks.world_size
    for vectors, start in zip(own, range(done, len(nodes), size), strict=False):
        joined = ranks.all_gather_numpy(vectors, min(size, len(nodes) - start), encoder.device)
        if ranks.is_rank_zero:
            with shards.open("ab") as file:
                file.truncate(start * row_bytes)
                file.write(joined.data)


def _no_vectors(encoder: Encoder) -> Vectors:
    return np.empty((0, encoder.dimension), np.float32)
