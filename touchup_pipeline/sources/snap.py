"""A graph of products and their similar products, from SNAP's amazon-meta.txt."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import read_blocks
from touchup_pipeline.sources.raw import RawGraph
from touchup_pipeline.sources.scraped import listed_links
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.text import clean_text

# Blanks, ranks, category paths and reviews: nine lines in ten, which polars skips in bulk.
_UNUSED = r"^\s*$|^   +[|\d]|^  (?:salesrank|categories|reviews):"
_FIELD = re.compile(r"(Id|ASIN|Total items|  title|  group|  similar):(.*)|  discontinued product")
_FOLLOWS: dict[str, set[str | None]] = {
    "Total items": {None},
    "Id": {None, "Total items", "  similar", "discontinued"},
    "ASIN": {"Id"},
    "discontinued": {"ASIN"},
    "  title": {"ASIN"},
    "  group": {"  title"},
    "  similar": {"  group"},
}
_LAST_FIELDS = ("  similar", "discontinued")


@dataclass(slots=True)
class _Product:
    id: str
    text: str = ""
    label: str | None = None
    links: str = ""


def read_snap(dump: Dump, _: SourceSettings) -> RawGraph:
    found = [product for file in dump.nodes for product in _products(file)]
    columns = {name: [getattr(p, name) for p in found] for name in ("id", "label", "links")}
    products = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    nodes = products.select("id", "label", text=clean_text(product.text for product in found))
    return RawGraph(nodes, listed_links(products))


def _products(file: InputFile) -> list[_Product]:
    products: list[_Product] = []
    announced, previous, number = None, None, 0
    for number, line in _useful_lines(file):
        match = _FIELD.match(line)
        if not match:
            if previous == "  title":  # a few titles run on to a second line
                products[-1].text += f" {line}"
            elif previous is not None or not line.startswith("#"):
                raise file.error(f"not a line of amazon-meta.txt: {line[:60]!r}", number)
            continue
        field, value = match[1] or "discontinued", (match[2] or "").strip()
        if previous not in _FOLLOWS[field]:
            raise file.error(f"{line[:60]!r} is out of place: a line above is missing", number)
        previous = field
        match field.strip():
            case "Total items":
                announced = value
            case "ASIN":
                products.append(_Product(value))
            case "title":
                products[-1].text = value
            case "group":
                products[-1].label = value or None
            case "similar":
                count, *similar = value.split() or [""]
                if count != str(len(similar)):
                    raise file.error(
                        f"{count!r} similar products, but {len(similar)} named", number
                    )
                products[-1].links = " ".join(similar)
    if previous not in _LAST_FIELDS:
        raise file.error("the file is cut off in the middle of a record", number)
    if announced not in (None, str(len(products))):
        raise file.error(
            f"{len(products):,} records where its first lines announce {announced}, so it is cut "
            "off. If it is meant as a sample, remove the line 'Total items'."
        )
    return products


def _useful_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    for block in read_blocks(file):
        yield from block.lines().remove(pl.col("line").str.contains(_UNUSED)).iter_rows()
