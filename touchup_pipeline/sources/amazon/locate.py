"""Find the reviews that give the 2023 edition its links."""

import glob
from collections.abc import Sequence

from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.listing import list_matching
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.sources.tables.locate import find_tables


def find_reviews(
    metadata: Sequence[InputFile], others: Sequence[InputFile], settings: SourceSettings
) -> tuple[InputFile, ...]:
    """The user-item tables among `others`, or else those named after each metadata file."""
    return find_tables("edges", others, settings) or tuple(
        reviews for file in metadata for reviews in _reviews_beside(file, settings)
    )


def _reviews_beside(metadata: InputFile, settings: SourceSettings) -> tuple[InputFile, ...]:
    category = metadata.location.name.partition(".")[0].removeprefix("meta_")
    here = metadata.path.parent
    for folder in (here, here.parent / "review_categories"):
        named = list_matching(folder, f"{glob.escape(category)}.*")
        if found := find_tables("edges", named, settings):
            return found
    raise metadata.error(
        "Amazon's 2023 metadata has no links, so they are derived from reviews. Put "
        f"{category}.jsonl.gz beside it, or name the reviews with source.edges."
    )
