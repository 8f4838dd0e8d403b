"""Dataset files and stage outputs, under the touchup home."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import dagster as dg
from pydantic import PrivateAttr

from touchup_pipeline.config import (
    Dataset,
    Sections,
    anchored,
    read_anchored,
    save_dataset,
    validate,
    with_settings,
)
from touchup_pipeline.errors import require
from touchup_pipeline.resources.base import HomeResource
from touchup_pipeline.storage.outputs import Outputs, StageOutput

HOW_TO_ADD = "Launch the job add_dataset in Dagster, or run `touchup run SOURCE`."


class StorageResource(HomeResource):
    pointers: str | None = None
    """Where an experiment notes its latest outputs, which leaves the dataset's own as they are."""
    _datasets: dict[str, Dataset] = PrivateAttr(default_factory=dict)
    _unsaved: dict[str, Mapping[str, Any]] = PrivateAttr(default_factory=dict)
    _save_callbacks: list[Callable[[], None]] = PrivateAttr(default_factory=list)

    def outputs(self, name: str) -> Outputs:
        return Outputs(self.home.outputs(name).root, Path(self.pointers) if self.pointers else None)

    def dataset(self, name: str, changes: Mapping[str, Any]) -> Dataset:
        """The file is read once, so that an edit of the file does not reach a run midway."""
        if name not in self._datasets:
            file = self.home.dataset_file(name)
            require(
                file.exists() or any(key.startswith("source.") for key in changes),
                f"The dataset {name} has no source, as there is no {file}. {HOW_TO_ADD} "
                "To drop the partition, launch remove_dataset.",
            )
            sections = self._changed(name, changes)
            self._datasets[name] = validate(sections, "The run's config" if changes else str(file))
            if not file.exists():
                save_dataset(file, sections)
            elif changes:
                self._unsaved[name] = changes
        return self._datasets[name]

    def has_unsaved_config(self, name: str) -> bool:
        return name in self._unsaved

    def call_after_save(self, callback: Callable[[], None]) -> None:
        """Call `callback` when the run's config has been saved in the dataset file."""
        self._save_callbacks.append(callback)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        """As with `--set`, a run's config is saved unless the run fails or is canceled."""
        yield self
        if self._unsaved and not self.has_failed(context):
            for name, changes in self._unsaved.items():
                save_dataset(self.home.dataset_file(name), self._changed(name, changes))
            for callback in self._save_callbacks:
                callback()

    def _changed(self, name: str, changes: Mapping[str, Any]) -> Sections:
        file = self.home.dataset_file(name)
        stored = read_anchored(file) if file.exists() else {}
        return anchored(with_settings(stored, changes, "The run's config"), file.parent)


class PointerIOManager(dg.ConfigurableIOManager):
    """Assets hand one another folders, so this keeps only a pointer to each: no pickle."""

    storage: StorageResource

    def handle_output(self, context: dg.OutputContext, obj: StageOutput) -> None:
        self.storage.outputs(self._dataset(context)).set_latest(obj)

    def load_input(self, context: dg.InputContext) -> StageOutput:
        name, stage = self._dataset(context), context.asset_key.path[-1]
        if output := self.storage.outputs(name).latest(stage):
            return output
        raise dg.Failure(f"{name} has no {stage} yet. Materialize that asset too.")

    def _dataset(self, context: dg.InputContext | dg.OutputContext) -> str:
        return self.storage.dataset_name or context.asset_partition_key
