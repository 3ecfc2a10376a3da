"""Convert a table row or a flat JSON object to a post."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from mlnqa.errors import DataError, Span
from mlnqa.posts.columns import ROLES, match_columns
from mlnqa.posts.fields import find_nested_replies
from mlnqa.posts.markup import split_html
from mlnqa.posts.normalization import (
    clean_flag,
    clean_id,
    clean_key,
    clean_text,
    normalize_name,
    parse_cell,
    to_snake_case,
)
from mlnqa.posts.options import PARENT_KEY, SPAN_KEY, ReaderOptions
from mlnqa.posts.readers.grouping import Row
from mlnqa.posts.readers.stackexchange import (
    ANSWER,
    QUESTION,
    get_row_author,
    is_excluded,
    split_tags,
)
from mlnqa.posts.writers import is_output_header

_QUESTION_TYPES = frozenset({"question", "q", "1", "topic", "op", "質問"})
_REPLY_TYPES = frozenset({"answer", "a", "2", "reply", "comment", "response", "回答", "返信"})
_ANSWER_HEADERS = re.compile("^(answer|reply|回答)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d.*")
_NESTED = ("question", "replies", "answers", "posts")
_QUESTION_ROLES = {"asker": "author", "asked": "time"}
_POST_ROLES = ("author", "time", "title", "text", "code", "is_answer", "confidence")


class RowShape:
    """The column roles of one table, and the conversion of its rows to posts."""

    def __init__(
        self,
        names: Sequence[str],
        columns: Mapping[str, int],
        html: bool,
        questions: bool = False,
        prose_roles: Collection[str] = ("question",),  # roles whose cells hold prose
    ) -> None:
        header = {role: normalize_name(names[n]) for role, n in columns.items()}
        columns = {r: n for r, n in columns.items() if r not in ("earlier", "later", "label")}
        # In mlnqa's own table, a parent column is an extra field, already in its final form.
        self._is_output = is_output_header(names)
        if self._is_output:
            columns.pop("parent", None)
        if "text" in columns and "question" not in columns and "answer" in prose_roles:
            columns["question"] = columns.pop("text")  # as in title,body,answer
        elif columns.keys() >= {"question", "text"}:
            _resolve_question_column(columns, questions, "question" not in prose_roles)
        has_question_and_answer = "answer" in columns and not columns.keys().isdisjoint(
            ("question", "title")
        )
        self.paired = has_question_and_answer and "text" not in columns
        for role in ("answer", "question"):
            if role in columns and "text" not in columns:
                columns["text"] = columns.pop(role)
                questions = questions or role == "question"
        grouped = bool(columns.keys() & {"thread", "parent"})
        # True if all rows are questions, False if all are answers, None if mixed.
        self.questions: bool | None = None
        if not self.paired and (questions or not grouped):
            self.questions = True
        elif any(_ANSWER_HEADERS.match(header.get(role, "")) for role in ("id", "answer")):
            self.questions = False
        for question_role, post_role in _QUESTION_ROLES.items() if self.questions else ():
            if question_role in columns:
                columns[post_role] = columns.pop(question_role)
        if not self.paired:
            columns = {
                r: n
                for r, n in columns.items()
                if r not in ("question", "answer", *_QUESTION_ROLES)
            }
        self.columns = columns
        self.decimal_comma = False
        self._row_id_is_thread = self.paired and not grouped and header.get("id") == "id"
        self._extra = {
            to_snake_case(name): n
            for n, name in enumerate(names)
            if name and (n not in columns.values() or n == columns.get("type"))
        }
        # Indices of the columns that may be numeric.
        self.numeric = [
            *self._extra.values(),
            *(n for r, n in columns.items() if r == "confidence"),
        ]
        self._indexes = {normalize_name(name): n for n, name in enumerate(names)}
        self._stack_exchange = header.get("text") == "body" and any(
            name in self._indexes for name in ("owneruserid", "posttypeid")
        )
        self._html = html or self._stack_exchange

    def parse_row(
        self, cells: Sequence[Any], span: Span, has_question_table: bool = False
    ) -> Row | None:
        """Convert `cells` to a `Row`, or return None for an excluded Stack Exchange post."""
        try:
            if self._stack_exchange:
                return self._build_stack_exchange_row(cells, span, has_question_table)
            return self._build_row(cells, span, has_question_table)
        except ValueError as error:
            raise DataError(str(error), span) from None

    def _build_stack_exchange_row(
        self, cells: Sequence[Any], span: Span, has_question_table: bool
    ) -> Row | None:
        cell = {name: cells[n] for name, n in self._indexes.items()}
        post_type = clean_key(cell.get("posttypeid"))
        if post_type not in ("", QUESTION, ANSWER) or is_excluded(
            cell.get("id"), cell.get("deletiondate")
        ):
            return None
        row = self._build_row(cells, span, has_question_table)
        post = row.post
        post["author"] = get_row_author({"OwnerUserId": post.get("author", "")})
        if isinstance(post.get("tags"), str):
            post["tags"] = split_tags(post["tags"])
        for name in ("accepted_answer_id", "acceptedanswerid"):
            post.pop(name, None)
        row.accepted_id = clean_key(cell.get("acceptedanswerid"))
        if row.is_question is False:
            post["posted_as"] = "answer"
            if "acceptedanswerid" in cell:
                post["accepted"] = False
        return row

    def _build_row(self, cells: Sequence[Any], span: Span, has_question_table: bool) -> Row:
        cell = {role: cells[n] for role, n in self.columns.items()}
        thread, parent, post_id = (clean_key(cell.get(role)) for role in ("thread", "parent", "id"))
        post = self._build_post(cell, post_id, span)
        extra = (
            (name, parse_cell(cells[n], self.decimal_comma)) for name, n in self._extra.items()
        )
        post |= {name: value for name, value in extra if value is not None and name not in post}
        if self._is_output and "parent" in post:
            post["parent"] = clean_text(cells[self._extra["parent"]])
        elif parent:
            post[PARENT_KEY] = parent
        row = Row(thread, post, category=cell.get("category"))
        if self.paired:
            return self._attach_question(row, cell, span)
        row.is_root = "parent" in cell and parent in ("", "0", "-1", post_id)
        if (marked := clean_flag(cell.get("is_question"), "is_question")) is not None:
            row.is_question = marked
        elif (marked := is_question_type(cell.get("type"))) is not None:
            row.is_question = marked
            post.pop(next(n for n in self._extra if self._extra[n] == self.columns["type"]), None)
        elif self.questions or has_question_table:
            row.is_question = bool(self.questions)
        elif "parent" in cell and not thread:
            row.is_question = row.is_root
        elif self.questions is False:  # a row without an answer id may still be the question
            row.is_question = "id" in cell and not post_id
        if not thread:
            row.thread = post_id if row.is_question else parent
            row.is_child = not row.is_question
        if not row.thread:
            hint = "every row needs its thread's id; choose the column with --column thread=NAME"
            raise DataError("the row does not say which thread it belongs to", span, hint)
        if len(cell) > 3 and not any(v not in (None, "") for r, v in cell.items() if r != "thread"):
            raise DataError("the row has a thread id, but no post", span)
        return row

    def _attach_question(self, row: Row, cell: Mapping[str, Any], span: Span) -> Row:
        question_fields = {
            post_role: cell[question_role]
            for question_role, post_role in _QUESTION_ROLES.items()
            if question_role in cell
        }
        title = clean_text(row.post.pop("title", None))
        row.question = (
            self._convert_text(cell.get("question"), span) | question_fields | {"title": title}
        )
        if not row.thread:
            row.thread = f"{title}\n{clean_text(cell.get('question'))}".strip()
            row.name = row.post.pop("id") if self._row_id_is_thread else ""
        if not row.thread:
            hint = "repeat the question on each of its rows: a merged cell is saved on one only"
            raise DataError("the row has an answer, but no question", span, hint)
        return row

    def _build_post(self, cell: Mapping[str, Any], post_id: str, span: Span) -> dict[Any, Any]:
        post: dict[Any, Any] = {role: cell[role] for role in _POST_ROLES if role in cell}
        if "date" in cell:
            time_of_day = clean_id(cell.get("time"))
            if not time_of_day or _TIME_OF_DAY.fullmatch(time_of_day):
                post["time"] = f"{clean_text(cell['date'])} {time_of_day}"
        post["confidence"] = parse_cell(post.get("confidence"), self.decimal_comma)
        return post | self._convert_text(cell.get("text"), span) | {"id": post_id, SPAN_KEY: span}

    def _convert_text(self, text: Any, span: Span) -> dict[str, Any]:
        if not self._html:
            return {"text": text}
        return split_html(clean_text(text), span, structured=not self._stack_exchange)


def _resolve_question_column(columns: dict[str, int], is_question_table: bool, is_id: bool) -> None:
    """Reassign `question` in `columns`, which also has `text`: thread id, title or question
    text.
    """
    if is_id or ("answer" not in columns and columns.keys() & {"type", "is_question", "parent"}):
        if not columns.keys() & {"thread", "parent"}:
            columns["thread"] = columns.pop("question")
    elif is_question_table:
        columns.setdefault("title", columns.pop("question"))
    else:
        columns.setdefault("answer", columns.pop("text"))


def is_question_type(kind: Any) -> bool | None:
    """Return whether the post type `kind` denotes a question, or None if it is unrecognized."""
    key = normalize_name(clean_id(kind))
    return key in _QUESTION_TYPES if key in _QUESTION_TYPES or key in _REPLY_TYPES else None


def find_row_shape(value: Any, options: ReaderOptions) -> RowShape | None:
    """Return the `RowShape` of `value` if it is a flat post, or None if it is a whole thread."""
    if not isinstance(value, dict) or "replies" in value or "replies" in options.columns:
        return None
    if value.get("children") and find_nested_replies(value):
        return None
    if any(
        isinstance(item, dict | list) and normalize_name(key) in _NESTED
        for key, item in value.items()
    ):
        return None
    chosen = tuple(item for item in options.columns.items() if "." not in item[0])
    return _infer_json_shape(tuple(value), chosen, bool(options.html))


@lru_cache(maxsize=64)
def _infer_json_shape(
    names: tuple[str, ...], chosen: tuple[tuple[str, str | int], ...], html: bool
) -> RowShape | None:
    columns = match_columns(names, ROLES, dict(chosen))
    found = columns.keys()
    is_row = "answer" in found or ("text" in found and found & {"thread", "parent", "type"})
    return RowShape(names, columns, html) if is_row else None
