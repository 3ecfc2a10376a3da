"""Normalize scalar input values: text, ids, authors, booleans and numbers."""

import math
import re
import reprlib
import unicodedata
from functools import lru_cache
from typing import Any

REPLY_SUBJECT = re.compile(r"(?:\s*(?:re|aw|返信)\s*(?:\[\d+\])?[:：])+\s*", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)\.(?!000$)0+")  # 2.000 may be two thousand
_EXPONENT = re.compile(r"\d(\.\d+)?E\+0\d")  # a small id in scientific notation
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14}|[1-9]\d{0,2}([, ]\d{3}){1,4})(\.\d+)?(e[-+]?\d\d?)?")
_SWAP_SEPARATORS = str.maketrans(",.", ".,")
_ERROR_CELLS = ("#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!")
_MISSING = frozenset({"", "null", "nan", "nat", "none", "n/a", "na", "\\n", *_ERROR_CELLS})
_ANONYMOUS_NAMES = _MISSING - {"nan", "nat", "na"} | {  # those three are also people's names
    "anonymous",
    "deleted",
    "[deleted]",
    "[removed]",
    "匿名",
    "名無し",
    "名無しさん",
    "id非公開",
    "id非公開さん",
}
_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "answer", "good", "回答", "はい", "○"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "unrelated", "bad", "無関係"), False),
    **dict.fromkeys(("potentiallyuseful", "いいえ", "×"), False),
}


def quote_value(value: Any) -> str:
    """Return a truncated `repr` of `value` for an error message."""
    return repr(value[:60]) if isinstance(value, str) else reprlib.repr(value)


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` NFKC-normalized and case-folded, without spaces and punctuation."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isalnum, folded)) or folded.strip()


@lru_cache(maxsize=4096)
def to_snake_case(name: str) -> str:
    """Convert `name` to snake case: `ViewCount` and `View count` become `view_count`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return "_".join(clean_text(words).lower().split())


def clean_text(value: Any) -> str:
    """Return `value` as text with LF line endings, and without NUL or lone surrogates."""
    if not isinstance(value, str):
        if isinstance(value, dict | list):
            raise ValueError(f"expected text, found {quote_value(value)}")
        return "" if value is None or value != value else str(value)
    if "\r" in value:
        value = value.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in value:
        value = value.replace("\0", "")
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)


def clean_id(value: Any) -> str:
    """Normalize the id `value`: 12, 12.0, " 12" and "１２" all become "12"."""
    text = clean_text(value)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    text = text.strip()
    if "E+" in text and _EXPONENT.fullmatch(text):
        text = str(float(text))
    whole = "." in text and _INTEGRAL_FLOAT.fullmatch(text)
    return whole[1] if whole else text


def clean_key(value: Any) -> str:
    """Normalize the join key `value`; "" if missing. Raise `ValueError` if it was rounded."""
    key = clean_id(value)
    if "E+" in key and _ROUNDED.fullmatch(key):
        raise ValueError(f"a spreadsheet has rounded the id {key}: export that column as text")
    return "" if is_missing(key) else key


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def clean_author(value: Any) -> str | None:
    """Normalize the author `value`. Return None for a placeholder such as `anonymous`."""
    name = clean_id(value)
    return None if name.casefold() in _ANONYMOUS_NAMES or name in ("NaN", "NA") else name


def clean_flag(value: Any, name: str = "is_answer") -> bool | None:
    if value is None or value is True or value is False:
        return value
    word = clean_id(value).casefold()
    if word in _MISSING or word in ("?", "unknown"):
        return None
    if normalize_name(word) not in _FLAGS or word.startswith("-"):
        raise ValueError(f"{name} should be true or false, not {quote_value(value)}")
    return _FLAGS[normalize_name(word)]


def parse_cell(cell: Any, decimal_comma: bool = False) -> Any:
    """Convert `cell` to a number, a boolean or None if it denotes one; else return it unchanged."""
    if not isinstance(cell, str):
        return cell
    word = unicodedata.normalize("NFKC", cell).strip().casefold() if len(cell) < 40 else cell
    if word in _MISSING:
        return None
    word = word.replace("\u2212", "-")
    if decimal_comma:
        word = word.translate(_SWAP_SEPARATORS)
    if _NUMBER.fullmatch(word):
        number = float(word.replace(",", "").replace(" ", ""))
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return {"true": True, "false": False}.get(word, cell)


def parse_probability(value: Any) -> float | None:
    """Return `value` as a float in [0, 1], or None if it is not one."""
    number = parse_cell(value)
    valid = type(number) in (int, float) and 0 <= number <= 1
    return float(number) if valid else None


def clean_json(value: Any, max_depth: int) -> Any:
    """Copy `value` as valid JSON and Unicode. Raise `RecursionError` beyond `max_depth`."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict | list) and max_depth == 0:
        raise RecursionError
    if isinstance(value, dict):
        return {clean_text(key): clean_json(item, max_depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [clean_json(item, max_depth - 1) for item in value]
    return value
