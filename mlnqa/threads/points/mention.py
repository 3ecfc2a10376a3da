"""A mention, which is the input of grouping, and a point, which is its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mlnqa.posts.thread import Post

type Kind = Literal["claim", "name", "stance"]

_NESTED_VOTE_WEIGHT = 0.25  # a reply to a reply is often upvoted for wit, not as an answer
_MAX_VOTES = 2**53  # JSON integers are unbounded, but votes are weighted as floats
_MIN_REPOST_LENGTH = 80  # two people may well type a shorter text alike


@dataclass(frozen=True)
class Mention:
    """A span of a reply that makes one point. A reply's first mention is its main one."""

    reply: str  # the reply's ID
    text: str  # a substring of the reply's text or code
    key: str | None = None  # mentions with equal keys are one point; None lets the rules decide
    conflicts: tuple[str, ...] = ()  # the keys of points that contradict this one
    kind: Kind = "claim"


@dataclass(frozen=True)
class Point:
    text: str  # a verbatim quotation from one of `replies`
    replies: tuple[Post, ...]  # in posting order
    people: int  # distinct authors; each anonymous reply counts as one
    kind: Kind = "claim"

    def to_dict(self) -> dict[str, Any]:
        ids = [reply.id for reply in self.replies]
        return {"text": self.text, "replies": ids, "people": self.people}


class ThreadPoints(NamedTuple):
    points: tuple[Point, ...]  # in descending order of `people`
    disputes: tuple[tuple[int, int], ...]  # index pairs of conflicting points


def count_people(posts: Sequence[Post]) -> int:
    """Return the number of distinct authors, counting each anonymous post as one.

    Anonymous posts with the same text of at least `_MIN_REPOST_LENGTH` characters count once.
    """
    authors = {post.author for post in posts if post.author}
    anonymous = {
        post.text if len(post.text) >= _MIN_REPOST_LENGTH else index
        for index, post in enumerate(posts)
        if not post.author
    }
    return len(authors) + len(anonymous)


def get_votes(post: Post) -> float | None:
    """Return the `score` of `post`, or None unless it is a number within `_MAX_VOTES` of 0."""
    score = post.extra.get("score")
    if isinstance(score, bool) or not isinstance(score, int | float):
        return None
    return score if abs(score) <= _MAX_VOTES else None


def has_answer_label(post: Post) -> bool:
    """Return whether `post.is_answer` is a given label rather than a prediction."""
    return post.is_answer is not None and post.confidence in (None, 0, 1)


def is_accepted(post: Post) -> bool:
    return post.extra.get("accepted") is True


def is_by_asker(reply: Post, question: Post) -> bool:
    """Return whether `reply` has the author of `question`. Anonymous posts never match."""
    return bool(reply.author) and reply.author == question.author


def is_nested(post: Post) -> bool:
    """Return whether `post` addresses another reply rather than the question."""
    return post.extra.get("parent") is not None


def compute_weighted_votes(post: Post) -> float:
    """Return the votes of `post`, 0 if unknown, times `_NESTED_VOTE_WEIGHT` if it is nested."""
    return (get_votes(post) or 0) * (_NESTED_VOTE_WEIGHT if is_nested(post) else 1)


def compute_rank_key(post: Post) -> tuple[float, ...]:
    """Return a sort key that is lowest for the accepted or else the most upvoted answer."""
    confidence = 1.0 if post.confidence is None else post.confidence
    return not is_accepted(post), -compute_weighted_votes(post), is_nested(post), -confidence
