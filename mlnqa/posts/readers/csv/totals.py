"""Recognise the summary rows that spreadsheets add to a table."""

import re
import unicodedata
from collections.abc import Sequence

from mlnqa.posts.readers.csv.layout import Layout

_LABEL = re.compile(
    r"\b(?:(?:sub|grand)[- ]?)?"
    r"(?:total(?:s|e|es)?|sum|summe|gesamt\w*|count|average|mean|合計|総計|小計|集計|平均|件数|計)"
    r"\b[:\s]*"
)
_LETTER = re.compile(r"[^\W\d_]")
_QUANTITY = re.compile(r"[\W\d]*|[\d,. ]+(?:rows|posts|replies|answers|threads|件)")


def is_totals_row(cells: Sequence[str], layout: Layout) -> bool:
    """Return whether `cells` consist of one label, such as `Total`, and numbers."""
    label_index = None
    for index, cell in enumerate(cells):
        if not _QUANTITY.fullmatch(cell):
            if label_index is not None or len(cell) > 40:
                return False
            label_index = index
    if label_index is None:
        return False
    filled = {role for role, n in layout.columns.items() if n < len(cells) and cells[n].strip()}
    label_roles = {role for role, n in layout.columns.items() if n == label_index}
    has_text = bool(filled & {"text", "question", "answer", "title"})
    has_key = bool(filled & {"thread", "parent", "id", "question"} - label_roles)
    is_key = bool(label_roles & {"thread", "parent", "id"})
    label = unicodedata.normalize("NFKC", cells[label_index]).strip().casefold()
    keys = [row[label_index] for row in layout.head if len(row) > label_index and row != cells]
    if has_text:
        # A post can be a number or the word "Total"; it then belongs to a thread.
        in_thread = cells[label_index] in keys or (has_key and not is_key)
        return bool(_LABEL.fullmatch(label)) and not in_thread
    if _LABEL.search(label):
        return is_key or not has_key or "time" not in filled
    # In any language: a word in a column of numeric ids.
    return is_key and bool(keys) and not any(map(_LETTER.search, keys)) and "time" not in filled
