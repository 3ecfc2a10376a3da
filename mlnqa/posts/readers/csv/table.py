"""CSV and TSV: posts, questions, answers or relations, one on each row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from mlnqa.errors import DataError, MlnqaError, Span, UsageError
from mlnqa.posts.columns import ROLES, parse_column_number
from mlnqa.posts.normalization import clean_id, normalize_name
from mlnqa.posts.options import ReaderOptions, Record
from mlnqa.posts.readers.base import TABLE_SUFFIXES, ThreadReader
from mlnqa.posts.readers.csv.cells import build_row_width_error, iter_numbered_rows
from mlnqa.posts.readers.csv.layout import Layout, build_missing_column_error, find_layout
from mlnqa.posts.readers.csv.totals import is_totals_row
from mlnqa.posts.readers.grouping import open_grouper
from mlnqa.posts.readers.rows import RowShape
from mlnqa.posts.text_io import make_span
from mlnqa.posts.writers import DIGEST_COLUMNS, OutputRecord, is_output_header
from mlnqa.utils.compression import strip_compression_suffix
from mlnqa.utils.csv_escape import unescape_cell

_QUESTION_PREFIX = "question."
# A post's own id in one export, and a foreign key to the table of questions in another.
_FOREIGN_KEYS = ("postid", "submissionid", "storyid", "issueid", "ticketid", "messageid")
_NUMBERED_ANSWER = re.compile(r"(answer|reply|回答)\d*")
_WORDS = re.compile(r"[\s?？。ぁ-ん]")
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|[\d.\s]+,(\d\d?|\d{4,}))")


@dataclass(frozen=True)
class Table:
    path: Path
    layout: Layout
    shape: RowShape | None  # None for a table of relations

    def rows(self, options: ReaderOptions) -> Iterator[tuple[list[str], Span]]:
        """Yield `(cells, span)`, padded to the header width. Skip empty, header and totals rows."""
        width, needed = len(self.layout.names), self.layout.columns
        name = make_span(self.path).file
        for line, cells in iter_numbered_rows(self.path, self.layout, options.encoding):
            if not any(map(str.strip, cells)) or tuple(cells) == self.layout.names:
                continue
            if is_totals_row(cells, self.layout):
                continue
            span = Span(name, line)
            if any(map(str.strip, cells[width:])) or len(cells) <= needed.get("text", 1):
                options.reject(build_row_width_error(cells, self.layout, span))
            else:
                yield [*map(unescape_cell, cells[:width]), *[""] * (width - len(cells))], span


def open_tables(
    paths: Sequence[Path], questions: Path | None, options: ReaderOptions
) -> list[Table]:
    for role in options.columns:
        if role.removeprefix(_QUESTION_PREFIX) not in ROLES and role != "replies":
            raise UsageError(f"no column can be {role!r}", hint=f"choose from {', '.join(ROLES)}")
        if role.startswith(_QUESTION_PREFIX) and questions is None and role != "question.text":
            raise UsageError(f"the column {role} needs --questions FILE")
    tables = [_open_table(path, path == questions, len(paths) > 1, options) for path in paths]
    tables = [_resolve_foreign_key(table, tables, questions, options) for table in tables]
    for role, choice in options.columns.items() if tables else ():
        headers = {normalize_name(name) for table in tables for name in table.layout.names}
        if parse_column_number(choice) is None and normalize_name(str(choice)) not in headers:
            first = tables[0]
            raise build_missing_column_error(first.path, repr(choice), role, first.layout.names, 0)
    return tables


def _resolve_foreign_key(
    table: Table, tables: Sequence[Table], questions: Path | None, options: ReaderOptions
) -> Table:
    """Reopen `table` with a column such as `post_id` as the thread id, if it has question ids."""
    if not table.shape or "thread" in table.layout.columns or table.path == questions:
        return table
    lenient_options = options.ignore_errors()
    for index, name in enumerate(table.layout.names):
        if normalize_name(name) not in _FOREIGN_KEYS:
            continue
        keys = {clean_id(cells[index]) for cells in table.layout.head if len(cells) > index} - {""}
        for other in tables:
            if not (other.shape and other.shape.questions):
                continue
            id_index = other.shape.columns.get("thread", other.shape.columns.get("id"))
            if id_index is None or _rank_questions(other, questions) <= _rank_questions(
                table, questions
            ):
                continue
            if any(clean_id(cells[id_index]) in keys for cells, _ in other.rows(lenient_options)):
                columns = {**options.columns, "thread": name}
                return _open_table(table.path, False, True, replace(options, columns=columns))
    return table


def _rank_questions(table: Table, questions: Path | None) -> tuple[bool, bool, int]:
    """Return a sort key: of two tables that share ids, the greater holds the questions."""
    id_count = sum(
        normalize_name(name) in (*_FOREIGN_KEYS, "commentid", "replyid", "answerid")
        for name in table.layout.names
    )
    is_named = table.path == questions or _has_questions_filename(table.path)
    return is_named, "title" in table.layout.columns, -id_count


def _open_table(
    path: Path, is_questions: bool, has_multiple_tables: bool, options: ReaderOptions
) -> Table:
    layout = _detect_layout(path, is_questions, has_multiple_tables, options)
    found = layout.columns.keys()
    if found >= {"earlier", "later"}:
        _require_columns(path, layout, {"thread": ("thread", "question"), "label": ("label",)})
        return Table(path, layout, None)
    answers = [name for name in layout.names if _NUMBERED_ANSWER.fullmatch(normalize_name(name))]
    if len(answers) > 1 and not options.columns.keys() & {"answer", "text"}:
        hint = "put each answer on a row of its own, beside its question"
        raise DataError("the answers are in several columns", make_span(path, layout.skip), hint)
    # Among several tables, questions.csv holds questions unless it has both thread and post ids.
    is_questions |= (
        has_multiple_tables and _has_questions_filename(path) and not found >= {"thread", "id"}
    )
    is_questions &= not found & {"parent", "type", "is_question"} or path == options.questions
    prose_roles = [role for role in found if any(map(_WORDS.search, layout.get_head_cells(role)))]
    shape = RowShape(layout.names, layout.columns, bool(options.html), is_questions, prose_roles)
    if not (has_multiple_tables or is_questions or shape.paired):
        _require_columns(path, layout, {"thread": ("thread", "parent", "question")})
    if not (has_multiple_tables and shape.questions and "title" in found):
        _require_columns(path, layout, {"text": ("text", "question", "answer")})
    table = Table(path, layout, shape)
    # Locales with a decimal comma use another cell separator.
    if layout.separator != "," and shape.numeric:
        rows = table.rows(options.ignore_errors())
        numbers = (cells[n] for cells, _ in rows for n in shape.numeric)
        shape.decimal_comma = any(map(_DECIMAL_COMMA.fullmatch, numbers))
    return table


def _has_questions_filename(path: Path) -> bool:
    stem = normalize_name(strip_compression_suffix(path).stem)
    return ("question" in stem or "質問" in stem) and not ("answer" in stem or "回答" in stem)


def _detect_layout(
    path: Path, is_questions: bool, has_multiple_tables: bool, options: ReaderOptions
) -> Layout:
    roles = dict(ROLES)
    chosen: dict[str, str | int] = {}
    for role, choice in options.columns.items():
        if role == "replies":  # only JSON has lists
            continue
        if role.startswith(_QUESTION_PREFIX):
            if is_questions:
                chosen[role.removeprefix(_QUESTION_PREFIX)] = choice
        elif (
            has_multiple_tables and parse_column_number(choice) is None
        ):  # it may be meant for another table
            roles = {role: (), **roles, **{role: (str(choice), *ROLES[role])}}
        elif not is_questions:
            chosen[role] = choice
    for role, alternative in (("text", "answer"), ("answer", "text")):
        if role in chosen:  # both roles supply the post's text
            del roles[alternative]
    layout = (
        _detect_relations_layout(path, roles, options) if has_multiple_tables and chosen else None
    )
    return layout or find_layout(path, roles, (), chosen, options.encoding, options.header)


def _detect_relations_layout(
    path: Path, roles: Mapping[str, Sequence[str]], options: ReaderOptions
) -> Layout | None:
    """Return the layout of a relation table, ignoring `options.columns`, or None for other
    tables.
    """
    try:
        return find_layout(path, roles, ("earlier", "later"), encoding=options.encoding)
    except DataError:
        return None


def _require_columns(path: Path, layout: Layout, expected: Mapping[str, Sequence[str]]) -> None:
    for role, any_of in expected.items():
        if layout.columns.keys().isdisjoint(any_of):
            raise build_missing_column_error(path, f"for {role}", role, layout.names, layout.skip)


def _check_not_digest_table(table: Table) -> None:
    """Reject mlnqa's own table of points or groups, whose first reply would become the question."""
    if table.layout.columns.keys() & {"question", "type", "is_question"}:
        return
    for row_type, columns in DIGEST_COLUMNS.items():
        if table.layout.names[: len(columns)] == columns:
            raise DataError(
                f"this table was written with --rows {row_type}, and holds no questions",
                make_span(table.path, table.layout.skip),
                "to correct labels in a spreadsheet, write --rows posts and --rows relations",
            )


class CsvReader(ThreadReader):
    suffixes = TABLE_SUFFIXES

    def matches_format(self, path: Path, header: str) -> bool:
        return True

    def prepare_files(
        self,
        paths: Sequence[Path],
        questions: Path | None,
        options: ReaderOptions,
        stack: ExitStack,
    ) -> Sequence[Path]:
        """If a table holds only questions, join all post tables under the first one's path."""
        if questions and questions not in paths:
            raise UsageError(f"--questions takes a CSV or TSV file, and {questions} is neither")
        tables = open_tables(paths, questions, options)
        post_tables = [(table, table.shape) for table in tables if table.shape]
        self._relation_tables = [table for table in tables if not table.shape]
        self._has_question_table = any(shape.questions for _, shape in post_tables)
        if self._has_question_table:
            self._groups = {post_tables[0][0].path: post_tables}
        else:
            for table, _ in post_tables:
                _check_not_digest_table(table)
            self._groups = {table.path: [(table, shape)] for table, shape in post_tables}
        return list(self._groups)

    def read_records(self, path: Path, options: ReaderOptions) -> Iterator[Record]:
        with open_grouper(options) as grouper:
            for table, shape in self._groups[path]:
                for cells, span in table.rows(options):
                    try:
                        if row := shape.parse_row(cells, span, self._has_question_table):
                            grouper.add(row)
                    except MlnqaError as error:
                        options.reject(error)
            is_output = all(is_output_header(table.layout.names) for table, _ in self._groups[path])
            for record, span in grouper.iter_records():
                yield OutputRecord(record) if is_output else record, span

    def read_relations(self, options: ReaderOptions) -> Iterator[Record] | None:
        return self._iter_relations(options) if self._relation_tables else None

    def _iter_relations(self, options: ReaderOptions) -> Iterator[Record]:
        for table in self._relation_tables:
            for cells, span in table.rows(options):
                record = {role: cells[index] for role, index in table.layout.columns.items()}
                yield {"thread": record.get("question"), **record}, span
