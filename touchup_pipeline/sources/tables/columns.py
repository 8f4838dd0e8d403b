"""Find a table's columns, by their usual names or by those that the settings give."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.command import offered_commands
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.inputs import listed
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.exports import EXPORT_FORMATS, ExportFormat
from touchup_pipeline.sources.tables.usual_names import (
    ID_SUFFIX,
    ITEM_TITLES,
    ORDER_NAME,
    PANDAS_INDEX,
    USUAL_ENDS,
    USUAL_NAMES,
    aliases,
    is_group_name,
    simplified,
)

Role = Literal["nodes", "edges", "interactions"]
Options = Mapping[str, Mapping[str, str]]
"""The fixes that an error offers. Each maps a condition to the `source` settings to use."""


@dataclass(frozen=True)
class Columns:
    file: InputFile
    header: Sequence[str]
    settings: SourceSettings
    note: str = ""
    """Why the header may not be one, for a message about a missing column."""

    def present(self, setting: str) -> list[str]:
        """The columns that fit a setting, in the order of its names."""
        return [column for name in self._names(setting) for column in self.named(name)]

    def named(self, name: str) -> list[str]:
        alike = self._by_simplified_name.get(simplified(name), [])
        return [column for column in alike if column == name] or alike

    def role(self) -> Role | None:
        """What the table holds, going by its column names alone."""
        if self.present("src_column") and self.present("dst_column"):
            return "edges"
        if self.present("user_column") and self.present("item_column"):
            return "interactions"
        return "nodes" if self.content() and self.present("id_column") else None

    def content(self) -> list[str]:
        return self.present("text_columns") + self.present("image_column")

    def possible_ids(self) -> list[str]:
        """The columns that could hold the nodes' ids, the likeliest first."""
        usual = self.all("id_column")
        if self.settings.id_column is not None:
            return usual
        index = [column for column in PANDAS_INDEX if column in self.header]
        suffixed = [column for column in self.header if ID_SUFFIX.search(column)]
        others = [*self.named("name"), *self.named("handle")]
        return list(dict.fromkeys([*usual, *suffixed, *index, *others]))

    def id_candidates(self) -> list[str]:
        """Like `possible_ids`, but a missing `source.id_column` is not an error."""
        return self.present("id_column") if self.settings.id_column else self.possible_ids()

    def ends(self) -> dict[str, str]:
        """The columns `src` and `dst` of an edge table, or nothing."""
        if self.settings.src_column is None and self.settings.dst_column is None:
            for src, dst in USUAL_ENDS:
                if self.named(src) and self.named(dst):
                    return {"src": self._only(src), "dst": self._only(dst)}
        src_column, dst_column = self.optional("src_column"), self.optional("dst_column")
        if src_column and src_column == dst_column:
            raise self.refusal(f"both ends of an edge would come from column {src_column!r}.")
        return {"src": src_column, "dst": dst_column} if src_column and dst_column else {}

    def familiar(self) -> set[str]:
        """The columns with a known name. A row with more of them is more likely the header."""
        return {column for setting in USUAL_NAMES for column in self.present(setting)}

    def all(self, setting: str) -> list[str]:
        """Like `present`, but a column that the settings name must be there, and only once."""
        for name in self._names(setting):
            if not self.named(name) and getattr(self.settings, setting) is not None:
                near = difflib.get_close_matches(name, self.header, n=1)
                mended = [near[0] if n == name else n for n in self._names(setting) if near]
                raise self.refusal(
                    f"no column {name!r}, which source.{setting} names.",
                    {f"If {near[0]!r} is meant": {setting: ",".join(mended)}} if near else {},
                )
        return list(dict.fromkeys(map(self._only, filter(self.named, self._names(setting)))))

    def optional(self, setting: str) -> str | None:
        return next(iter(self.all(setting)), None)

    def required(self, setting: str) -> str:
        if column := self.optional(setting):
            return column
        raise self.missing(f"{setting.removesuffix('_column')} column")

    def missing(self, what: str) -> SourceError:
        return self.refusal(f"no {what}.")

    def refusal(self, cause: str, options: Options | None = None) -> SourceError:
        return self.file.error(f"{cause} {self.advice(options or {})}")

    def advice(self, options: Options) -> str:
        """List the columns, and offer a complete command for each option."""
        columns = f"The columns are {listed(self.header) or 'absent'}."
        return " ".join(
            filter(None, [columns, self.note, offered_commands(self.settings, options)])
        )

    @cached_property
    def export_format(self) -> ExportFormat:
        matching = (f for f in EXPORT_FORMATS if all(map(self.named, f.signature)))
        return next(matching, ExportFormat())

    @cached_property
    def _by_simplified_name(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column in self.header:
            columns.setdefault(simplified(column), []).append(column)
        plain = set(columns)  # `body` is meant before `body_html`
        for column in self.header:
            for alias in set(aliases(column)) - plain:
                columns.setdefault(alias, []).append(column)
        return columns

    def _only(self, name: str) -> str:
        first, *others = self.named(name)
        if others:
            raise self.file.error(f"{len(others) + 1} columns are named {first!r}. Rename one.")
        return first

    def _names(self, setting: str) -> Sequence[str]:
        chosen: str | tuple[str, ...] | None = getattr(self.settings, setting)
        if chosen is not None:
            return [name for name in ((chosen,) if isinstance(chosen, str) else chosen) if name]
        names = self.export_format.column_names.get(setting, USUAL_NAMES[setting]).split()
        # A log's items often go under the same name as the nodes' ids.
        id_column = self.settings.id_column
        if setting == "item_column" and id_column and simplified(id_column) != "id":
            names.insert(0, id_column)
        if any(map(self.named, names)):
            return names
        if setting == "user_column":
            groups = filter(is_group_name, self.header)
            return sorted(groups, key=lambda column: not is_group_name(column, [ORDER_NAME]))
        return ITEM_TITLES if setting == "item_column" and not self.present("id_column") else names
