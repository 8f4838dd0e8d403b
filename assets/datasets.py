"""Jobs that add a dataset and remove one, for those who work in Dagster's UI."""

import shutil
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from touchup_pipeline.assets.failures import with_plain_failures
from touchup_pipeline.assets.run_config import section_schema
from touchup_pipeline.assets.scope import DATASETS
from touchup_pipeline.config import Dataset, anchored, parse_sections, save_dataset, validate
from touchup_pipeline.errors import TouchupError, require
from touchup_pipeline.resources.storage import StorageResource
from touchup_pipeline.sources.listing import list_files
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.names import check_name, is_name

_NAME = dg.Field(str, description="The name of the dataset, its partition and its model.")
_SECTIONS = {
    section: dg.Field(section_schema(section), is_required=False)
    for section in Dataset.__annotations__
}
_EXAMPLE = {"name": "shop", "source": {"path": "/path/to/shop"}}


@dg.op(config_schema={"name": _NAME, **_SECTIONS})
@with_plain_failures
def add(context: dg.OpExecutionContext, storage: StorageResource) -> None:
    settings = dict(context.op_config)
    name = check_name(settings.pop("name"))
    file = storage.home.dataset_file(name)
    require(not file.exists(), f"{file} exists. Edit it, or change it with a run's config.")
    sections = anchored(parse_sections(settings, "The config"), Path.cwd())
    if (source := validate(sections, "The config").source).path and not source.urls:
        list_files(source.path)  # refuses a path that does not exist
    save_dataset(file, sections)
    context.instance.add_dynamic_partitions(str(DATASETS.name), [name])
    context.log.info(f"Wrote {file}. The sensor will soon run the pipeline on it.")


@dg.op(config_schema={"name": _NAME})
@with_plain_failures
def remove(context: dg.OpExecutionContext, storage: StorageResource) -> None:
    context.log.info(forget_dataset(storage.home, context.instance, context.op_config["name"]))


@dg.job(config={"ops": {"add": {"config": _EXAMPLE}}})
def add_dataset() -> None:
    """Start here: add a dataset by its source and settings. The sensor then runs it."""
    add()


@dg.job
def remove_dataset() -> None:
    """Delete a dataset's settings, outputs and partition. Its registered models stay."""
    remove()


def forget_dataset(home: Home, instance: dg.DagsterInstance, name: str) -> str:
    """Return a sentence on what was done."""
    file, outputs, partitions = home.dataset_file(name), home.outputs(name), str(DATASETS.name)
    has_partition = instance.has_dynamic_partition(partitions, name)
    if has_partition and not is_name(name):
        instance.delete_dynamic_partition(partitions, name)
        return f"Removed the partition {name}."
    check_name(name)
    require(file.exists() or outputs.root.exists() or has_partition, f"There is no dataset {name}.")
    try:
        with FileLock(home.dataset_lock(name), blocking=False):
            file.unlink(missing_ok=True)
            shutil.rmtree(outputs.root, ignore_errors=True)
    except Timeout:
        raise TouchupError(f"{name} is running. Stop its run first.") from None
    if has_partition:
        instance.delete_dynamic_partition(partitions, name)
    return f"Removed {name}. Its source, and its runs and models in MLflow, are left as they are."
