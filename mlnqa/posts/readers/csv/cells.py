"""Split a CSV or TSV file into rows of cells."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from mlnqa.errors import DataError, Span
from mlnqa.posts.limits import build_post_length_error
from mlnqa.posts.readers.csv.layout import Layout
from mlnqa.posts.text_io import iter_lines, make_span, open_text

Rows = Iterator[tuple[int, list[str]]]


def iter_numbered_rows(path: Path, layout: Layout, encoding: str | None) -> Rows:
    """Yield `(start line, cells)` for each row below the header."""
    # TSV is often written without quoting, so a cell may start with an unmatched quote.
    if layout.separator == "\t":
        try:
            deque(_parse_rows(path, layout, encoding, csv.QUOTE_MINIMAL), maxlen=0)
        except DataError:
            return _parse_rows(path, layout, encoding, csv.QUOTE_NONE)
    return _parse_rows(path, layout, encoding, csv.QUOTE_MINIMAL)


def build_row_width_error(cells: list[str], layout: Layout, span: Span) -> DataError:
    message = f"the row has {len(cells)} cells, but the table has {len(layout.names)} columns"
    hint = "a text that holds the separator or a line break needs double quotes"
    return DataError(message, span, hint)


def _parse_rows(path: Path, layout: Layout, encoding: str | None, quoting: Any) -> Rows:
    with open_text(path, encoding) as file:
        texts = map(itemgetter(1), iter_lines(file, path))
        dialect: dict[str, Any] = {"delimiter": layout.separator, "skipinitialspace": True}
        preamble = csv.reader(texts, **dialect)
        deque(islice(preamble, layout.skip), maxlen=0)
        reader = csv.reader(texts, quoting=quoting, strict=True, **dialect)
        line = first = preamble.line_num + 1
        try:
            for cells in reader:
                yield line, cells
                line = first + reader.line_num
        except csv.Error as error:
            span = make_span(path, line)
            if "field limit" in str(error):
                raise build_post_length_error(span) from None
            hint = 'close each quoted cell, and write a quote inside one as ""'
            raise DataError(f"the row's quotes do not pair up ({error})", span, hint) from None
