"""Quotations: the lines of a reply that start with `>`."""

import re
from collections.abc import Iterator

from mlnqa.posts.thread import Post, Thread

_QUOTED_LINE = re.compile(r"^[ \t]*[>＞][ 　>](.*)\n?", re.MULTILINE)
_NON_WORD = re.compile(r"\W+")
_MIN_QUOTATION_LENGTH = 6  # word characters; shorter strings match other posts by chance
_MAX_SOURCE_DISTANCE = 200  # earlier replies that are searched, besides the question


def get_depth(post: Post) -> int:
    """Return the depth of `post` in the reply tree: 1 at the top level, 0 in a flat thread."""
    depth = post.extra.get("depth")
    if isinstance(depth, int) and not isinstance(depth, bool) and depth > 0:
        return depth
    return 2 if post.extra.get("parent") else 0


def _normalize(text: str) -> str:
    return _NON_WORD.sub("", text).casefold()


def _has_quoted_line(text: str) -> bool:
    """The substring tests are much faster than the search."""
    return (">" in text or "＞" in text) and bool(_QUOTED_LINE.search(text))


def find_quotations(thread: Thread) -> Iterator[tuple[int, int, str]]:
    """Yield `(source index, post index, line)` for each quoted line from an earlier post."""
    posts = thread.posts
    quoting = [i for i, post in enumerate(posts) if i and _has_quoted_line(post.text)]
    if not quoting:
        return
    sources = [_normalize(post.title + _QUOTED_LINE.sub("", post.text)) for post in posts]
    for index in quoting:
        candidates = [0, *range(index - 1, max(index - 1 - _MAX_SOURCE_DISTANCE, 0), -1)]
        for match in _QUOTED_LINE.finditer(posts[index].text):
            if len(words := _normalize(match[1])) >= _MIN_QUOTATION_LENGTH:
                source = next((i for i in candidates if words in sources[i]), None)
                if source is not None:
                    yield source, index, match[0]


def strip_quotations(thread: Thread) -> list[str]:
    """Return the text of each post, without the lines that quote other posts.

    A quotation of an outside source, such as a manual, is part of the answer and stays. A nested
    reply is assumed to quote its parent, which may have been edited or deleted.
    """
    repeated = {(index, line) for _, index, line in find_quotations(thread)}

    def strip_post(index: int, post: Post) -> str:
        if not _has_quoted_line(post.text):
            return post.text
        is_nested = get_depth(post) > 1
        return _QUOTED_LINE.sub(
            lambda match: "" if is_nested or (index, match[0]) in repeated else match[0], post.text
        )

    return [strip_post(index, post) for index, post in enumerate(thread.posts)]
