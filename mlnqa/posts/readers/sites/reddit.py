"""Reddit: API listings, flat submissions and comments, and submissions with nested comments."""

import re
from collections.abc import Mapping
from typing import Any

from mlnqa.errors import DataError, Span
from mlnqa.posts.fields import POST, get_account_name
from mlnqa.posts.markup import split_markdown
from mlnqa.posts.normalization import clean_key, clean_text, quote_value
from mlnqa.posts.readers.sites.collector import PostCollector, SitePost, select_extra_fields
from mlnqa.posts.unread import find_text_field

NAME = "Reddit"
_FULLNAME = re.compile(r"t[13]_[0-9a-z]+")  # t1 is a comment, and t3 a submission
_DECIMAL_ID = re.compile(r"[0-9]{9,13}")  # a base-36 id has at most 8 characters
_SPOILER = re.compile(r">!(.{1,2000}?)!<")
_ZERO_WIDTH_SPACE = re.compile("&#x200[bB];|\u200b")  # the editor's empty paragraph
_PARENT_FIELDS = ("parent_id", "parent")
_SUBMISSION_ID_FIELDS = ("link_id", "submission_id", "post_id", "thread_id")
REPLY_LISTS = ("comments", "posts", "replies")
_LISTING_FIELDS = ("subreddit", "score")
_CONSUMED_FIELDS = {*_SUBMISSION_ID_FIELDS, "parent_id", "body_html", "selftext_html"}


def matches_record(record: Mapping[str, Any]) -> bool:
    return (
        is_api_object(record)
        or is_comment(record)
        or ("title" in record and _is_submission(record))
        or _is_search_response(record)
    )


def _is_search_response(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is a response of Pushshift's API, which lists posts in `data`."""
    posts = record.get("data")
    first = posts[0] if posts and isinstance(posts, list) else None
    return isinstance(first, dict) and (is_comment(first) or _is_submission(first))


def is_api_object(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is a listing, a child of one, or a response of `morechildren`."""
    if isinstance(response := record.get("json"), dict):
        return isinstance(response.get("data"), dict) and "things" in response["data"]
    kind = record.get("kind")
    return kind in ("Listing", "t1", "t3", "more") and isinstance(record.get("data"), dict)


def is_comment(record: Mapping[str, Any]) -> bool:
    names = (*_PARENT_FIELDS, "link_id")
    has_fullname = any(_FULLNAME.fullmatch(str(record[n]).strip()) for n in names if n in record)
    return has_fullname and not record.get("title")


def _is_submission(record: Mapping[str, Any]) -> bool:
    if comments := _get_nested_comments(record):
        return isinstance(comments[0], dict) and is_comment(comments[0])
    has_id = "id" in record or "name" in record
    return has_id and ("selftext" in record or "reddit.com/r/" in str(record.get("url")))


def _get_nested_comments(record: Mapping[str, Any]) -> list[Any]:
    lists = (record.get(name) for name in REPLY_LISTS)
    return next((c for c in lists if c and isinstance(c, list)), [])


def split_reddit_markdown(markdown: str, span: Span) -> dict[str, str]:
    markdown = _ZERO_WIDTH_SPACE.sub("", _unescape_entities(markdown))
    return split_markdown(_SPOILER.sub(r"\1", markdown), span)


def _unescape_entities(text: str) -> str:
    """Reverse the API's escaping. Other entities are the author's, and part of the Markdown."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def collect_posts(record: Mapping[str, Any], span: Span, collector: PostCollector) -> None:
    collector.is_threaded = True
    pending: list[tuple[Any, str]] = [(record, "")]  # with the id of the enclosing submission
    while pending:
        item, thread = pending.pop()
        kind, data = (item.get("kind"), item.get("data")) if is_api_object(item) else (None, item)
        if data is None:
            children = item["json"]["data"]["things"]
        elif _is_search_response(item):
            children = item["data"]
        elif kind == "Listing":
            children = data["children"]
        elif kind == "more":  # a link to continue a deep thread lists no ids
            collector.expect_ids(data.get("children") or [f"_{data.get('parent_id')}"], span)
            continue
        else:
            is_question = kind == "t3" if kind else not (thread or is_comment(data))
            post = _convert_post(data, is_question, thread)
            if post.body is None and not kind:
                _check_text_field(data, is_question, span)
            if kind:
                post.extra = {name: data[name] for name in _LISTING_FIELDS if name in data}
            collector.add_post(post, split_reddit_markdown, span)
            replies = data.get("replies")
            children = [replies] if isinstance(replies, dict) else _get_nested_comments(data)
            thread = "" if post.is_child else post.thread
        pending += ((child, thread) for child in reversed(children))


def _check_text_field(data: Mapping[str, Any], is_question: bool, span: Span) -> None:
    """Raise if `data` has no field for its text. Only a submission may be a title alone."""
    if "text" in POST.split(data)[0]:
        return
    found = find_text_field(data)
    if found or not is_question:
        name = "selftext" if is_question else "body"
        hint = f"rename {quote_value(found[0])} to {name}" if found else f"export {name} too"
        raise DataError("the Reddit post has no text field", span, hint)


def _parse_id(value: Any) -> str:
    key = clean_key(value)
    return key[3:] if _FULLNAME.fullmatch(key) else key


def _convert_post(data: Mapping[str, Any], is_question: bool, thread: str) -> SitePost:
    has_comments = bool(_get_nested_comments(data)) or isinstance(data.get("replies"), dict)
    skipped = {*_CONSUMED_FIELDS, *(REPLY_LISTS if has_comments else ())}
    fields, extra = POST.split(select_extra_fields(data, {*skipped, "name", "created"}))
    submission_id = next(filter(None, map(data.get, _SUBMISSION_ID_FIELDS)), None)
    post_id = _parse_id(
        fields.get("id") or data.get("name") or (is_question and submission_id) or ""
    )
    parent = "" if is_question else _parse_id(data.get("parent_id") or data.get("parent"))
    if _DECIMAL_ID.fullmatch(parent) and not _DECIMAL_ID.fullmatch(post_id):
        from numpy import base_repr

        parent = base_repr(int(parent), 36).lower()  # Pushshift's API may give it in decimal
    thread = post_id if is_question else _parse_id(submission_id) or thread
    author = fields.get("author")
    return SitePost(
        thread=thread or parent,
        id=post_id,
        is_question=is_question,
        is_child=not thread,
        parent=parent,
        author=get_account_name(author) if isinstance(author, dict) else author,
        time=fields.get("time") or data.get("created"),  # `created` is not UTC in old exports
        title=_unescape_entities(clean_text(fields.get("title"))),
        body=fields.get("text"),
        category=data.get("subreddit"),
        extra=extra
        | {name: fields[name] for name in ("is_answer", "confidence") if name in fields},
    )
