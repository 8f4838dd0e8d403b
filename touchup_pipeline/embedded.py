"""The assets of one dataset, for another Dagster project to merge."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from touchup_pipeline.assets.pipeline import ASSETS, pipeline_jobs, pipeline_resources
from touchup_pipeline.assets.scope import Scope
from touchup_pipeline.config import anchored, parse_sections, validate, with_settings
from touchup_pipeline.errors import require
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.names import check_name

Upstream = str | Sequence[str] | dg.AssetKey | dg.AssetsDefinition


def dataset_definitions(
    name: str, nodes: Upstream, edges: Upstream, settings: Mapping[str, Any] | None = None
) -> dg.Definitions:
    """Define touchup's assets downstream of two assets of your own.

    The assets' keys start with `touchup/NAME`, and the names of the jobs and resources with
    `touchup__NAME__`. Outputs are stored in `TOUCHUP_HOME`, and models in the MLflow registry.

    Args:
        name: The name of the dataset and of its registered model.
        nodes: The asset that gives the items, as a polars, pandas or Arrow table.
        edges: The asset that gives the edges or an order log. It may be the same asset.
        settings: The sections of a dataset file, such as `{"finetune": {"epochs": 5}}`.

    Returns:
        Definitions to pass to `Definitions.merge`, together with your own.

    Example:
        >>> shop = dataset_definitions("shop", nodes="products", edges="orders")
        >>> shop.assets[-1].key.to_user_string()
        'touchup/shop/report'
    """
    home, origin = Home.from_environment(), "settings"
    sections = anchored(parse_sections(settings or {}, origin), Path.cwd())
    require(
        not sections.get("source", {}).keys() & {"path", "preset", "nodes", "edges"},
        "settings: the two assets are the source, so leave out its path, preset, nodes and edges.",
    )
    tables = {"nodes": _key(nodes), "edges": _key(edges)}
    if tables["nodes"] == tables["edges"]:
        del tables["nodes"]
    places = {
        "source.path": str(home.outputs(check_name(name)).source_folder),
        "source.nodes": f"{next(iter(tables))}.parquet",
        "source.edges": "edges.parquet",
    }
    sections = with_settings(sections, places, origin)
    validate(sections, origin)
    scope = Scope(("touchup", re.sub(r"\W", "_", name)), name, sections, tables)
    return dg.Definitions(
        assets=[asset.define(scope) for asset in ASSETS],
        jobs=pipeline_jobs(scope),
        resources=pipeline_resources(home, scope),
    )


def _key(asset: Upstream) -> dg.AssetKey:
    if isinstance(asset, str):
        return dg.AssetKey.from_user_string(asset)
    return dg.AssetKey.from_coercible_or_definition(asset)
