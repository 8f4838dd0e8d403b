"""A dataset's settings as Dagster's typed, documented run config."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import dagster as dg
from pydantic import ConfigDict, TypeAdapter

from touchup_pipeline.assets.scope import Scope
from touchup_pipeline.config import Dataset

SECTIONS = {
    "raw_dump": "source",
    "graph": "split",
    "pretrained_embeddings": "encoder",
    "finetuned_encoder": "finetune",
    "gnn_benchmarks": "benchmark",
    "recommendations": "recommendations",
}
"""The section of the settings that each asset takes as its config."""

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}


def config_schema(stage: str) -> dict[str, dg.Field]:
    return section_schema(SECTIONS[stage]) if stage in SECTIONS else {}


@cache
def section_schema(section: str) -> dict[str, dg.Field]:
    """No field has a default, which would take the place of the dataset's own setting."""
    documented = ConfigDict(use_attribute_docstrings=True)
    # pydantic takes no config for a bare dataclass.
    settings: Any = Dataset.__annotations__[section] | None
    (schema,) = TypeAdapter(settings, config=documented).json_schema()["$defs"].values()
    return {
        name: dg.Field(
            dg.Noneable(_config_type(field, f"{section}_{name}")),
            is_required=False,
            description=field.get("description", "")
            + ("" if field.get("default") is None else f" The default is {field['default']}."),
        )
        for name, field in schema["properties"].items()
    }


def changes_in(run: dg.DagsterRun, scope: Scope) -> dict[str, Any]:
    """The settings that a run's config gives, under keys such as `finetune.epochs`."""
    ops: Mapping[str, Any] = run.run_config.get("ops") or {}  # type: ignore[assignment]
    return {
        f"{section}.{name}": value
        for stage, section in SECTIONS.items()
        for name, value in ((ops.get(scope.identifier(stage)) or {}).get("config") or {}).items()
    }


def _config_type(field: Mapping[str, Any], name: str) -> Any:
    first, *others = (kind for kind in field.get("anyOf", [field]) if kind["type"] != "null")
    if others:  # Dagster has no union of scalars, so the value is checked when the run starts
        return dg.Any
    if "enum" in first:
        return dg.Enum(name, [dg.EnumValue(value) for value in first["enum"]])
    if first["type"] == "array":
        return dg.Array(_config_type(first["items"], name))
    return _SCALARS[first["type"]]
