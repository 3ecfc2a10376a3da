"""Group an unordered stream of posts into threads, using a temporary database."""

import pickle
import sqlite3
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mlnqa.errors import DataError, MlnqaWarning, Span
from mlnqa.posts.limits import build_reply_limit_error
from mlnqa.posts.normalization import REPLY_SUBJECT, quote_value
from mlnqa.posts.options import SPAN_KEY, ReaderOptions, Record
from mlnqa.posts.temp_database import open_temp_database
from mlnqa.posts.unread import find_answer_field

_BATCH_BYTES = 1 << 19


@dataclass
class Row:
    thread: str
    post: dict[Any, Any]
    is_question: bool | None = None  # None: inferred when the thread is built
    category: Any = None
    is_child: bool = False  # `thread` names its parent, which may itself be a reply
    question: dict[Any, Any] | None = None  # set if each row holds a question and an answer
    is_root: bool = False  # the table has a parent column, and this row's is empty
    name: str | None = None  # the thread id, if it differs from the key `thread`
    accepted_id: str = ""  # of a question: the id of its accepted answer


@contextmanager
def open_grouper(options: ReaderOptions) -> Iterator[Grouper]:
    with open_temp_database(
        "CREATE TABLE posts (thread TEXT, id TEXT, is_question, is_child);"
        "CREATE TABLE contents (row BLOB)"  # a separate table keeps the sort small
    ) as database:
        yield Grouper(database, options)


class Grouper:
    def __init__(self, database: sqlite3.Connection, options: ReaderOptions) -> None:
        self._database, self._options = database, options
        self._post_counts: Counter[str] = Counter()  # by thread, to enforce max_replies early
        self._keys: list[tuple[Any, ...]] = []
        self._contents: list[tuple[bytes]] = []
        self._pending_bytes = 0

    def add(self, row: Row) -> None:
        if len(self._post_counts) > 10_000:
            self._post_counts.clear()
        self._post_counts[row.thread] += 1
        max_replies = self._options.max_replies
        if (
            max_replies is not None
            and self._post_counts[row.thread] > max_replies + 1
            and not self._options.on_bad
        ):
            raise build_reply_limit_error(max_replies, row.post[SPAN_KEY])
        self._keys.append((row.thread, row.post.get("id"), row.is_question, row.is_child))
        self._contents.append((packed := _serialize_row(row),))
        self._pending_bytes += len(packed)
        if self._pending_bytes > _BATCH_BYTES:
            self._flush_batch()

    def _flush_batch(self) -> None:
        self._database.executemany("INSERT INTO posts VALUES (?, ?, ?, ?)", self._keys)
        self._database.executemany("INSERT INTO contents VALUES (?)", self._contents)
        self._keys, self._contents, self._pending_bytes = [], [], 0

    def iter_records(self) -> Iterator[Record]:
        """Yield the thread records in the input order of their questions."""
        self._flush_batch()
        self._database.execute("CREATE INDEX by_thread ON posts (thread, is_question)")
        self._resolve_parents()
        max_replies = self._options.max_replies
        orphan_count, first_orphan = 0, None
        for (thread,) in self._database.execute(
            "SELECT thread FROM posts GROUP BY thread"
            " ORDER BY coalesce(min(CASE WHEN is_question THEN rowid END), min(rowid))"
        ):
            stored = self._database.execute(
                "SELECT row FROM contents WHERE rowid IN"
                " (SELECT rowid FROM posts WHERE thread = ? ORDER BY is_question DESC LIMIT ?)"
                " ORDER BY rowid",
                (thread, -1 if max_replies is None else max_replies + 2),  # one over the limit
            )
            rows = [_deserialize_row(row) for (row,) in stored]
            try:
                record, span = _build_record(thread, rows)
            except DataError as error:
                self._options.reject(error)
                continue
            if record.get("question", {}) is None:
                if not orphan_count and not self._has_questions():
                    hint = "give the file of questions too, or name the columns with --column"
                    raise DataError("the file holds answers, but no questions", span, hint)
                orphan_count, first_orphan = orphan_count + 1, first_orphan or span
                record["question"] = {"text": ""}
            yield record, span
        if orphan_count:
            message = (
                f"{first_orphan}: the question is missing from {orphan_count:,} of the threads"
            )
            warnings.warn(f"{message}; their answers are kept", MlnqaWarning, stacklevel=2)

    def _has_questions(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM posts WHERE is_question").fetchone())

    def _resolve_parents(self) -> None:
        """Assign nested replies to their root question by pointer jumping."""
        if not self._database.execute("SELECT 1 FROM posts WHERE is_child").fetchone():
            return
        self._database.execute("CREATE INDEX by_id ON posts (id, is_child)")
        for _ in range(20):  # covers 2**20 levels, and terminates on cycles
            moved = self._database.execute(
                "UPDATE posts SET thread = parent.thread FROM posts AS parent"
                " WHERE posts.is_child AND parent.is_child AND parent.id = posts.thread"
                " AND parent.thread != posts.thread AND NOT EXISTS"
                " (SELECT 1 FROM posts AS q WHERE q.thread = posts.thread AND q.is_question = 1)"
            )
            if not moved.rowcount:
                return


def _serialize_row(row: Row) -> bytes:
    """Pickle `row` as built-in types, which is several times faster than as objects."""
    span = row.post[SPAN_KEY]
    return pickle.dumps(
        vars(row) | {"post": row.post | {SPAN_KEY: (span.file, span.line, span.column)}}
    )


def _deserialize_row(packed: bytes) -> Row:
    row = Row(**pickle.loads(packed))
    row.post[SPAN_KEY] = Span(*row.post[SPAN_KEY])
    return row


def _build_record(thread: str, rows: list[Row]) -> tuple[dict[str, Any], Span]:
    questions = [row for row in rows if row.is_question] or _infer_question(rows)
    if len(questions) > 1:
        message = f"the question id {quote_value(thread)} is repeated"
        first, second = (row.post[SPAN_KEY] for row in questions[:2])
        hint = "a row is a question if it has no parent, or its type is question, Q or 1"
        raise DataError(f"{message}: {first} is that thread's question already", second, hint)
    head = (questions or rows)[0]
    record: dict[str, Any] = {
        "id": thread if head.name is None else head.name,
        "category": head.category or next((row.category for row in rows if row.category), None),
    }
    if questions:
        record["question"] = head.post
        record["replies"] = [row.post for row in rows if row is not head]
        for reply in record["replies"] if head.accepted_id else ():
            reply["accepted"] = reply["id"] == head.accepted_id
    elif head.question:
        # A merged spreadsheet cell is exported in only one of its rows.
        asked = (row.question for row in rows if row.question and row.question["text"])
        record["question"] = next(asked, head.question)
        answers = [row.post for row in rows if row.post["text"] or row.post.get("code")]
        # Drop rows without an answer, unless `check_replies` must report their unread text.
        record["replies"] = answers or [row.post for row in rows if find_answer_field(row.post)]
    elif all(row.is_question is False for row in rows):
        record["question"], record["replies"] = None, [row.post for row in rows]
    else:
        record["posts"] = [row.post for row in rows]
    return record, head.post[SPAN_KEY]


def _infer_question(rows: list[Row]) -> list[Row]:
    """Return the only unmarked row with a distinct title or without a parent, or an empty list."""
    unmarked = [row for row in rows if row.is_question is None]
    titles = [str(row.post.get("title") or "").strip() for row in unmarked]
    titled = [
        row
        for row, title in zip(unmarked, titles, strict=True)
        if title
        and not ((prefix := REPLY_SUBJECT.match(title)) and title[prefix.end() :] in titles)
    ]
    roots = [row for row in unmarked if row.is_root]
    return next((found for found in (titled, roots) if len(found) == 1), [])
