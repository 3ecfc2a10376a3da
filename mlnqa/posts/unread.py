"""Detect text in fields that no role maps, so that it is not dropped without an error."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mlnqa.errors import DataError, Span
from mlnqa.posts.normalization import quote_value, to_snake_case
from mlnqa.posts.thread import Post

_TEXT_NAME = re.compile(
    r"body|text|content|desc|detail|message|markdown|html|cooked|question|problem|本文|内容|詳細"
)
_ANSWER_NAME = re.compile(r"answer|repl[yi]|respons|solution|completion|output|回答|返信")
_METADATA_NAME = re.compile(
    r"(?:^|[\W_])(?:id|url|link|name|username|author|user|owner|by|account|date|time|at|type"
    r"|format|status|state|reason|licen[cs]e|tags?|labels?|flair|slug|title|category|forum"
    r"|location|signature|excerpt|preview|snippet|meta|metadata)(?:$|[\W_])"
)
_PROSE = re.compile(r"[^\W\d_]\S{0,30}\s+\S{1,30}\s+[^\W\d_]|[ぁ-ヿ一-鿿]{6}")
_WORD = re.compile(r"[^\W\d_]{2}")
_URL = re.compile(r"\w+://\S*")
_HTML = re.compile(r"</?(?:p|div|br)\b")
_MAX_DEPTH = 3


def _is_metadata(name: str) -> bool:
    """Classify `name` by its last word: `user_message` is text, `text_id` is metadata."""
    words = to_snake_case(name).split("_")
    return "flair" in words or bool(_METADATA_NAME.search(words[-1]))


def _iterate_texts(
    fields: Mapping[Any, Any], prefix: str = "", depth: int = _MAX_DEPTH
) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if not isinstance(name, str) or _is_metadata(name):
            continue
        path = prefix + name
        if isinstance(value, dict) and depth:
            yield from _iterate_texts(value, f"{path}.", depth - 1)
        elif isinstance(value, str):
            pattern = _WORD if _TEXT_NAME.search(name.lower()) else _PROSE
            if pattern.search(_URL.sub("", value[:2000])):
                yield path, value


def find_text_field(fields: Mapping[Any, Any]) -> tuple[str, str] | None:
    """Return `(dotted path, value)` of the field most likely to hold a post's text, or None."""
    return max(
        _iterate_texts(fields),
        key=lambda item: (bool(_TEXT_NAME.search(item[0].lower())), len(item[1])),
        default=None,
    )


def find_replies_field(fields: Mapping[Any, Any], depth: int = _MAX_DEPTH) -> str | None:
    """Return the dotted path of a list in `fields` whose items hold text, or None."""
    for name, value in fields.items():
        if not isinstance(name, str) or _is_metadata(name):
            continue
        if isinstance(value, dict) and depth and (path := find_replies_field(value, depth - 1)):
            return f"{name}.{path}"
        if isinstance(value, list) and any(
            find_text_field(item) if isinstance(item, dict) else _is_answer_text(name, item)
            for item in value
        ):
            return name
    return None


def find_answer_field(fields: Mapping[Any, Any]) -> str | None:
    """Return the name of a field that is named like an answer and holds prose, or None."""
    return next((name for name, value in fields.items() if _is_answer_text(name, value)), None)


def _is_answer_text(name: Any, value: Any) -> bool:
    named = isinstance(name, str) and _ANSWER_NAME.search(name.lower()) and not _is_metadata(name)
    return bool(named and isinstance(value, str) and _PROSE.search(value[:2000]))


def build_unread_error(
    problem: str, paths: Mapping[str, str], span: Span | None, text: str = ""
) -> DataError:
    """`paths` maps each role to the unread field that should have it."""
    options = " ".join(f"--column {role}={_quote_path(path)}" for role, path in paths.items())
    names = " and ".join(map(quote_value, paths.values()))
    hint = f"map it with {options}{' --from-html' if _HTML.search(text) else ''}"
    return DataError(f"{problem}, while the text in {names} is not read", span, hint)


def _quote_path(path: str) -> str:
    return path if re.fullmatch(r"[\w.-]+", path) else repr(path)


def build_no_question_error(fields: Mapping[Any, Any], span: Span | None) -> DataError:
    """`fields` are the unmapped fields of a record that has no question."""
    problem, paths = "the thread has no question", {}
    if found := find_text_field(fields):
        parent, _, name = found[0].rpartition(".")
        paths = {"question": parent} if parent else {"question.text": name}
    if replies_path := find_replies_field(fields):
        paths["replies"] = replies_path
    if paths:
        return build_unread_error(problem, paths, span)
    hint = 'a thread is {"question": {"text": "..."}, "replies": [{"text": "..."}]}'
    return DataError(problem, span, hint)


def check_question(
    question: Post,
    replies: Sequence[Post],
    extra: Mapping[str, Any],
    is_positional: bool,
    span: Span | None,
) -> None:
    """Raise if the question is empty, or is merely the first post, and its text is unread."""
    if _has_text(question) and not is_positional:
        return
    if _has_text(question):
        problem = "the first reply would become the question"
        found = find_text_field(extra) or _find_shared_text([question, *replies], 2)
    else:
        problem = "the question is empty"
        found = find_text_field({**extra, **question.extra}) or _find_shared_text(replies, 1)
    if found and not question.text.startswith(found[1].rstrip(".… ")):
        raise build_unread_error(problem, {"question.text": found[0]}, span, found[1])


def _find_shared_text(posts: Sequence[Post], min_count: int) -> tuple[str, str] | None:
    """Return `(name, value)` of a text field that is identical in all `posts`, or None."""
    if len(posts) < min_count:
        return None
    shared = {
        name: value
        for name, value in posts[0].extra.items()
        if isinstance(value, str)
        and (_TEXT_NAME.search(name.lower()) or value.rstrip().endswith(tuple(".?!。？")))
        and _PROSE.search(value[:2000])
        and all(_has_text(post) and post.extra.get(name) == value for post in posts)
    }
    return find_text_field(shared)


def check_replies(replies: Sequence[Post], fields: Mapping[str, Any], span: Span | None) -> None:
    """Raise if no reply has text, and a reply's unread field or one of `fields` holds it."""
    if any(map(_has_text, replies)):
        return
    for reply in replies:
        if found := find_text_field(reply.extra):
            raise build_unread_error("every reply is empty", {"text": found[0]}, span, found[1])
    if replies:
        return
    if path := find_replies_field(fields):
        raise build_unread_error("the thread has no replies", {"replies": path}, span)
    if name := find_answer_field(fields):
        raise build_unread_error("the thread has no replies", {"answer": name}, span, fields[name])


def check_repeated_text(question: Post, replies: Sequence[Post], span: Span | None) -> None:
    """Raise if every reply repeats the question's text, and an unread field holds its own."""
    if replies and question.text and all(reply.text == question.text for reply in replies):
        distinct_fields = {k: v for k, v in replies[0].extra.items() if v != question.extra.get(k)}
        if found := find_text_field(distinct_fields):
            problem = "every reply repeats the question"
            raise build_unread_error(problem, {"text": found[0]}, span, found[1])


def _has_text(post: Post) -> bool:
    return bool(post.code or post.text.strip())
