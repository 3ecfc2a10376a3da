"""Tables with one answer on each row: its question, user, time and, if known, category.

`mlnqa.posts` detects the layout and splits the cells. Rows are then processed by column, because
`read_threads` needs question rows and text, and builds an object per post.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlnqa.errors import DataError, UsageError
from mlnqa.links.collect import CHUNK_ROW_COUNT, Row, iter_chunks
from mlnqa.links.nesting import (
    find_questions_by_category,
    resolve_root_questions,
    select_answers,
    select_answers_by_category,
)
from mlnqa.posts import columns as thread_columns
from mlnqa.posts.files import make_span
from mlnqa.posts.normalization import clean_id, normalize_name
from mlnqa.posts.options import ReaderOptions
from mlnqa.posts.readers.csv.cells import build_row_width_error, iter_numbered_rows
from mlnqa.posts.readers.csv.layout import Layout, find_layout
from mlnqa.posts.readers.csv.table import open_tables
from mlnqa.posts.readers.rows import is_question_type
from mlnqa.posts.readers.stackexchange import get_row_author, is_excluded

_NAMES = thread_columns.ROLES
ROLES = {
    "question": (*_NAMES["thread"], "question", "質問", *_NAMES["parent"]),
    "user": _NAMES["author"],
    **{role: _NAMES[role] for role in ("time", "date", "category", "type", "id")},
    "deleted": ("deletion_date",),
}
REQUIRED_ROLES = ("question", "user", "time")
SYNONYMS = {"thread": "question", "author": "user"}  # as tables of threads call them


def convert_to_thread_options(reading: ReaderOptions) -> ReaderOptions:
    """Return the options with `columns` keyed by the roles of a thread table."""
    roles = {link_role: thread_role for thread_role, link_role in SYNONYMS.items()}
    return replace(reading, columns={roles.get(r, r): c for r, c in reading.columns.items()})


def find_thread_tables(paths: Sequence[Path], reading: ReaderOptions) -> list[Path]:
    """Return the `paths` that contain question rows, or are joined to one that does."""
    if reading.columns.keys() - ROLES.keys() - SYNONYMS.keys():
        return list(paths)
    options, layouts = convert_to_thread_options(reading), {}
    for path in paths:
        with suppress(DataError):  # reported when the table is read
            layout = find_layout(
                path, _NAMES, (), options.columns, options.encoding, options.header
            )
            found = layout.columns.keys()
            if found & {"text", "answer", "title", "earlier"} or found >= {"thread", "question"}:
                layouts[path] = layout
    with suppress(DataError):
        tables = open_tables(list(layouts), None, options) if len(layouts) > 1 else []
        if any(table.shape is None or table.shape.questions for table in tables):
            return list(layouts)
    by_question = "question" in reading.columns
    return [path for path, layout in layouts.items() if _has_question_rows(layout, by_question)]


def _has_question_rows(layout: Layout, by_question: bool) -> bool:
    found = layout.columns
    if found.keys().isdisjoint(("text", "answer")):
        return False
    titles = layout.get_head_cells("title")
    if found.keys() & {"type", "is_question", "parent"} or (any(titles) and not all(titles)):
        return True
    key = layout.names[found.get("thread", found.get("question", 0))]
    return not by_question and not normalize_name(key).startswith(("q", "質問"))


def iter_table_chunks(path: Path, reading: ReaderOptions) -> Iterator[pd.DataFrame]:
    """Yield chunks of the answer rows of `path`, indexed by line number."""
    column_mapping = _normalize_column_roles(reading.columns)
    layout = find_layout(
        path, ROLES, REQUIRED_ROLES, column_mapping, reading.encoding, reading.header
    )
    columns = _select_required_columns(layout.names, layout.columns)

    def chunks(reading: ReaderOptions) -> Iterator[pd.DataFrame]:
        return iter_chunks(_iter_rows(path, layout, reading), columns)

    return _iter_answer_chunks(chunks, layout.names, columns, reading)


def _iter_rows(path: Path, layout: Layout, reading: ReaderOptions) -> Iterator[Row]:
    width, time = len(layout.names), layout.columns["time"]
    header = layout.names[time]
    for line, cells in iter_numbered_rows(path, layout, reading.encoding):
        if len(cells) != width:
            if any(map(str.strip, cells[width:])):
                reading.reject(build_row_width_error(cells, layout, make_span(path, line)))
                continue
            cells = (cells + [""] * width)[:width]
        if cells[time] != header:
            yield line, cells


def iter_frame_chunks(frame: pd.DataFrame, reading: ReaderOptions) -> Iterator[pd.DataFrame]:
    """Yield chunks of the answer rows of `frame`, indexed by row position."""
    names, column_mapping = tuple(map(str, frame.columns)), _normalize_column_roles(reading.columns)
    columns = thread_columns.match_columns(names, ROLES, column_mapping)
    found = thread_columns.match_columns(names, {}, column_mapping)
    for role in (*column_mapping, *REQUIRED_ROLES):
        if role not in (found if role in column_mapping else columns):
            raise DataError(
                f"found no column for {role} among {', '.join(map(repr, names))}",
                hint=f"choose it with columns={{{role!r}: NAME}}",
            )
    columns = _select_required_columns(names, columns)
    frame = frame.iloc[:, list(columns.values())].set_axis(list(columns), axis=1)
    frame = frame.reset_index(drop=True)
    parts = [
        frame.iloc[start : start + 4 * CHUNK_ROW_COUNT]
        for start in range(0, len(frame), 4 * CHUNK_ROW_COUNT)
    ]
    return _iter_answer_chunks(lambda _: iter(parts), names, columns, reading)


def _normalize_column_roles(columns: Mapping[str, str | int]) -> dict[str, str | int]:
    column_mapping = {SYNONYMS.get(role, role): column for role, column in columns.items()}
    for role in column_mapping.keys() - ROLES.keys():
        raise UsageError(f"unknown column role {role!r}", hint=f"choose from {', '.join(ROLES)}")
    return column_mapping


def _has_parents(names: Sequence[str], columns: Mapping[str, int]) -> bool:
    return normalize_name(names[columns["question"]]) in map(normalize_name, _NAMES["parent"])


def _select_required_columns(names: Sequence[str], columns: Mapping[str, int]) -> dict[str, int]:
    needs_id = _has_parents(names, columns) or _is_stackexchange(names, columns)
    return {role: n for role, n in columns.items() if role != "id" or needs_id}


def _is_stackexchange(names: Sequence[str], columns: Mapping[str, int]) -> bool:
    return normalize_name(names[columns["user"]]) == "owneruserid"


def _drop_excluded_posts(chunk: pd.DataFrame) -> pd.DataFrame:
    """Apply the exclusions of a Stack Exchange dump to rows of its table."""
    cells = chunk.reindex(columns=["id", "deleted", "user"]).astype(object)
    keep = [
        not is_excluded(post_id, deletion_date)
        and get_row_author({"OwnerUserId": user}) is not None
        for post_id, deletion_date, user in cells.itertuples(index=False)
    ]
    return chunk.loc[keep]


def _iter_answer_chunks(
    chunks: Callable[[ReaderOptions], Iterator[pd.DataFrame]],
    names: Sequence[str],
    columns: Mapping[str, int],
    reading: ReaderOptions,
) -> Iterator[pd.DataFrame]:
    lenient_options = replace(reading, on_bad=lambda error: None)  # the last pass reports them
    has_parents = _has_parents(names, columns)
    is_nested = has_parents and "id" in columns
    roots_by_category = {}
    if is_nested and "category" in columns:
        roots_by_category = find_questions_by_category(chunks(lenient_options))
    ancestors = (
        resolve_root_questions(lambda: chunks(lenient_options))
        if is_nested and not roots_by_category
        else {}
    )
    for chunk in chunks(reading):
        if roots_by_category:
            chunk = select_answers_by_category(chunk, roots_by_category)
        elif has_parents:
            chunk = select_answers(chunk, ancestors)
        yield _normalize_chunk(
            _drop_excluded_posts(chunk) if _is_stackexchange(names, columns) else chunk
        )


def _normalize_chunk(table: pd.DataFrame) -> pd.DataFrame:
    if "date" in table:
        day, time_text = (table[role].fillna("").astype(str) for role in ("date", "time"))
        is_time_of_day = time_text.str.match(r"\s*(\d\d?:\d\d|$)")
        table = table.assign(time=time_text.mask(is_time_of_day, day + " " + time_text))
    if "type" in table:
        # Here a number may be a code of any kind.
        question_types = [
            k for k in table["type"].unique() if clean_id(k) != "1" and is_question_type(k)
        ]
        table = table.loc[~table["type"].isin(question_types)]
    return table
