"""A table's own split: in a column, in PyG's three masks, or in the file's name."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.tables.cells import FALSE, MISSING, TRUE
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.table import Table
from touchup_pipeline.sources.tables.values import few_valued

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "val", "validation", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_NO_SPLIT = [*MISSING, "unlabeled", "unlabelled"]
_MAX_SPLIT_VALUES = 8


def split_in_name(file: InputFile, or_folder: bool = True) -> str | None:
    """The split of `edges_test.csv`, or of `edges/test/part-0.parquet`."""
    for word in re.findall("[a-z]+", file.location.name.lower()):
        if word in SPLIT_WORDS:
            return SPLIT_WORDS[word]
    return SPLIT_WORDS.get(file.location.parent.name.lower()) if or_folder else None


def splits_in_names(files: Sequence[InputFile]) -> list[str | None]:
    """Each file's split, if the names divide the files; one that says nothing is for training."""
    in_several_folders = len({file.location.parent for file in files}) > 1
    splits = [split_in_name(file, in_several_folders) or "train" for file in files]
    return list(splits) if len(set(splits)) > 1 else [None] * len(files)


def split_columns(columns: Columns, setting: str) -> dict[str, str]:
    """Find a split's columns by name: `split`, or else masks such as `train_mask`."""
    if column := columns.optional(setting):
        return {"split": column}
    return mask_columns(columns) if getattr(columns.settings, setting) is None else {}


def mask_columns(columns: Columns) -> dict[str, str]:
    for name in ("{}_mask", "is_{}"):
        masks = {
            f"{split}_mask": column
            for word, split in SPLIT_WORDS.items()
            for column in columns.named(name.format(word))
        }
        if masks and (name, *masks) != ("is_{}", "valid_mask"):  # alone, it means "not invalid"
            return masks
    return {}


def holding_splits(tables: Sequence[Table], samples: dict[str, pl.Series]) -> list[str]:
    """The columns that hold little else than the names of splits, as train and holdout do."""

    def named(values: set[str]) -> set[str]:
        starts = (re.split("[^a-z]", value)[0] for value in values)  # test_unseen, say
        return {SPLIT_WORDS[start] for start in starts if start in SPLIT_WORDS}

    found = few_valued(tables, samples, lambda v: len(v) <= _MAX_SPLIT_VALUES and bool(named(v)))
    return [
        column
        for column, values in found.items()
        if len(named(values)) > 1 or (len(values) in (2, 3) and "train" in values)
    ]


def split_by_values(
    tables: Sequence[Table], samples: dict[str, pl.Series], setting: str
) -> dict[str, str]:
    """Like `split_columns`, for a split under any name."""
    if getattr(tables[0].settings, setting) is not None:
        return {}
    found = holding_splits(tables, samples)
    if len(found) > 1:
        options = {f"To use {column!r}": {setting: column} for column in found[:3]}
        options["To draw one"] = {setting: ""}
        raise tables[0].columns().refusal("several columns hold a split.", options)
    return {"split": found[0]} if found else {}


def read_with_split(
    table: Table, wanted: dict[str, str], setting: str, by_name: str | None
) -> Iterator[pl.DataFrame]:
    """Read the wanted columns, with any split (column, masks or file name) as `split`."""
    masks = [key for key in wanted if key.endswith("_mask")]
    for batch in table.read(wanted):
        if "split" in wanted:
            yield _from_words(table, batch, setting)
        elif masks:
            yield _from_masks(table, batch, masks, wanted[masks[0]].lower().startswith("is"))
        elif by_name and getattr(table.settings, setting) is None:
            yield batch.with_columns(split=pl.lit(by_name))
        else:
            yield batch


def _from_words(table: Table, batch: pl.DataFrame, setting: str) -> pl.DataFrame:
    word = pl.col("split").str.to_lowercase()
    table.refuse(
        batch,
        ~word.is_in([*SPLIT_WORDS, *_NO_SPLIT]),
        "the split {split} is not train, valid or test.",
        {"To draw a split instead": {setting: ""}},
    )
    return batch.with_columns(word.replace_strict(SPLIT_WORDS, default=None))


def _from_masks(
    table: Table, batch: pl.DataFrame, masks: list[str], are_flags: bool
) -> pl.DataFrame:
    """Masks may leave a row in no split, but a row that is not `is_test` trains."""
    for mask in masks:
        unknown = ~pl.col(mask).str.to_lowercase().is_in(TRUE + FALSE)
        table.refuse(batch, unknown, f"{mask} is {{{mask}}}, not true or false")
    on = {mask: pl.col(mask).str.to_lowercase().is_in(TRUE) for mask in masks}
    table.refuse(batch, pl.sum_horizontal(on.values()) > 1, "more than one mask is true")
    split = pl.coalesce(pl.when(on[m]).then(pl.lit(m.removesuffix("_mask"))) for m in masks)
    if are_flags and (rest := [s for s in ("train", "test") if f"{s}_mask" not in masks]):
        split = split.fill_null(rest[0])
    return batch.with_columns(split=split).drop(masks)
