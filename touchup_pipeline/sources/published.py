"""Fetch a preset's dump from its publisher."""

from pathlib import Path

from touchup_pipeline.sources.download import download
from touchup_pipeline.sources.ogb.locate import TITLEABS_URL, find_text
from touchup_pipeline.sources.settings import SourceSettings

URLS = {
    "ogb": "https://snap.stanford.edu/ogb/data/nodeproppred",
    "titleabs": TITLEABS_URL,
    "goodreads": "https://mcauleylab.ucsd.edu/public_datasets/gdrive/goodreads",
    "amazon2018": "https://mcauleylab.ucsd.edu/public_datasets/data/amazon_v2/metaFiles2",
}
_DEFAULT_AMAZON_CATEGORY = "Office_Products"


def fetch_preset(settings: SourceSettings, downloads: Path) -> Path:
    """The dump's path under `downloads`."""
    folder = downloads / str(settings.preset)
    match settings.preset, settings.category:
        case "ogbn-arxiv", _:
            download(URLS["titleabs"], folder)
            url = f"{URLS['ogb']}/arxiv.zip"
        case "ogbn-products", _:
            # Its text has no plain URL. Ask for it before the long download, not after.
            folder.mkdir(parents=True, exist_ok=True)
            if not settings.nodes:
                find_text("ogbn-products", [], folder)
            url = f"{URLS['ogb']}/products.zip"
        case "books", None:
            url = f"{URLS['goodreads']}/goodreads_books.json.gz"
        case "books", genre:
            url = f"{URLS['goodreads']}/byGenre/goodreads_books_{genre}.json.gz"
        case _, category:
            url = f"{URLS['amazon2018']}/meta_{category or _DEFAULT_AMAZON_CATEGORY}.json.gz"
    return download(url, folder)
