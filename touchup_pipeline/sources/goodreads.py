"""A graph of books and their similar books, from the UCSD Book Graph."""

from msgspec import Struct

from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.raw import RawGraph
from touchup_pipeline.sources.records import RecordReader
from touchup_pipeline.sources.scraped import Batch, listed_links, scraped_frame
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.text import without_markup


class _Book(Struct, gc=False):
    book_id: str
    work_id: str = ""
    title: str | None = None
    description: str | None = None
    image_url: str | None = None
    similar_books: list[str] | None = None

    def work(self) -> str:
        """What a work's editions share, as they do most of their text."""
        return self.work_id or f"book {self.book_id}"


def read_goodreads(dump: Dump, _: SourceSettings) -> RawGraph:
    reader = RecordReader(_Book)
    batches = (_columns(books) for file in dump.nodes for books in reader.read(file))
    books = scraped_frame(batches, text=["title", "description"])
    return RawGraph(books.drop("links"), listed_links(books))


def _columns(books: list[_Book]) -> Batch:
    return {
        "id": [book.book_id for book in books],
        "group": [book.work() for book in books],
        "title": [without_markup(book.title) for book in books],
        "description": [without_markup(book.description) for book in books],
        "image": [book.image_url or None for book in books],
        "links": [" ".join(book.similar_books or ()) for book in books],
    }
