"""A column that marks some rows as pairs that are not linked."""

from collections.abc import Sequence

import polars as pl

from touchup_pipeline.sources.tables.cells import FALSE, TRUE
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.usual_names import ID_SUFFIX, PANDAS_INDEX, words
from touchup_pipeline.sources.tables.values import few_valued

_LINKED = {*TRUE, "+1", "t", "y", "pos", "positive"}
_UNLINKED = {*FALSE, "-1", "-1.0", "f", "n", "neg", "negative"}
_ROW_NUMBERS = {"id", "index", "idx", "key"}


def refuse_unexplained_marks(tables: Sequence[Table], samples: dict[str, pl.Series]) -> None:
    """Only the user knows whether a 0 is a pair that is not linked, or just a kind of link."""
    if tables[0].settings.edge_label_column is not None:
        return
    suspects = {
        column: cells
        for column, cells in samples.items()
        if not (column in PANDAS_INDEX or ID_SUFFIX.search(column) or words(column) <= _ROW_NUMBERS)
    }
    found = few_valued(tables, suspects, (_LINKED | _UNLINKED).issuperset)
    marks = [column for column, values in found.items() if values & _LINKED and values & _UNLINKED]
    if marks:
        column = min(marks, key=lambda column: not words(column) & {"label", "labels", "y"})
        values, unlinked = (
            " and ".join(sorted(v)) for v in (found[column], found[column] - _LINKED)
        )
        raise (
            tables[0]
            .columns()
            .refusal(
                f"column {column!r} holds only {values}, so the rows with {unlinked} may be pairs "
                "that are not linked.",
                {
                    "To leave them out": {"edge_label_column": column},
                    "To keep every row": {"edge_label_column": ""},
                },
            )
        )


def linked_rows(table: Table, batch: pl.DataFrame, dropped: dict[str, int]) -> pl.DataFrame:
    """The rows whose `label` says that they are linked."""
    label = pl.col("label").fill_null("").str.to_lowercase()
    table.refuse(
        batch,
        ~label.is_in(_LINKED | _UNLINKED),
        "the label {label} is not 1, 0 or -1.",
        {"To keep every row": {"edge_label_column": ""}},
    )
    linked = batch.filter(label.is_in(_LINKED))
    dropped["negative_pairs"] = dropped.get("negative_pairs", 0) + len(batch) - len(linked)
    return linked
