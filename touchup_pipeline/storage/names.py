"""A dataset's name, which must also suit a file, a partition and a registered model."""

import re

from touchup_pipeline.errors import require

NAME_PATTERN = r"(?!.*\.\.)[A-Za-z0-9][\w.-]{0,99}"
NAME_RULE = "use up to 100 letters, digits, `_`, `-` and `.`, starting with a letter or digit"


def is_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name, re.ASCII) is not None


def check_name(name: str) -> str:
    require(is_name(name), f"{name!r} cannot name a dataset: {NAME_RULE}.")
    return name
