"""A graph from an OGB node set, with its own numbering, labels, split and features."""

from collections.abc import Iterator

import polars as pl
from msgspec import Struct

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.files import InputFile, names
from touchup_pipeline.sources.lines import read_blocks
from touchup_pipeline.sources.ogb.locate import ID_MAPPINGS, LABEL_MAPPINGS
from touchup_pipeline.sources.ogb.numbers import read_column, read_count, read_floats, read_indices
from touchup_pipeline.sources.raw import RawGraph, fullest_records
from touchup_pipeline.sources.records import RecordReader
from touchup_pipeline.sources.scraped import scraped_frame
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.text import clean_text, join_text, without_markup


def read_ogb(dump: Dump, _: SourceSettings) -> RawGraph:
    files = {file.stem: file for file in dump.links}
    size = read_count(files["num-node-list"])
    id_mapping = next(files[stem] for stem in ID_MAPPINGS if stem in files)
    ids = _mapping(id_mapping).rename("id")
    if len(ids) != size:
        raise id_mapping.error(f"{len(ids):,} rows, where the set's own count is {size:,}")
    classes = _class_names(files[LABEL_MAPPINGS[dump.kind]])
    labels = classes.gather(read_column(files["node-label"], below=len(classes), rows=size))
    nodes = ids.to_frame().with_columns(label=labels, split=_official_split(files, size))
    nodes, dropped = _with_text(nodes, dump)

    links = read_indices(files["edge"], ["src", "dst"], size, read_count(files["num-edge-list"]))
    features = None
    if "node-feat" in files:
        features = (batch.to_numpy() for batch in read_floats(files["node-feat"], size))
    return RawGraph(nodes, links, numbered=True, features=features, dropped=dropped)


def _mapping(file: InputFile) -> pl.Series:
    """The second column of a file whose first numbers its rows."""
    text = "".join(block.text() for block in read_blocks(file))
    try:
        rows = pl.read_csv(text.encode(), infer_schema=False, columns=[0, 1])
    except pl.exceptions.PolarsError as error:
        raise file.error(f"not a table of two columns: {str(error).splitlines()[0]}") from error
    numbers = rows.to_series(0).cast(pl.Int64, strict=False)
    if rows.is_empty() or not numbers.sort().equals(pl.int_range(len(rows), eager=True)):
        raise file.error("the first column must hold each number from 0 up, once")
    return rows.to_series(1).gather(numbers.arg_sort()).fill_null("")


def _class_names(file: InputFile) -> pl.Series:
    """One of ogbn-products' classes has no name, and no two may merge by sharing one."""
    name = pl.col("name")
    numbered = pl.format("{} (class {})", name, pl.row_index()).str.strip_chars()
    classes = pl.DataFrame({"name": clean_text(_mapping(file))})
    unclear = (name == "") | name.is_duplicated()
    return classes.select(pl.when(unclear).then(numbered).otherwise(name)).to_series()


def _official_split(files: dict[str, InputFile], size: int) -> pl.Series:
    splits = pl.repeat(None, size, dtype=pl.String, eager=True)
    for split in ("train", "valid", "test"):
        rows = read_column(files[split], below=size)
        for row in rows.filter(splits.gather(rows).is_not_null()).head(1):
            raise files[split].error(f"node {row} is also in the {splits[row]} split")
        splits = splits.scatter(rows.unique().sort(), split)
    return splits


def _with_text(nodes: pl.DataFrame, dump: Dump) -> tuple[pl.DataFrame, dict[str, int]]:
    """Joined by id, since the text's rows are not in the nodes' order."""
    read = _read_titleabs if dump.kind == "ogbn-arxiv" else _read_amazon3m
    empty = pl.DataFrame(schema={"id": pl.String, "text": pl.String})
    records = pl.concat([empty, *(batch for file in dump.nodes for batch in read(file))])
    texts = fullest_records(records)
    nodes = nodes.join(texts, on="id", how="left", maintain_order="left")
    matched = nodes["id"].filter(nodes["text"].is_not_null()).n_unique()
    if not matched:
        raise SourceError(
            f"{names(dump.nodes)}: none of the {len(records):,} records has the id of a node of "
            f"{dump.kind}, such as {nodes['id'][0]!r}"
        )
    dropped = {
        "repeated_texts": len(records) - len(texts),
        "texts_of_unknown_ids": len(texts) - matched,
    }
    return nodes, dropped


class _Product(Struct, gc=False):
    uid: str
    title: str | None = None
    content: str | None = None


def _read_amazon3m(file: InputFile) -> Iterator[pl.DataFrame]:
    batches = (
        {
            "id": [product.uid for product in products],
            "title": [without_markup(product.title) for product in products],
            "body": [without_markup(product.content) for product in products],
        }
        for products in RecordReader(_Product).read(file)
    )
    yield scraped_frame(batches, text=["title", "body"])


def _read_titleabs(file: InputFile) -> Iterator[pl.DataFrame]:
    """Tabs alone divide the cells, and `<` is mathematics: neither quotes nor markup apply."""
    cells = pl.col("line").str.splitn("\t", 3).struct.rename_fields(["id", "title", "abstract"])
    for block in read_blocks(file):
        lines = block.lines().filter(pl.col("line").str.strip_chars() != "")
        papers = lines.select("number", cells).unnest("line")
        papers = papers.remove((pl.col("number") == 1) & (pl.col("title") == "title"))
        malformed = ~pl.col("id").str.contains(r"^\d+$") | pl.col("abstract").is_null()
        for number in papers.filter(malformed)["number"].head(1):
            raise file.error("expected a paper id, a title and an abstract between tabs", number)
        papers = papers.with_columns(pl.col("title", "abstract").str.strip_chars())
        yield papers.select("id", join_text("title", "abstract"))
