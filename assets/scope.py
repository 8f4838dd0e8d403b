"""Which datasets a copy of the assets builds, and the names that keep it apart from others."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import dagster as dg

from touchup_pipeline.config import Sections

DATASETS = dg.DynamicPartitionsDefinition(name="dataset")


@dataclass(frozen=True)
class Scope:
    """By default, the assets have a partition for each dataset file in the home folder."""

    prefix: tuple[str, ...] = ()
    name: str | None = None
    settings: Sections = field(default_factory=dict)
    """Those of the one dataset that has a `name`."""
    tables: Mapping[str, dg.AssetKey] = field(default_factory=dict)
    """In another project, the assets that give the `nodes` and the `edges`."""

    @property
    def is_experiment(self) -> bool:
        return self.name is not None and not self.tables

    @property
    def partitions(self) -> dg.DynamicPartitionsDefinition | None:
        return None if self.name else DATASETS

    def key(self, stage: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, stage])

    def identifier(self, name: str) -> str:
        """For an op, a job or a resource."""
        return "__".join([*self.prefix, name])
