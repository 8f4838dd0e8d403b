"""A graph from Amazon's product metadata."""

from touchup_pipeline.sources.amazon.labels import category_labels, pack_paths
from touchup_pipeline.sources.amazon.product import Product, link_kinds, with_links
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.raw import RawGraph
from touchup_pipeline.sources.recognize import is_literal
from touchup_pipeline.sources.records import RecordReader, literal_to_json
from touchup_pipeline.sources.scraped import Batch, listed_links, scraped_frame
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.reader import link_by_tables
from touchup_pipeline.sources.text import without_markup

# Categories are left out: they are the labels.
_TEXT = ("title", "stand_in", "description", "bullets")


def read_amazon(dump: Dump, settings: SourceSettings) -> RawGraph:
    kinds = link_kinds(settings.links)
    shape = with_links(kinds)
    batches = (
        _columns(batch, kinds)
        for file in dump.nodes
        for batch in RecordReader(shape, literal_to_json if is_literal(file) else None).read(file)
    )
    products = scraped_frame(batches, _TEXT)
    nodes = products.select("id", "text", "image", label=category_labels(products))
    if dump.links:
        return link_by_tables(nodes, dump.links, settings)
    hint = f"source.links is {', '.join(settings.links)}; other kinds of link may have some."
    return RawGraph(nodes, listed_links(products), no_edges_hint=hint)


def _columns(products: list[Product], kinds: list[str]) -> Batch:
    return {
        "id": [p.parent_asin or p.asin for p in products],
        "title": [without_markup(p.title) for p in products],
        # Where the scraper lost the title, the maker's name is the nearest thing to one.
        "stand_in": [without_markup(p.brand or p.store) for p in products],
        "description": [without_markup(p.description) for p in products],
        "bullets": [without_markup(p.feature or p.features) for p in products],
        "image": [p.best_image() for p in products],
        "links": [p.links(kinds) for p in products],
        "paths": [pack_paths(p.category_paths()) for p in products],
        "department": [p.main_cat or p.main_category for p in products],
    }
