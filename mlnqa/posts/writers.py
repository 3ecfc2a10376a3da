"""Serialize threads as JSON Lines."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from mlnqa.posts.thread import RELATION_PROBABILITIES, Post, Relation, Thread
from mlnqa.utils.atomic_write import open_output

# Valid unescaped in JSON, but interpreted by terminals or by `str.splitlines`.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


# The leading columns of a table written with `--rows posts`.
POST_COLUMNS = ("thread", "id", "type", "category", "author", "time", "title", "text", "is_answer")
# The leading columns of `--rows points` and `--rows groups`, which hold no questions.
DIGEST_COLUMNS = {
    "points": ("thread", "point", "people", "text", "replies", "disputes"),
    "groups": (
        *("thread", "id", "group", "people", "best"),
        *("is_answer", "confidence", "author", "time", "text"),
    ),
}


class OutputRecord(dict[str, Any]):
    """A thread record read from a table whose header starts with `POST_COLUMNS`."""


def is_output_header(names: Sequence[str]) -> bool:
    """Return whether the column `names` start with `POST_COLUMNS`, as in mlnqa's own table."""
    return tuple(names[: len(POST_COLUMNS)]) == POST_COLUMNS


def write_threads(threads: Thread | Iterable[Thread], path: str | PathLike[str] | None) -> None:
    """Write `threads` to `path` as JSON Lines. The file is replaced atomically."""
    threads = [threads] if isinstance(threads, Thread) else threads
    with open_output(path) as file:
        file.writelines(format_json_line(build_thread_record(thread)) for thread in threads)


def format_json_line(record: Any) -> str:
    text = json.dumps(record, ensure_ascii=False, default=_to_json_value)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def build_thread_record(thread: Thread) -> dict[str, Any]:
    """Return the JSON form of `thread`."""
    record: dict[str, Any] = {"id": thread.id}
    if thread.category is not None:
        record["category"] = thread.category
    record["question"] = build_post_record(thread.question)
    record["replies"] = [build_post_record(reply) for reply in thread.replies]
    record["relations"] = [_build_relation_record(relation) for relation in thread.relations]
    return _add_extra_fields(record, thread.extra)


def is_mlnqa_output(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is an `OutputRecord`, or has every key that mlnqa always writes.

    Key order is ignored, because the report's JavaScript reorders the keys of corrections.
    """
    if isinstance(record, OutputRecord):
        return True
    if not all(isinstance(record.get(key), list) for key in ("replies", "relations")):
        return False
    return isinstance(record.get("id"), str) and all(
        isinstance(post, dict) and all(isinstance(post.get(key), str) for key in ("id", "text"))
        for post in (record.get("question"), *record["replies"])
    )


def build_post_record(post: Post) -> dict[str, Any]:
    record = {
        "id": post.id,
        "author": post.author,
        "time": post.time and post.time.isoformat(),
        "title": post.title or None,
        "text": post.text,
        "code": post.code or None,
        "is_answer": post.is_answer,
        "confidence": post.confidence,
    }
    known = {name: value for name, value in record.items() if value is not None}
    return _add_extra_fields(known, post.extra)


def _build_relation_record(relation: Relation) -> dict[str, Any]:
    record: dict[str, Any] = {
        "earlier": relation.earlier,
        "later": relation.later,
        "label": relation.label,
    }
    for name in RELATION_PROBABILITIES:
        if (probability := getattr(relation, name)) is not None:
            record[name] = probability
    return record


def _add_extra_fields(record: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in extra.items():
        record.setdefault(name, value)
    return record


def _to_json_value(value: Any) -> Any:
    """Convert a NumPy value to built-in types, and any other `value` to a string."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
