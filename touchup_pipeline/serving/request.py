"""The body of `POST /recommend`.

msgspec validates while it parses and stops at the first error. pydantic builds the whole document
and then an error for each invalid value, which takes a thousand times the body's size in memory.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from touchup_pipeline.errors import QueryError

MAX_K = 1_000
MAX_BASKET_SIZE = 100
MAX_VALUES = 10_000
MAX_COLUMNS = 20
MAX_TEXT_LENGTH = 100_000
MAX_COMMAS = 500_000
"""msgspec checks a collection's length after building it, so its size is bounded beforehand."""
MAX_ERROR_LENGTH = 200

Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Basket = Annotated[
    list[Text | int], Meta(max_length=MAX_BASKET_SIZE, description="An item or a basket.")
]
ExcludedIds = Annotated[
    list[Text | int], Meta(max_length=MAX_VALUES, description="Ids to leave out.")
]
AllowedValues = Annotated[list[Text | int | float | bool | None], Meta(max_length=MAX_VALUES)]
Conditions = Annotated[
    dict[Text, AllowedValues],
    Meta(max_length=MAX_COLUMNS, description="For each exposed column, the values to allow."),
]


class RecommendRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Give either `ids`, or a new item's `text` or `image`."""

    ids: Basket | None = None
    text: Annotated[Text, Meta(description="A new item's text.")] | None = None
    image: Annotated[str, Meta(description="A new item's image, in base64.")] | None = None
    k: Annotated[int, Meta(ge=1, le=MAX_K, description="How many items to list.")] = 10
    unlinked: Annotated[bool, Meta(description="Leave out existing neighbors.")] = False
    exclude: ExcludedIds | None = None
    where: Conditions | None = None


REQUEST_BODY_SCHEMA = {
    "required": True,
    "content": {
        "application/json": {
            "schema": msgspec.json.schema(RecommendRequest)["$defs"][RecommendRequest.__name__],
            "example": {"text": "a paper kite", "k": 5},
        }
    },
}


def parse_request(body: bytes) -> RecommendRequest:
    if body.count(b",") > MAX_COMMAS:
        raise QueryError(f"The body has too many values: it may have {MAX_COMMAS:,} commas.")
    try:
        return msgspec.json.decode(body, type=RecommendRequest)
    except msgspec.ValidationError as error:
        raise QueryError(f"{str(error)[:MAX_ERROR_LENGTH]}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise QueryError(f"The body must be a JSON object: {error}.") from None
