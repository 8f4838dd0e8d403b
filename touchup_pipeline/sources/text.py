"""Turn scraped fields into the text that an encoder should read."""

import html
import re
from collections.abc import Iterable
from functools import lru_cache

import polars as pl
from selectolax.lexbor import LexborHTMLParser

MAX_MARKUP_CHARS = 50_000
"""Parsing deeply nested tags takes quadratic time, and no encoder reads this far."""

_MAX_ESCAPINGS = 5
_BLOCK_TAG = re.compile(
    r"<(?=/?(?:br|p|div|li|[uod]l|d[dt]|t[dhr]|table|h[1-6r]|center|blockquote|img)\b)", re.I
)
# As in "ages <three", which a browser would take for a tag and drop with all that follows.
_LESS_THAN = re.compile(r"<(?=[a-z])(?![^<>]*>|[\w:]+\s+[\w-]+=|(?:span|div|br|img)\b)", re.I)
_ENTITY = re.compile(r"&#?\w+;")
_EVIDENT_TAG = re.compile(r"<(?:/[a-z]|!--|(?:br|p|li|hr)\s*/?>|\w+\s+[\w-]+=)", re.I)

_PIECE_END = "\x1f"
# What the scraper left of scripts, style sheets and tags when it cut off their start.
# (?-u: means ASCII alone, since Unicode's word boundaries rule out the fast regex engine.
SCRIPT = r"\)\.getTime\(|(?-u:\bvar\s+\w+\s*=)[^;]*;|(?-u:\bfunction\s*\([\w\s,]*\)\s*\{)"
_SCRIPTED_PIECE = f"[^{_PIECE_END}]*(?:{SCRIPT})[^{_PIECE_END}]*"
_END_OF_A_TAG = f'[^{_PIECE_END}]*" ?/>'
_SELECTOR = r"(?-u:[#.][a-zA-Z][\w-]*|\b(?:body|div|span|table|t[dr]|[uo]l|li|h[1-6]|[apb])\b)"
_STYLE_RULE = rf"(?:{_SELECTOR}(?::\w+)?[\s,>]*)+\{{(?:\s*[a-z-]+\s*:[^{{}};]+;?)+\s*\}}"
_ODD_SPACE = r"[\s\p{Cc}\x{FFFD}]{2,}|[[\s\p{Cc}\x{FFFD}]&&[^ ]]"


def clean_text(fields: Iterable[str | None]) -> pl.Series:
    """Each field as one line without markup, scripts or entities; "" if nothing is left."""
    stripped = pl.Series(map(without_markup, fields), dtype=pl.String)
    return pl.select(tidied(pl.lit(stripped))).to_series()


def tidied(text: pl.Expr) -> pl.Expr:
    """Remove leftover scripts and odd spaces in bulk, after `without_markup`."""
    # Looking for leftovers is slow, and a quick test spares nearly every row.
    suspect: pl.Expr = pl.when(text.str.contains(r"[{=]|getTime|/>")).then(text)
    for leftover in (_SCRIPTED_PIECE, _END_OF_A_TAG, _STYLE_RULE):
        suspect = suspect.str.replace_all(leftover, " ")
    return suspect.fill_null(text).str.replace_all(_ODD_SPACE, " ").str.strip_chars()


def join_text(*columns: str) -> pl.Expr:
    """The columns as sentences of one `text`, leaving out the empty ones."""
    parts = [pl.col(column).fill_null("") for column in columns]
    pieces = []
    for number, part in enumerate(parts[:-1]):
        is_last = pl.all_horizontal(later == "" for later in parts[number + 1 :])
        glue = (
            pl.when((part == "") | is_last)
            .then(pl.lit(""))
            .when(pl.any_horizontal(part.str.ends_with(stop) for stop in ".!?:;"))
            .then(pl.lit(" "))
            .otherwise(pl.lit(". "))
        )
        pieces += [part, glue]
    return pl.concat_str(*pieces, parts[-1]).alias("text")


def without_markup(field: str | list[str] | None) -> str:
    """The pieces of a list are parsed apart, so that a broken one cannot swallow the rest."""
    if not field:
        return ""
    if isinstance(field, str):
        return _stripped(field) if "<" in field or "&" in field else field
    return _PIECE_END.join([_stripped(p) if "<" in p or "&" in p else p for p in field])


@lru_cache(maxsize=256)  # one broken fragment can be the title of most of a file
def _stripped(text: str) -> str:
    """Scraped text is often escaped twice, so go on while what comes out is plainly markup."""
    for _ in range(_MAX_ESCAPINGS):
        text = _rendered(text) if "<" in text else _unescaped(text)
        has_entity = "&" in text and _ENTITY.search(text)
        if not has_entity and not ("<" in text and _EVIDENT_TAG.search(text)):
            break
    return text


def _rendered(markup: str) -> str:
    markup = _BLOCK_TAG.sub(" <", _LESS_THAN.sub("&lt;", markup[:MAX_MARKUP_CHARS]))
    page = LexborHTMLParser(markup)
    page.strip_tags(["script", "style", "noscript", "iframe"], recursive=True)
    return page.text()


def _unescaped(text: str) -> str:
    try:
        return html.unescape(text)
    except ValueError:  # a character number of thousands of digits
        return _rendered(text)
