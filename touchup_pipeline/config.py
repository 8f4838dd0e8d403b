"""A dataset's settings, and the YAML file that holds them."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.errors import SettingsError, refuse_unknown, require
from touchup_pipeline.evaluation.settings import BenchmarkSettings
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.recommender.settings import TableSettings
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.urls import is_url
from touchup_pipeline.storage.atomic import write_whole

FORMAT_VERSION = 1

Sections = dict[str, dict[str, Any]]
"""A dataset file's content: only what the user set."""


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Dataset:
    source: SourceSettings
    split: SplitSettings = SplitSettings()
    encoder: EncoderSettings = EncoderSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    benchmark: BenchmarkSettings = BenchmarkSettings()
    recommendations: TableSettings = TableSettings()
    compute: ComputeSettings = ComputeSettings()

    def as_sections(self) -> Sections:
        sections: Sections = _adapter().dump_python(self, mode="json")
        return sections


@cache
def _adapter() -> TypeAdapter[Dataset]:
    return TypeAdapter(Dataset)


KEYS: dict[str, Any] = {
    f"{section.name}.{setting.name}": setting.type
    for section in fields(Dataset)
    if is_dataclass(section.type)
    for setting in fields(section.type)
}


def load_dataset(file: Path) -> Dataset:
    return validate(read_anchored(file), origin=str(file))


def read_anchored(file: Path) -> Sections:
    return anchored(_read_sections(file), file.parent)


def _read_sections(file: Path) -> Sections:
    try:
        # Values stay text until their setting types them: `no` or `007` may name a column.
        content = YAML(typ="base").load(file)
    except (OSError, YAMLError) as error:
        raise SettingsError(f"{file}: {' '.join(str(error).split())}") from error
    require(isinstance(content, dict), f"{file}: expected sections, such as `source: PATH`.")
    require(
        content.pop("format", "1") == str(FORMAT_VERSION),
        f"{file} has a format that this release of touchup does not read. Upgrade to read it.",
    )
    return parse_sections(content, str(file))


def parse_sections(content: Mapping[str, Any], origin: str) -> Sections:
    """Check the keys of a dataset file's content, and expand its short forms."""
    if isinstance(content.get("source"), str):
        content = {**content, "source": {"path": content["source"]}}
    sections: Sections = {}
    for section, settings in content.items():
        if not isinstance(settings or {}, dict) or section not in Dataset.__annotations__:
            refuse_unknown(section, list(Dataset.__annotations__), origin)
            raise SettingsError(f"{origin}: {section} must hold `key: value` lines.")
        for key, value in (settings or {}).items():
            sections = with_setting(sections, f"{section}.{key}", value, origin)
    return sections


def save_dataset(file: Path, sections: Sections) -> None:
    write_whole(file, dataset_text(file, sections))


def dataset_text(file: Path, sections: Sections) -> bytes:
    """Return the file's text with these settings applied, keeping its comments and order."""
    typed = validate(sections, str(file)).as_sections()
    stored = read_anchored(file) if file.exists() else {}
    editor = YAML()
    editor.preserve_quotes, editor.width = True, 4096
    document = editor.load(file) if file.exists() else CommentedMap(format=FORMAT_VERSION)
    for section, _, name in (key.partition(".") for key in KEYS):
        value = sections.get(section, {}).get(name)
        if value == stored.get(section, {}).get(name):
            continue
        if not isinstance(short := document.get(section), dict):
            document[section] = {"path": short} if short else {}
        if value is None:
            del document[section][name]
        else:
            document[section][name] = typed[section][name]
    editor.dump(document, text := io.StringIO())
    return text.getvalue().encode()


def with_setting(sections: Sections, key: str, value: Any, origin: str) -> Sections:
    """`null` puts a setting back to its default; `a,b` is a list for a list setting."""
    refuse_unknown(key, list(KEYS), origin)
    section, _, name = key.partition(".")
    settings = {other: kept for other, kept in sections.get(section, {}).items() if other != name}
    if value not in (None, "null", "~") and (value != "" or name.endswith("_column")):
        takes_list = "tuple[" in str(KEYS[key])
        if takes_list and isinstance(value, str):
            value = [item.strip(" '\"") for item in value.strip("[]").split(",") if item.strip()]
        settings[name] = value
    return sections | {section: settings}


def with_settings(sections: Sections, changes: Mapping[str, Any], origin: str) -> Sections:
    for key, value in changes.items():
        sections = with_setting(sections, key, value, origin)
    return sections


def anchored(sections: Sections, folder: Path) -> Sections:
    """Make the source's path and any model folders absolute, relative to `folder`."""
    for key in ("source.path", "encoder.model", "encoder.image_model", "finetune.teacher"):
        section, name = key.split(".")
        value = sections.get(section, {}).get(name)
        if isinstance(value, str) and not is_url(value):
            value = _absolute(value, folder, always=section == "source")
            sections = sections | {section: sections[section] | {name: value}}
    if isinstance(models := sections.get("benchmark", {}).get("encoders"), list):
        models = [_absolute(str(model), folder, always=False) for model in models]
        sections = sections | {"benchmark": sections["benchmark"] | {"encoders": models}}
    return sections


def _absolute(name: str, folder: Path, always: bool) -> str:
    path = (folder / os.path.expanduser(name)).resolve()  # noqa: PTH111  Path raises on ~nobody
    return str(path) if always or path.is_dir() else name


def validate(sections: Sections, origin: str) -> Dataset:
    try:
        return _adapter().validate_python(sections)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key = ".".join(map(str, error["loc"][:2]))
        if error["type"] == "value_error":
            cause = f"{key}: {error['ctx']['error']}"
        elif error["type"] == "missing":
            cause = f"{key} is missing"
        else:
            cause = f"{key} is {error['input']!r}: {error['msg'].replace('Input', 'it')}"
        raise SettingsError(f"{origin}: {cause.rstrip('.')}.") from invalid
