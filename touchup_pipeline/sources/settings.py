"""The `source` section of a dataset file."""

import re
from dataclasses import dataclass
from typing import Literal

from touchup_pipeline.errors import SettingsError, require
from touchup_pipeline.sources.conditions import parse_condition
from touchup_pipeline.sources.urls import is_url, refuse_secrets

Preset = Literal["ogbn-arxiv", "ogbn-products", "books", "amazon-cp"]
LinkKind = Literal[
    "also_buy", "also_bought", "also_view", "also_viewed", "bought_together", "buy_after_viewing"
]


@dataclass(frozen=True)
class SourceSettings:
    path: str | None = None
    """A dump, a folder of tables, a glob, or the URL of any of these or of a database."""
    preset: Preset | None = None
    """A published dump to download when there is no `path`."""
    category: str | None = None
    """The part of a preset to download: an Amazon 2018 category or a Goodreads genre."""
    nodes: str | None = None
    """The node tables, or an OGB set's text: a name or glob in `path`, a URL, or a query."""
    edges: str | None = None
    """The edge tables, or the log: a name or glob in `path`, a URL, or a query."""
    links: tuple[LinkKind, ...] = ("also_buy",)
    """Which of Amazon's lists become edges. The names of 2014 and 2018 mean the same."""
    window: int | None = None
    """In a log, how many rows on each side of a row are paired with it. Unset, up to 50."""
    where: tuple[str, ...] | None = None
    """Conditions that a row of a log or an edge table must all meet, such as `rating >= 4`."""
    id_column: str | None = None
    """The nodes' ids. Like every column, it is found by its usual names unless set."""
    text_columns: tuple[str, ...] | None = None
    """The nodes' text, joined in this order."""
    image_column: str | None = None
    """The nodes' images, as URLs or as paths from the table's folder; "" for none."""
    label_column: str | None = None
    """The nodes' classes; "" for none."""
    split_column: str | None = None
    """The nodes' own train/valid/test split; "" to draw one."""
    src_column: str | None = None
    """One end of each edge."""
    dst_column: str | None = None
    """The other end of each edge."""
    edge_split_column: str | None = None
    """The edges' or the log's own train/valid/test split; "" to draw one."""
    edge_label_column: str | None = None
    """Whether a row is an edge: those with 0 or false are left out; "" if all rows are edges."""
    weight_column: str | None = None
    """The edges' weights; "" for none."""
    user_column: str | None = None
    """What groups a log's rows: the order or the user."""
    item_column: str | None = None
    """The node's id, in a user-item table."""
    time_column: str | None = None
    """When a row or an edge happened; `DATE+TIME` for two columns, or "" for none."""
    time_format: str | None = None
    """How the times are written, such as `%d/%m/%Y`, where the column does not show it."""
    private_image_hosts: bool = False
    """Whether image URLs, and their redirects, may reach private and loopback addresses."""
    encoding: str = "utf-8"
    """How your own text tables are encoded, such as cp1252 or utf-16."""
    quoted: bool | None = None
    """Whether double quotes in your text tables enclose cells. Unset, they do unless in doubt."""

    @property
    def urls(self) -> dict[str, str]:
        """The settings that name something on a server."""
        places = {"path": self.path, "nodes": self.nodes, "edges": self.edges}
        return {name: place for name, place in places.items() if place and is_url(place)}

    def __post_init__(self) -> None:
        require(bool(self.path or self.preset or is_url(self.edges)), "path or preset is needed")
        for name, url in self.urls.items():
            refuse_secrets(name, url)
        require(bool(self.links), "links must name at least one kind of link")
        require(self.window is None or 1 <= self.window <= 100, "window must be from 1 to 100")
        for condition in self.where or ():
            parse_condition(condition)
        if self.category is not None:
            require(self.preset in ("books", "amazon-cp"), "category is for books and amazon-cp")
            require(
                re.fullmatch(r"\w+", self.category, re.ASCII) is not None,
                "category is spelt as in the publisher's file names, such as Video_Games",
            )
        if self.time_format is not None:
            require("%" in self.time_format, "time_format is a format such as %d/%m/%Y")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise SettingsError(f"encoding {self.encoding!r} is not one Python knows") from None
