"""Escaping, measuring and aligning text for a terminal."""

import re
from collections.abc import Iterable

# Control characters except tab and line feed, bidirectional overrides, and surrogates.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Replace each control character in `text` with its backslash escape."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def measure_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    import wcwidth

    return wcwidth.width(text, control_codes="ignore")


def format_single_line(text: str) -> str:
    """Collapse whitespace in `text` to single spaces, and escape control characters."""
    return escape_controls(" ".join(text.split()))


def align_columns(rows: Iterable[Iterable[str]], names: int = 1) -> str:
    """Format `rows` as a table: the first `names` columns left-aligned, the rest right-aligned."""
    cells = [list(map(format_single_line, row)) for row in rows]
    widths = [max(map(measure_width, column)) for column in zip(*cells, strict=True)]

    def pad_cell(cell: str, column: int) -> str:
        space = " " * (widths[column] - measure_width(cell))
        return cell + space if column < names else space + cell

    return "\n".join("  ".join(pad_cell(c, n) for n, c in enumerate(row)).rstrip() for row in cells)
