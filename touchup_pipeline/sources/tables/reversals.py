"""Find the rows of a log that undo or reject an interaction: returns and negative ratings."""

import polars as pl

from touchup_pipeline.sources.conditions import parse_condition
from touchup_pipeline.sources.tables.cells import TRUE
from touchup_pipeline.sources.tables.columns import Columns
from touchup_pipeline.sources.tables.usual_names import words

_CELL = pl.col("cell")
_IS_NEGATIVE = _CELL.str.contains(r"^\p{Sc}? ?[-\u2212(] ?\p{Sc}?[0.,]*[1-9]|^[0.,]*[1-9][\d.,]*-$")
_IS_TRUE = _CELL.str.to_lowercase().is_in([*TRUE, "y", "t"])
_IS_DATE = _CELL.str.contains(r"(?:19[89]|20\d)\d|^1\d{9}|\d/\d\d?/\d")  # not year 0, 1970 or 9999
_IS_REVERSED = _CELL.str.contains(
    r"(?i)^(?:wc|order|fully)?[-_ ]?(?:cancel(?:l?ed|lation)?|refund(?:ed)?|return(?:ed)?"
    r"|void(?:ed)?|reversed|charge_?back|failed|declined|disliked?)$"
)
_RETURNS, _RATINGS = "returned_or_canceled_rows", "negative_ratings"
# The words of a column's name, the test for its cells, and the key under which rows are counted.
_RULES = (
    ("quantity qty units amount price total subtotal revenue sales", _IS_NEGATIVE, _RETURNS),
    ("rating score stars vote feedback preference", _IS_NEGATIVE, _RATINGS),
    ("status state type event action", _IS_REVERSED, _RETURNS),
    ("canceled cancelled cancellation refunded voided at on date", _IS_TRUE | _IS_DATE, _RETURNS),
    # A return date is normal for a loan, so only a flag counts.
    ("return returned refund cancel", _IS_TRUE, _RETURNS),
)
_TIME_QUALIFIERS = {"at", "on", "date"}
# Any other word changes the meaning, as in `discount_amount` or `return_policy_type`.
_QUALIFIERS = {
    *("order", "ordered", "line", "lineitem", "item", "product", "transaction", "invoice", "sale"),
    *("purchase", "payment", "financial", "fulfillment", "user", "review", "unit", "net", "sold"),
    *("is", "was", "flag", "value", "float", "token"),
}
Rule = tuple[pl.Expr, str]


def find_reversal_rules(columns: Columns) -> dict[str, Rule]:
    """Return the rule for each column that has one, unless the settings take charge of them."""
    settings, rules = columns.settings, {}
    for column in columns.header:
        terms = words(column) - _QUALIFIERS
        for names, is_reversal, counter in _RULES:
            if terms - _TIME_QUALIFIERS and terms <= set(names.split()):
                rules[column] = (is_reversal, counter)
    conditions = [parse_condition(text) for text in settings.where or ()]
    filtered = {column for condition in conditions for column in columns.named(condition.column)}
    if settings.where == () or filtered & rules.keys():
        return {}
    has_label = settings.edge_label_column is not None
    return {name: rule for name, rule in rules.items() if not (has_label and rule[1] == _RATINGS)}


def drop_reversals(
    batch: pl.DataFrame, rules: dict[str, Rule], dropped: dict[str, int]
) -> pl.DataFrame:
    """`rules` is keyed by the columns of `batch`. Each row is counted once in `dropped`."""
    for key, (is_reversal, counter) in rules.items():
        mask = batch.select(cell=key).select(is_reversal.fill_null(False)).to_series()
        if row_count := int(mask.sum()):
            dropped[counter] = dropped.get(counter, 0) + row_count
            batch = batch.filter(~mask)
    return batch
