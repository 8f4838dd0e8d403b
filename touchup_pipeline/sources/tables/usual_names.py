"""What people call their columns."""

import re
from collections.abc import Sequence
from functools import lru_cache

_THINGS = ("item", "product", "paper", "book", "movie", "article", "doc", "page", "node")
_ITEM_IDS = " ".join(["parent_asin", *(f"{thing}_id" for thing in _THINGS[:-1]), "asin sku"])
_ITEM_CODES = "stock_code product_code item_code"
_ORDER_IDS = (
    " ".join(
        f"{order}_{suffix}"
        for order in ("order", "invoice", "basket", "cart", "receipt", "transaction", "bill")
        for suffix in ("id", "no", "number")
    )
    + " invoice basket"
)
_TEXTS = "title name headline caption text abstract summary description content body"
# Matched as pairs: beside `from` and `to`, a column `source` says where the row came from.
_END_WORDS = (
    "src:dst source:target from:to src:dest src:tgt src:target source:dest source:destination "
    "head:tail citing:cited parent:child u:v"
)
USUAL_ENDS = [
    ["start_id", "end_id"],
    *(
        [f"{word}_{suffix}" for word in pair.split(":")]
        for suffix in ("id", "node_id", "paper_id", "", *_THINGS)
        for pair in _END_WORDS.split()
    ),
    *([f"{thing}_{end}" for end in ends] for thing in ("id", *_THINGS) for ends in ("12", "ab")),
]
PANDAS_INDEX = ("Unnamed: 0", "__index_level_0__")
ID_SUFFIX = re.compile(r"(?i:[\W_]id|^(?:pm|uu|gu)id)$|[a-z]I[dD]$")
_SPLIT_NAMES = "split fold subset partition"
# By setting, the likeliest first.
USUAL_NAMES = {
    "id_column": f"id node_id node nid {_ITEM_IDS} uid key node_idx {_ITEM_CODES}",
    "text_columns": " ".join(
        f"{thing}_{text}" for text in _TEXTS.split() for thing in ("", *_THINGS)
    ),
    "image_column": "image image_path image_url image_file img img_path img_url picture photo "
    "image_src image_link image_uri img_link img_src photo_url picture_url main_image_url "
    "product_image product_image_url",
    "label_column": "label labels class class_label label_name class_name category topic y",
    "split_column": _SPLIT_NAMES,
    "src_column": " ".join(src for src, _ in USUAL_ENDS),
    "dst_column": " ".join(dst for _, dst in USUAL_ENDS),
    "edge_label_column": "label labels y",
    "edge_split_column": _SPLIT_NAMES,
    "weight_column": "weight edge_weight weights count frequency strength",
    "user_column": f"{_ORDER_IDS} user_id user reviewer_id customer_id customer session_id",
    "item_column": f"{_ITEM_IDS} item product node_id {_ITEM_CODES}",
    "time_column": "timestamp sort_timestamp unix_review_time time datetime date created_at ts",
}
ITEM_TITLES = [f"{thing}_{text}" for text in ("name", "title", "description") for thing in _THINGS]
"""These identify a log's items if it has no column of ids."""
NEIGHBOR_LISTS = ("cross_sells", "crosssell_skus", "related_skus", "upsells", "upsell_skus")
"""A catalog's lists of SKUs, which are its edges if the source has no others."""

# Parts of names. They only decide between using a column and asking about it, or order the guesses.
TIME_WORDS = {"time", "timestamp", "date", "datetime", "day", "ts", "dt", "at", "epoch", "unix"}
EVENT_WORDS = re.compile("order|invoice|purchase|transaction|event|sale|review|rat(ed|ing)|created")
OTHER_DATE_WORDS = re.compile("birth|^dob|release|launch|publi|sign|regist|join|expir|export")
_ORDER_WORDS = ("order", "invoice", "basket", "cart", "transaction", "receipt", "bill", "ticket")
_USER_WORDS = (
    *("user", "customer", "client", "member", "buyer", "shopper", "household", "reviewer"),
    *("visitor", "visit", "session", "cookie", "anonymous", "playlist"),
)
GROUP_WORDS = {"uid", *_ORDER_WORDS, *_USER_WORDS}
ID_WORDS = {"id", "ids", "sku", "skus", "asin", "code", "key", "handle", "slug", "ean", "isbn"}
MEASURE_WORDS = {
    *("quantity", "qty", "count", "price", "amount", "total", "cost", "rating", "stars", "score"),
    *("weight", "age", "year", "month", "week", "day", "hour", "rank", "position", "stock"),
}
_KEY_ENDING = "(id|no|nr|num|number|code|key|ref|reference|token|uuid|email)?"
ORDER_NAME = re.compile(f"(sales)?({'|'.join(_ORDER_WORDS)}){_KEY_ENDING}")
_USER_NAME = re.compile(f"(ga|full)?({'|'.join(_USER_WORDS)})+(pseudo|unique)?{_KEY_ENDING}")
OUTCOME_WORDS = {
    *("label", "labels", "y", "target", "click", "clicked", "like", "liked", "bought", "purchased"),
    *("rating", "positive", "negative", "response", "converted", "interaction", "relevant"),
}

# Neo4j and RecBole put a type after the name, Shopify a format, and Google a prefix before it.
_TYPE = re.compile(
    r"(?i):(?:token|float|double|int|long|string|boolean|(?:local)?date(?:time)?)(?:_seq|\[\])?$"
    r"|[\W_]+html\W*$|^g:"
)
_NEO4J_FIELD = re.compile(r"(.*):(ID|START_ID|END_ID|LABEL)(?:\(.*\))?")


def aliases(column: str) -> list[str]:
    """The simplified names under which a column is found."""
    field = _NEO4J_FIELD.fullmatch(column)
    names = [column, *(filter(None, field.groups()) if field else [_TYPE.sub("", column)])]
    return list(dict.fromkeys(map(simplified, names)))


def is_group_name(
    column: str, patterns: Sequence[re.Pattern[str]] = (ORDER_NAME, _USER_NAME)
) -> bool:
    """True for `Transaction` and `visitorid`, but not for `order_status` or `customer_city`."""
    return any(pattern.fullmatch(name) for pattern in patterns for name in aliases(column))


def words(name: str) -> set[str]:
    """`order` and `date`, for `order_date` and for `OrderDate`."""
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


@lru_cache(maxsize=4096)
def simplified(name: str) -> str:
    """A name without case, spaces or punctuation: `Node ID` and `node_id` are one column."""
    return re.sub(r"[\W_]", "", name.casefold()) or name
