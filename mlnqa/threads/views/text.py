"""Render the full digest: every answer group, as plain or ANSI-coloured text."""

import re
from collections.abc import Iterable, Sequence

from mlnqa.posts.thread import Post
from mlnqa.threads.decoding.decoded_thread import DecodedThread
from mlnqa.threads.decoding.digest import Digest, GroupLink
from mlnqa.threads.views.layout import (
    BOLD,
    CYAN,
    DEFAULT_WIDTH,
    DIM,
    RED,
    YELLOW,
    measure_width,
    shorten_ids,
    style_text,
    wrap_text,
)

_QUESTION_LINES = 3
_ANSWER_LINES = 5
_MEMBER_LINES = 2
_COMPACT_GROUP_COUNT = 8  # above this, singleton groups are limited to _MEMBER_LINES
_MAX_MEMBERS = 3  # shown per group, in addition to its most complete answer
_LINK_TARGET = re.compile(r" \(https?://\S{1,500}\)")


def render_digest(
    result: DecodedThread, digest: Digest, width: int = DEFAULT_WIDTH, colour: bool = False
) -> str:
    def apply_style(code: str, text: str) -> str:
        return style_text(code, text, colour)

    def format_block(code: str, text: str, indent: int = 0, max_lines: int = 1000) -> list[str]:
        return [
            " " * indent + apply_style(code, line)
            for line in wrap_text(text, width - indent, max_lines)
        ]

    question = result.question
    heading = f"== {result.id}" + (f" ({result.category})" if result.category else "")
    lines = format_block(DIM, f"{heading}: {_format_counts(digest)}")
    lines += format_block(BOLD, question.title)
    lines += format_block(DIM if question.title else BOLD, question.text, max_lines=_QUESTION_LINES)
    for note in result.caveats:
        lines += format_block(YELLOW, f"Note: {note}")

    name_width = max((len(group.name) for group in digest.groups), default=1)
    count_width = max((len(str(group.people)) for group in digest.groups), default=1)
    indent = name_width + count_width + len("   people  ")
    names = shorten_ids(result)
    tags = {reply: "".join(wrap_text(name, width // 4, 1)) for reply, name in names.items()}
    tag_width = max(map(measure_width, tags.values()), default=0) + 2
    body_width = max(width - indent - tag_width, 10)
    links = (
        (RED, "Disagrees with", _build_adjacency(digest.disagreements)),
        (CYAN, "Overlaps", _build_adjacency(digest.overlaps)),
    )

    def format_post(post: Post, max_lines: int) -> list[str]:
        first, *rest = wrap_text(
            _get_display_text(post, body_width * max_lines), body_width, max_lines
        ) or ["(no text)"]
        tag = tags[post.id]
        return [
            tag + " " * (tag_width - measure_width(tag)) + first,
            *(" " * tag_width + line for line in rest),
        ]

    def format_excerpts(posts: Sequence[Post]) -> list[str]:
        shown_count = len(posts) if len(posts) <= _MAX_MEMBERS + 1 else _MAX_MEMBERS
        texts = [line for post in posts[:shown_count] for line in format_post(post, _MEMBER_LINES)]
        overflow = (
            format_block(DIM, f"Also {format_ids(posts[shown_count:])}", indent)
            if posts[shown_count:]
            else []
        )
        return [" " * indent + apply_style(DIM, line) for line in texts] + overflow

    def format_ids(posts: Iterable[Post]) -> str:
        return ", ".join(names[post.id] for post in posts)

    for group in digest.groups:
        noun = "person" if group.people == 1 else "people"
        prefix = f"{group.name:<{name_width}}  {group.people:>{count_width}} {noun}  "
        is_compact = len(group.answers) == 1 and len(digest.groups) > _COMPACT_GROUP_COUNT
        first, *rest = format_post(group.best, _MEMBER_LINES if is_compact else _ANSWER_LINES)
        others = [post for post in group.answers if post is not group.best]
        others.sort(key=lambda post: post is not group.gist)
        lines += ["", apply_style(BOLD, prefix) + first, *(" " * indent + line for line in rest)]
        lines += format_excerpts(others)
        for code, caption, neighbours in links:
            if group.name in neighbours:
                lines += format_block(
                    code, f"{caption} {', '.join(neighbours[group.name])}", indent
                )

    if borderline := digest.doubtful:
        first, *rest = format_excerpts(borderline)
        lines += ["", apply_style(DIM, "Borderline".ljust(indent)) + first[indent:], *rest]
    if non_answers := [post for post in digest.non_answers if post not in borderline]:
        lines += ["", *format_block(DIM, f"Not answers: {format_ids(non_answers)}")]
    if atoms := result.details.get("atoms"):
        lines += ["", *format_block(DIM, f"Also inferred: {', '.join(atoms)}")]
    return "\n".join(lines) + "\n\n"


def _get_display_text(post: Post, max_length: int) -> str:
    """Return the text and code of `post`, without link URLs if longer than `max_length`."""
    text = _LINK_TARGET.sub("", post.text) if len(post.text) > max_length else post.text
    return f"{text} [code: {post.code}]" if post.code else text


def _build_adjacency(links: Iterable[GroupLink]) -> dict[str, list[str]]:
    neighbours: dict[str, list[str]] = {}
    for first, second in (link.groups for link in links):
        neighbours.setdefault(first, []).append(second)
        neighbours.setdefault(second, []).append(first)
    return neighbours


def _format_counts(digest: Digest) -> str:
    answer_count, group_count, disagreement_count = digest.get_counts()
    if answer_count < 2:
        return "1 answer" if answer_count else "no answers"
    summary = f"{answer_count} answers, {group_count} distinct"
    return (
        f"{summary}, {disagreement_count} disagreement{'s' * (disagreement_count > 1)}"
        if disagreement_count
        else summary
    )
