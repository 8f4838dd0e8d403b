"""The champion's recommendations for every item."""

from pathlib import Path

from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.recommender.settings import TableSettings
from touchup_pipeline.recommender.table import write_recommendations
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.storage.artifacts import RECOMMENDATIONS_FILE
from touchup_pipeline.storage.outputs import Record


def recommend_all(folder: Path, index: Index, model_uri: str, settings: TableSettings) -> Record:
    if not settings.k:
        return Record(summary="none, since recommendations.k is 0")
    selection = Selection(settings.k, linked=not settings.unlinked)
    rows = write_recommendations(index, model_uri, selection, folder / RECOMMENDATIONS_FILE)
    return Record(
        metrics={"rows": rows},
        tags={"model_uri": model_uri},
        summary=f"the top {settings.k} for {counted(len(index.items), 'item')}, by {model_uri}",
    )
