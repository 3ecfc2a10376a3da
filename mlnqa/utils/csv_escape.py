"""Escaping CSV cells against formula injection."""

import re
from typing import Any

from mlnqa.utils.terminal import escape_controls

_FORMULA = re.compile(r"'*(?:\s*[-=+@－＝＋＠]|[\t\r])")


def escape_cell(value: Any) -> Any:
    """Prefix a formula-like string with an apostrophe. Other types are returned unchanged."""
    if not isinstance(value, str):
        return value
    text = escape_controls(value)
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `escape_cell` added to `cell`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell
