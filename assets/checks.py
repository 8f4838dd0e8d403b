"""Checks on the stored files. Each runs with its asset, and stops the later ones if it fails."""

from collections.abc import Callable
from dataclasses import asdict

import dagster as dg

from touchup_pipeline.assets.stage import ACCEPT_TAG, Stage
from touchup_pipeline.graph.checks import held_out_edges_in_training, rows_not_finite
from touchup_pipeline.storage.artifacts import read_embeddings, read_graph

Check = Callable[[Stage], dg.AssetCheckResult]


def no_held_out_edge_in_training(stage: Stage) -> dg.AssetCheckResult:
    """No training edge comes from held-out data, or touches a cold node or its content."""
    leaked = held_out_edges_in_training(read_graph(stage.built))
    return dg.AssetCheckResult(
        passed=leaked == 0,
        description=f"{leaked:,} training edges give away what is held out.",
        metadata={"leaked_edges": leaked},
    )


def keeps_what_is_served(stage: Stage) -> dg.AssetCheckResult:
    """The graph still has most of the items and edges that the champion serves."""
    from touchup_pipeline.registry.shrinkage import unaccepted_shrinkage

    graph, accept = stage.built, stage.context.run.tags.get(ACCEPT_TAG) == "true"
    lost = unaccepted_shrinkage(stage.log.versions, read_graph(graph), graph.version, accept)
    return dg.AssetCheckResult(
        passed=not lost.is_large,
        description=lost.refusal(stage.dataset_name) if lost.is_large else None,
        metadata=asdict(lost),
    )


def finite(stage: Stage) -> dg.AssetCheckResult:
    """No vector holds a NaN or an infinity."""
    rows = rows_not_finite(read_embeddings(stage.built.folder))
    return dg.AssetCheckResult(
        passed=rows == 0,
        description=f"{rows:,} vectors are not finite.",
        metadata={"rows_not_finite": rows},
    )


def rows_aligned_with_nodes(stage: Stage) -> dg.AssetCheckResult:
    """There is a row for each node, made from the nodes' content in the nodes' order."""
    graph, rows = read_graph(stage.inputs["graph"]), len(read_embeddings(stage.built.folder))
    same_content = stage.built.record.tags["node_content"] == graph.content_fingerprint
    return dg.AssetCheckResult(
        passed=rows == graph.num_nodes and same_content,
        description=f"There are {rows:,} vectors for {graph.num_nodes:,} nodes.",
        metadata={"rows": rows, "nodes": graph.num_nodes, "same_content": same_content},
    )
