"""The conditions of `source.where`. They are parsed, and never evaluated as code."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from touchup_pipeline.errors import SettingsError, require
from touchup_pipeline.graph.settings import parse_date

ORDERINGS = ("<", "<=", ">", ">=")
_CONDITION = re.compile(
    r"(?P<column>[^<>=!]+?)"
    r"(?P<operator>[<>!=]=|[<>=]|\s(?:(?:does )?not )?starts?[ _]?with\s)(?P<value>.+)",
    re.IGNORECASE,
)
_FORMS = (
    "Write COLUMN OPERATOR VALUE, such as `rating >= 4`, with one of =, !=, <, <=, >, >=, "
    "`starts with` and `does not start with`. Put a comma between conditions."
)


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    """One of `ORDERINGS`, `=` or `starts with`."""
    value: str
    negated: bool

    @property
    def number(self) -> float | None:
        with suppress(ValueError):
            if math.isfinite(number := float(self.value)):
                return number
        return None

    @property
    def date(self) -> datetime | None:
        return parse_date(self.value)


def parse_condition(text: str) -> Condition:
    if not (match := _CONDITION.fullmatch(text.strip())):
        raise SettingsError(f"where: {text!r} is no condition. {_FORMS}")
    column, operator, value = (part.strip() for part in match.groups())
    # Unless it is quoted, such a value is a mistyped operator or a second condition.
    is_doubtful = re.search(r"(?i)[<>=]|\s(?:and|or)\s", value) and value[0] not in "'\""
    require(not is_doubtful, f"where: {text!r} is not one condition. {_FORMS}")
    negated = operator == "!=" or "not" in operator.lower()
    if operator not in ORDERINGS:
        operator = "=" if "=" in operator else "starts with"
    condition = Condition(column.strip("'\"`"), operator, value.strip("'\""), negated)
    require(
        operator not in ORDERINGS or condition.number is not None or condition.date is not None,
        f"where: in {text!r}, {operator} needs a number, or a date such as 2024-01-31",
    )
    return condition
