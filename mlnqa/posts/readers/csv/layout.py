"""Detect a table's separator, header row and column roles."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mlnqa.errors import DataError
from mlnqa.posts.columns import match_columns, parse_column_number
from mlnqa.posts.normalization import quote_value
from mlnqa.posts.text_io import make_span, open_text

_SEPARATORS = ",\t;|"
_HEAD_ROWS = 40
_HEAD_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class Layout:
    separator: str
    skip: int  # rows above the first row of data, the header and empty ones included
    names: tuple[str, ...]  # "column_1" and so on where there is no header
    columns: dict[str, int]  # the zero-based column index of each detected role
    head: list[list[str]]  # the first rows of data

    def get_head_cells(self, role: str) -> list[str]:
        """Return the cells of `role`'s column in `head`, used to infer the column's content
        type.
        """
        n = self.columns.get(role, len(self.names))
        return [cells[n].strip() for cells in self.head if len(cells) > n and any(cells)]


def find_layout(
    path: Path,
    roles: Mapping[str, Sequence[str]],
    required: Sequence[str] = (),
    chosen: Mapping[str, str | int] | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Layout:
    """Detect the layout of `path`. The header is the row that matches the most `roles`.

    `chosen` maps roles to column names or numbers. Raise `DataError` if one of these columns,
    or one for a role in `required`, is missing.
    """
    chosen = chosen or {}
    with open_text(path, encoding) as file:
        head = file.read(_HEAD_CHARACTERS)
    heads = {separator: list(_parse_head_rows(head, separator)) for separator in _SEPARATORS}
    named = {role: choice for role, choice in chosen.items() if parse_column_number(choice) is None}
    matches, separator, row = max(
        (
            (len(match_columns(cells, roles, named)), separator, row)
            for separator, rows in heads.items()
            for row, cells in enumerate(rows)
        ),
        key=lambda candidate: (candidate[0], -candidate[2]),
        default=(0, ",", 0),
    )
    if matches >= 2 and header is not False:
        header = True
    else:
        separator, row = _find_first_full_row(heads)
    if not heads[separator]:
        raise DataError("the file is empty", make_span(path))
    cells = heads[separator][row]
    if header is None and len(named) < len(chosen):
        header = bool(named) or _is_header(path, heads[separator][row:], chosen)
    if header is False:
        names = tuple(f"column_{n + 1}" for n in range(len(cells)))
    else:
        names = tuple(cell.strip() for cell in cells)
    columns = match_columns(names, roles, chosen)
    found = match_columns(names, {}, chosen)
    for role in (*chosen, *required):
        if role not in (found if role in chosen else columns):
            expected = (
                f"{quote_value(chosen[role])} for {role}" if role in chosen else f"for {role}"
            )
            raise build_missing_column_error(path, expected, role, names, row + 1)
    skip = row + (header is not False)
    return Layout(separator, skip, names, columns, heads[separator][skip:])


def build_missing_column_error(
    path: Path, expected: str, role: str, names: Sequence[str], line: int
) -> DataError:
    return DataError(
        f"found no column {expected} among {', '.join(map(quote_value, names[:20]))}",
        make_span(path, line),
        f"choose it by name or number, as in --column {role}=2",
    )


def _parse_head_rows(head: str, separator: str) -> Iterator[list[str]]:
    rows = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # reported by the main pass
        yield from islice(rows, _HEAD_ROWS)


def _find_first_full_row(heads: Mapping[str, list[list[str]]]) -> tuple[str, int]:
    """Return the separator that yields the most rows of equal width, and the first one's index."""
    best = (0, 0, ",", 0)
    for separator, rows in heads.items():
        filled = [(n, cells) for n, cells in enumerate(rows) if sum(map(bool, cells)) > 1]
        for width, count in Counter(len(cells) for _, cells in filled).most_common(1):
            first = next(n for n, cells in filled if len(cells) == width)
            best = max(best, (count, width, separator, first))
    return best[2:]


def _is_header(path: Path, rows: list[list[str]], chosen: Mapping[str, str | int]) -> bool:
    """Return whether the first row's digit pattern differs from the rest in the `chosen`
    columns.
    """
    differs = False
    for position in match_columns(rows[0], {}, chosen).values():
        first, *rest = (re.sub(r"\d+", "0", row[position]) for row in rows if len(row) > position)
        if "0" in first and first in rest:
            return False
        differs |= bool(rest) and all("0" in shape for shape in rest if shape)
    if not differs:
        message = "cannot determine whether the first row is a header"
        raise DataError(message, make_span(path, 1), "pass --header or --no-header")
    return True
