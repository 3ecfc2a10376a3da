"""A question, its replies, and the relations between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from mlnqa.errors import Span

RELATION_PROBABILITIES = ("confidence", "alike", "same", "conflict")  # optional fields of a file


@dataclass(frozen=True)
class Post:
    text: str
    id: str = ""
    author: str | None = None
    time: datetime | None = None  # with a time zone
    title: str = ""
    code: str = ""  # code blocks, where the source marks them apart from prose
    is_answer: bool | None = None  # None: not known
    confidence: float | None = None  # predicted probability that it is an answer
    extra: Mapping[str, Any] = field(default_factory=dict)  # fields that mlnqa does not know


@dataclass(frozen=True)
class Relation:
    earlier: str  # the ids of two replies
    later: str
    label: str
    confidence: float | None = None  # predicted probability of `label`
    alike: float | None = None  # predicted probability that the two replies are related
    reasons: tuple[tuple[str, float], ...] = ()  # rules, each with its score for the label
    probabilities: tuple[float, ...] = ()  # per label of the model; set together with `reasons`
    same: float | None = None  # predicted probability of a `group` label
    conflict: float | None = None  # predicted probability of a `disagree` label


@dataclass(frozen=True)
class Thread:
    question: Post
    replies: tuple[Post, ...] = ()  # in posting order
    relations: tuple[Relation, ...] = ()  # a pair that is not listed is unknown
    id: str = ""
    category: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    span: Span | None = field(default=None, compare=False, repr=False)  # source location

    @property
    def posts(self) -> tuple[Post, ...]:
        """The question followed by the replies. A post's index is its constant in the rules."""
        return (self.question, *self.replies)
