"""Map the keys of a JSON thread record to canonical field names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from mlnqa.posts.columns import ROLES
from mlnqa.posts.limits import MAX_NESTING
from mlnqa.posts.normalization import clean_json, normalize_name, quote_value
from mlnqa.posts.options import LEVEL_KEY, PARENT_KEY, SPAN_KEY, Record
from mlnqa.posts.unread import find_text_field

SplitFields = tuple[Mapping[Any, Any], dict[str, Any]]  # (known fields, extra fields)


class FieldSchema:
    """Case-insensitive field names of one object type. `synonyms` are in priority order."""

    def __init__(self, names: str, **synonyms: Sequence[str]) -> None:
        self._names = {*names.split(), SPAN_KEY, PARENT_KEY, LEVEL_KEY}
        aliases = [(n, alias) for n in names.split() for alias in (n, *synonyms.get(n, ()))]
        self._ranked: dict[str, tuple[int, str]] = {}
        for rank, (name, alias) in enumerate(aliases):
            self._ranked.setdefault(normalize_name(alias), (rank, name))

    def split(self, record: Mapping[Any, Any]) -> SplitFields:
        if record.keys() <= self._names:
            return record, {}
        known = {key: value for key, value in record.items() if key in self._names}
        extra = {key: value for key, value in record.items() if key not in self._names}
        alias = [
            (found, key) for key in extra if (found := self._ranked.get(normalize_name(str(key))))
        ]
        for (_, name), key in sorted(alias):
            if name not in known and _has_valid_type(name, extra[key]):
                known[name] = extra.pop(key)
        return known, clean_json(extra, MAX_NESTING)


def _has_valid_type(name: str, value: Any) -> bool:
    """Return whether `value` has the type of field `name`: `"comments": 3` is not a reply list."""
    if isinstance(value, dict) and name == "author":
        return get_account_name(value) is not None
    if name in ("replies", "relations", "posts"):
        return isinstance(value, list)
    return name == "question" or not isinstance(value, dict | list)


_REPLIES_SYNONYMS = ("answers", "responses", "comments", "children")
_POSTS_SYNONYMS = ("messages",)
POST_LIST_NAMES = ("replies", *_REPLIES_SYNONYMS, "posts", *_POSTS_SYNONYMS)
_THREAD = FieldSchema(
    "id category question replies relations posts",
    id=ROLES["thread"],
    replies=_REPLIES_SYNONYMS,
    posts=_POSTS_SYNONYMS,
)
POST = FieldSchema(
    "id author time title text code is_answer confidence",
    **{name: ROLES[name] for name in ("id", "author", "time", "title")},
    text=(*ROLES["text"], *ROLES["answer"]),
)
RELATION = FieldSchema("earlier later label confidence alike same conflict reasons")
_THREAD_ROLES = {
    "thread": "id",
    "category": "category",
    "question": "question",
    "replies": "replies",
}
_ACCOUNT_KEYS = tuple(map(normalize_name, ("username", "login", "id", *ROLES["author"])))
_RESULT_FIELDS = (
    *("optimal", "gap", "warnings", "digest", "language", "language_known"),
    *("inferred_stances", "atoms", "marginals", "exact", "converged", "inference_methods"),
)


def split_thread_fields(record: Mapping[Any, Any]) -> SplitFields:
    fields, extra = _THREAD.split(record)
    if "optimal" in extra:  # drop the stale results of a previous inference run
        extra = {key: value for key, value in extra.items() if key not in _RESULT_FIELDS}
    question = fields.get("question")
    if extra and (question is None or isinstance(question, str)):
        # Many exports store the question's title, text and author at thread level.
        question_fields, rest = POST.split(
            extra if question is None else extra | {"text": question}
        )
        if "replies" in fields and question_fields.keys() & {"text", "title"}:
            return {**fields, "question": question_fields}, rest
        if isinstance(posts := fields.get("posts"), list):
            if "text" in question_fields and not _includes_question(posts, question_fields):
                return {**fields, "question": question_fields}, rest
            if question_fields.get("title"):
                extra = {
                    key: value for key, value in extra.items() if value != question_fields["title"]
                }
                return {**fields, "title": question_fields["title"]}, extra
    return fields, extra


def _includes_question(posts: Sequence[Any], question: Mapping[str, Any]) -> bool:
    """Return whether the first of `posts` repeats the text of the thread-level `question`."""
    first = POST.split(posts[0])[0] if posts and isinstance(posts[0], dict) else {}
    return bool(question["text"]) and first.get("text") == question["text"]


def has_post_text(record: Mapping[Any, Any]) -> bool:
    """Return whether `record` has its own title and text, and so is not an array wrapper."""
    return POST.split(record)[0].keys() >= {"title", "text"}


def apply_column_mapping(record: Any, columns: Mapping[str, str | int]) -> Any:
    """Return `record` with each field selected in `columns` renamed to its role."""
    paths = {role: str(path) for role, path in columns.items() if "." not in role}
    if not paths or not isinstance(record, dict):
        return record
    thread_paths = {
        _THREAD_ROLES[role]: path for role, path in paths.items() if role in _THREAD_ROLES
    }
    post_paths = {role: path for role, path in paths.items() if role not in _THREAD_ROLES}
    # At thread level, a post field belongs to the question.
    question_fields = {role: path for role, path in post_paths.items() if role != "id"}
    fields, extra = _THREAD.split(_rename_fields(record, thread_paths | question_fields))
    posts = {
        name: [_rename_fields(post, post_paths) for post in flatten_replies(fields[name])]
        for name in ("replies", "posts")
        if isinstance(fields.get(name), list)
    }
    if "replies" in paths and "replies" in posts:  # a timeline also lists events without text
        posts["replies"] = list(filter(_is_post, posts["replies"]))
    return {
        **extra,
        **fields,
        **posts,
        "question": _rename_fields(fields.get("question"), post_paths),
    }


def _is_post(item: Any) -> bool:
    if not isinstance(item, dict):
        return True
    fields, extra = POST.split(item)
    scalars = {key: value for key, value in extra.items() if isinstance(value, str)}
    return bool(fields.keys() & {"text", "title"} or find_text_field(scalars))


def map_question_text(record: Any, path: str) -> Any:
    """Return `record` with the value at `path`, in the thread or a post, as the question text."""
    if not isinstance(record, dict):
        return record
    fields, extra = _THREAD.split(record)
    question = fields.get("question")
    name = "replies" if "replies" in fields else "posts"
    posts = list(fields[name]) if isinstance(fields.get(name), list) else []
    container = next((item for item in (question, extra, *posts) if _find_field(item, path)), None)
    if container is None:
        return record
    if container is extra and not isinstance(question, dict):
        return {name: posts, **_rename_fields(extra, {"text": path}), **fields}
    if question is None and not POST.split(container)[0].get("text"):
        posts.remove(question := container)
    if container is question:
        question = _rename_fields(question, {"text": path})
    else:
        found = _find_field(container, path)
        question = (question if isinstance(question, dict) else {}) | {"text": found and found[1]}
    if not question.get("code"):  # with `code`, the text would count as converted from HTML
        question.pop("code", None)
    return {**extra, **fields, name: posts, "question": question}


def _find_field(record: Any, path: str) -> tuple[str, Any] | None:
    """Return `(top-level key, value)` for `path`, a key or a dotted path, or None."""
    if not isinstance(record, dict):
        return None
    keys = {normalize_name(key): key for key in record if isinstance(key, str)}
    if key := keys.get(normalize_name(path)):
        return key, record[key]
    head, _, tail = path.partition(".")
    if (
        tail
        and (key := keys.get(normalize_name(head)))
        and (found := _find_field(record[key], tail))
    ):
        return key, found[1]
    return None


def _rename_fields(record: Any, paths: Mapping[str, str]) -> Any:
    """Rename the fields in `paths` to their roles. A conflicting field becomes `other_ROLE`."""
    if not isinstance(record, dict):
        return record
    found = {role: field for role, path in paths.items() if (field := _find_field(record, path))}
    moved = {key for key, value in found.values() if record[key] is value}
    return {
        f"other_{key}" if key in found else key: item
        for key, item in record.items()
        if key not in moved and not (key in found and item in ("", None))
    } | {role: value for role, (_, value) in found.items()}


def get_account_name(account: Mapping[str, Any]) -> Any:
    """Return the user name or id of the `account` object, or None."""
    keys = {normalize_name(key): value for key, value in account.items() if value is not None}
    return next((keys[key] for key in _ACCOUNT_KEYS if key in keys), None)


def get_list_field(fields: Mapping[Any, Any], name: str) -> Sequence[Any]:
    value = fields.get(name)
    if value is not None and not isinstance(value, list | tuple):
        raise ValueError(f"{name} should be a list, not {quote_value(value)}")
    return value or ()


def flatten_replies(
    posts: Iterable[Any], max_depth: int = MAX_NESTING, expand_children: bool = True, level: int = 0
) -> Iterator[Any]:
    """Yield `posts` and nested replies in preorder. Raise `RecursionError` beyond `max_depth`."""
    if max_depth < 0:
        raise RecursionError
    for post in posts:
        if level and isinstance(post, dict | str):
            post = (post if isinstance(post, dict) else {"text": post}) | {LEVEL_KEY: level}
        name = find_nested_replies(post) if isinstance(post, dict) else None
        if name and (expand_children or name != "children"):
            yield {key: value for key, value in post.items() if key != name}
            yield from flatten_replies(post[name], max_depth - 2, expand_children, level + 1)
        else:
            yield post


def find_nested_replies(post: Mapping[Any, Any]) -> str | None:
    """Return the key of `post`'s nested replies, or None. A `children` list of ids is ignored."""
    if isinstance(post.get("replies"), list):
        return "replies"
    children = post.get("children")
    is_nested = isinstance(children, list) and all(isinstance(item, dict) for item in children)
    return "children" if is_nested else None


def is_comment_list(value: Any) -> bool:
    """Return whether `value` is a non-empty list of objects that have text."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(item, dict) and "text" in POST.split(item)[0] for item in value)
    )


def iter_raw_timestamps(records: Iterable[Record]) -> Iterator[Any]:
    """Yield the unparsed timestamp of every post in `records`."""
    for record, _ in records:
        with suppress(AttributeError, TypeError, RecursionError):  # reported by the main pass
            fields = split_thread_fields(record)[0]
            replies = fields.get("replies") or fields.get("posts") or ()
            for post in chain([fields.get("question")], flatten_replies(replies)):
                if isinstance(post, dict):
                    yield POST.split(post)[0].get("time")
