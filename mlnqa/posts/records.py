"""Validate thread records and convert them to `Thread` objects."""

import html
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from mlnqa.errors import DataError, MlnqaWarning, Span
from mlnqa.posts.fields import (
    POST,
    RELATION,
    flatten_replies,
    get_account_name,
    get_list_field,
    is_comment_list,
    split_thread_fields,
)
from mlnqa.posts.labels import LabelSet, validate_relations
from mlnqa.posts.limits import (
    MAX_NESTING,
    MAX_POST_CHARACTERS,
    MAX_REPLIES,
    build_nesting_error,
    build_post_length_error,
    build_reply_limit_error,
)
from mlnqa.posts.markup import is_block_html, split_html
from mlnqa.posts.normalization import (
    REPLY_SUBJECT,
    clean_author,
    clean_flag,
    clean_id,
    clean_json,
    clean_text,
    parse_probability,
    quote_value,
)
from mlnqa.posts.options import SPAN_KEY, SiteRecord
from mlnqa.posts.thread import RELATION_PROBABILITIES, Post, Relation, Thread
from mlnqa.posts.times import TimestampParser
from mlnqa.posts.tree import add_reply_tree, find_parent_ids
from mlnqa.posts.unread import (
    build_no_question_error,
    build_unread_error,
    check_question,
    check_repeated_text,
    check_replies,
    find_text_field,
)
from mlnqa.posts.writers import is_mlnqa_output


def parse_thread(record: Mapping[str, Any], labels: Sequence[str] | None = None) -> Thread:
    """Convert the JSON form `record` to a `Thread`. `labels=None` accepts any relation label."""
    return ThreadParser(LabelSet(labels)).parse_record(record, None)


@dataclass(frozen=True)
class ThreadParser:
    labels: LabelSet
    timestamp_parser: TimestampParser = field(default_factory=TimestampParser)
    max_replies: int | None = MAX_REPLIES
    html: bool | None = False  # None: detect in each thread
    unchecked_roles: Collection[str] = ()  # may be empty although an unread field has text
    _warned_hints: set[str | None] = field(default_factory=set)  # one warning per field and source

    def parse_record(self, record: Any, span: Span | None) -> Thread:
        try:
            return self._build_thread(record, span)
        except ValueError as error:
            raise DataError(str(error), span) from None
        except RecursionError:
            raise build_nesting_error(span) from None

    def parse_relation(self, record: Any, span: Span | None) -> Relation | None:
        """Convert `record` to a `Relation`, or return None if its label is empty."""
        fields = RELATION.split(record)[0] if isinstance(record, Mapping) else {}
        if not fields.keys() >= {"earlier", "later", "label"}:
            raise DataError(
                f"a relation needs earlier, later and label: {quote_value(record)}", span
            )
        if not (label := clean_id(fields["label"])):
            return None
        probabilities: dict[str, Any] = {
            name: parse_probability(fields[name])
            for name in RELATION_PROBABILITIES
            if name in fields
        }
        return Relation(
            clean_id(fields["earlier"]),
            clean_id(fields["later"]),
            self.labels.normalize_label(label, span),
            **probabilities,
        )

    def _build_thread(self, record: Any, span: Span | None) -> Thread:
        if not isinstance(record, Mapping):
            raise ValueError(f"a thread should be a JSON object, not {quote_value(record)}")
        fields, extra = split_thread_fields(record)
        is_output = is_mlnqa_output(record)
        is_converted = is_output or isinstance(record, SiteRecord)
        if self.html is None and not is_converted and _has_only_html(fields):
            return replace(self, html=True)._build_thread(record, span)
        if fields.get("question") is not None:
            question = self._parse_post(fields["question"], "q", span, "question.text")
            replies, parent_ids = self._parse_replies(
                get_list_field(fields, "replies") or get_list_field(fields, "posts"),
                1,
                span,
                is_output,
            )
        elif fields.get("posts"):
            replies, parent_ids = self._parse_replies(
                get_list_field(fields, "posts"), 0, span, is_output
            )
            # Posts are unsorted if any lacks a timestamp, so select the earliest explicitly.
            dated = [(post.time, n) for n, post in enumerate(replies) if post.time]
            question = replies.pop(min(dated)[1] if replies[0].time else 0)
            if fields.get("title") and not question.title:
                question = replace(question, title=clean_text(fields["title"]))
        else:
            raise build_no_question_error(extra, span)
        try:
            if not isinstance(record, SiteRecord):
                self._check_unread_text(question, replies, fields, extra, span)
        except DataError as error:
            if not is_output:
                raise
            self._warn_once(error)
        thread_id = clean_id(fields.get("id"))
        if not is_converted:
            replies = self._append_comments(replies, parent_ids, span)
            if any(is_comment_list(other.get("comments")) for other in (extra, question.extra)):
                message = "the question's comments are kept as an extra field, not as replies"
                self._warn_once(DataError(message, span, "to read them, move them to its replies"))
        is_threaded = isinstance(record, SiteRecord) and record.is_threaded
        if (parent_ids or is_threaded) and not is_output:
            replies = add_reply_tree(replies, parent_ids, (question.id, thread_id), is_threaded)
        if question.is_answer is not None:
            question = replace(question, is_answer=None)
        replies = [
            _remove_repeated_title(reply, question) if reply.title else reply for reply in replies
        ]
        given = (
            self.parse_relation(relation, span) for relation in get_list_field(fields, "relations")
        )
        return Thread(
            question,
            tuple(replies),
            validate_relations(replies, ((r, span) for r in given if r), self.labels),
            thread_id,
            clean_id(fields.get("category")) or None,
            extra,
            span,
        )

    def _warn_once(self, error: DataError) -> None:
        if error.hint not in self._warned_hints:
            self._warned_hints.add(error.hint)
            warnings.warn(str(error), MlnqaWarning, stacklevel=2)

    def _append_comments(
        self, replies: list[Post], parent_ids: dict[str, str], span: Span | None
    ) -> list[Post]:
        """Return `replies` with their nested `comments` as replies, and extend `parent_ids`.

        The ids of `replies` are assigned first, because relations may refer to their positions.
        """
        if not any("comments" in reply.extra for reply in replies):
            return replies
        posts, post_ids = list(replies), {reply.id for reply in replies}
        for index, post in enumerate(posts):  # also visits the appended comments
            for name in ("comments", "replies"):
                if not is_comment_list(comments := post.extra.get(name, ())):
                    continue
                extra = {key: value for key, value in posts[index].extra.items() if key != name}
                posts[index] = replace(post, extra=extra)
                for record in comments:
                    comment = self._parse_post(record, "", span)
                    comment_id = comment.id
                    while not comment_id or comment_id in post_ids:
                        comment_id = f"{comment_id or 'comment'}-{len(posts) + 1}"
                    post_ids.add(comment_id)
                    parent_ids[comment_id] = post.id
                    posts.append(replace(comment, id=comment_id))
                    if self.max_replies is not None and len(posts) > self.max_replies:
                        raise build_reply_limit_error(self.max_replies, span)
        return _sort_by_time(posts)

    def _check_unread_text(
        self,
        question: Post,
        replies: Sequence[Post],
        fields: Mapping[Any, Any],
        extra: Mapping[str, Any],
        span: Span | None,
    ) -> None:
        if "question.text" not in self.unchecked_roles:
            check_question(question, replies, extra, fields.get("question") is None, span)
        if not any(role in self.unchecked_roles for role in ("replies", "answer", "text")):
            # An empty list of replies in a JSON thread overrides its other lists.
            is_row = isinstance(asked := fields.get("question"), dict) and SPAN_KEY in asked
            unread = {**extra, **question.extra}
            if "replies" in fields and not is_row:
                unread = {name: value for name, value in extra.items() if isinstance(value, str)}
            check_replies(replies, unread, span)
            check_repeated_text(question, replies, span)

    def _parse_replies(
        self, records: Sequence[Any], first: int, span: Span | None, is_output: bool
    ) -> tuple[list[Post], dict[str, str]]:
        """Return the posts of `records`, and the id of each one's parent if it has one."""
        max_replies = self.max_replies
        # In mlnqa's output the replies are already flat, so `children` is an extra field.
        flattened = flatten_replies(records, expand_children=not is_output)
        records = list(islice(flattened, None if max_replies is None else max_replies + 2))
        if max_replies is not None and len(records) + first - 1 > max_replies:
            raise build_reply_limit_error(max_replies, span)
        posts = [self._parse_post(record, "", span) for record in records]
        given = Counter(post.id for post in posts)
        for post, record in zip(reversed(posts), reversed(records), strict=True):
            if post.id and given[post.id] > 1:
                message = f"the reply id {quote_value(post.id)} is repeated in its thread"
                raise DataError(message, record.get(SPAN_KEY, span))
        if "" in given:
            prefix = "reply-" if len(given) > 1 else ""
            numbered = enumerate(posts, first)
            posts = [post if post.id else replace(post, id=f"{prefix}{n}") for n, post in numbered]
        has_own_ids = given.keys() != {""}
        parent_ids = {} if is_output else find_parent_ids(posts, records, has_own_ids)
        return _sort_by_time(posts), parent_ids

    def _parse_post(
        self, record: Any, default_id: str, span: Span | None, role: str = "text"
    ) -> Post:
        if isinstance(record, str):
            record = {"text": record}
        if not isinstance(record, Mapping):
            raise ValueError(f"a post should be a JSON object, not {quote_value(record)}")
        fields, extra = POST.split(record)
        span = fields.get(SPAN_KEY, span)
        if "text" not in fields and "title" not in fields:
            if found := find_text_field(extra):
                problem = "a post has no text field"
                raise build_unread_error(problem, {role: found[0]}, span, found[1])
            message = f"a post has no text field, only {quote_value(list(record))}"
            raise DataError(message, span, f"map one with --column {role}=NAME")
        confidence = None
        if fields.get("confidence") is not None:
            confidence = parse_probability(fields["confidence"])
            if confidence is None:  # not a probability: keep it as an extra field
                extra["confidence"] = clean_json(fields["confidence"], MAX_NESTING)
        author = fields.get("author", "")
        if isinstance(author, dict):
            extra["account"], author = clean_json(author, MAX_NESTING), get_account_name(author)
        try:
            if self.html and "code" not in fields:  # with `code`, the reader has converted it
                title = {"title": html.unescape(clean_text(fields.get("title")))}
                converted = split_html(clean_text(fields.get("text")), span, structured=True)
                fields = {**fields, **converted, **title}
            post = Post(
                clean_text(fields.get("text", "")),
                clean_id(fields.get("id", "")) or default_id,
                clean_author(author),
                self.timestamp_parser(fields.get("time")),
                clean_text(fields.get("title", "")),
                clean_text(fields.get("code", "")),
                clean_flag(fields.get("is_answer")),
                confidence,
                extra,
            )
        except ValueError as error:
            raise DataError(str(error), span) from None
        if len(post.text) + len(post.title) + len(post.code) > MAX_POST_CHARACTERS:
            raise build_post_length_error(span)
        return post


def _sort_by_time(posts: list[Post]) -> list[Post]:
    if all(post.time for post in posts):
        posts.sort(key=lambda post: post.time)  # type: ignore[arg-type, return-value]
    return posts


def _has_only_html(fields: Mapping[Any, Any]) -> bool:
    """Return whether every text of the thread consists of block elements, with some paragraph.

    Markup that is the subject of a post has prose around it, in that post or in another.
    """
    replies = get_list_field(fields, "replies") or get_list_field(fields, "posts")
    has_paragraph = False
    for post in chain([fields.get("question")], flatten_replies(replies)):
        text = POST.split(post)[0].get("text") if isinstance(post, Mapping) else post
        if text and isinstance(text, str):
            if not is_block_html(text):
                return False
            has_paragraph |= "</p>" in text
    return has_paragraph


def _remove_repeated_title(reply: Post, question: Post) -> Post:
    """Move `reply`'s title to `extra` if it repeats the subject, which would inflate similarity."""
    if reply.title.strip() != question.title.strip() and not REPLY_SUBJECT.match(reply.title):
        return reply
    return replace(reply, title="", extra={"title": reply.title, **reply.extra})
