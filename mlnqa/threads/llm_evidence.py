"""A language model's reading of a thread, which is kept in `Thread.extra`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict

from mlnqa.errors import DataError, MlnqaError
from mlnqa.posts.thread import Post, Thread
from mlnqa.threads.training_labels import POINTS_FIELD, STANCE_FIELD

LLM_FIELD = "llm_evidence"

type PointPair = tuple[int, int]
type ErrorHandler = Callable[[MlnqaError], object]


@dataclass(frozen=True)
class SkippableThreads:
    """Input from which a thread without a valid response is omitted, after a call of `on_bad`."""

    threads: Iterable[Thread]
    on_bad: ErrorHandler

    def __iter__(self) -> Iterator[Thread]:
        return iter(self.threads)


class AnswerRecord(TypedDict):
    stance: int  # one of `STANCE_VALUES`
    points: list[list[int]]  # [point, start, end] for each quotation, the main one first


class EvidenceRecord(TypedDict):
    """The value of `LLM_FIELD`. A point is an integer that is unique within the thread."""

    answers: dict[str, AnswerRecord]  # by reply ID; other replies are not answers
    conflicts: list[list[int]]
    builds_on: list[list[int]]
    rejected_quotations: int


class Answer(NamedTuple):
    stance: int
    points: list[tuple[int, int, int]]


@contextmanager
def _open_record(thread: Thread) -> Iterator[Any]:
    """Yield the record of `thread`, which may have been read from a user's file."""
    try:
        yield thread.extra[LLM_FIELD]
    except LookupError, TypeError, ValueError, AttributeError, OverflowError:
        message = f"{LLM_FIELD} of thread {thread.id!r} is malformed"
        raise DataError(message, thread.span, "remove the field") from None


def get_answer(thread: Thread, reply: Post) -> Answer | None:
    """Return what the language model read in `reply`, or None if it found no answer."""
    with _open_record(thread) as record:
        if (answer := record["answers"].get(reply.id)) is None:
            return None
        points = [(int(point), int(start), int(end)) for point, start, end in answer["points"]]
        return Answer(int(answer["stance"]), points)


def get_point_pairs(thread: Thread, name: str) -> set[PointPair]:
    """Return the pairs of `name`, which is "conflicts" or "builds_on"."""
    with _open_record(thread) as record:
        return {(int(first), int(second)) for first, second in record[name]}


def add_training_labels(thread: Thread, reply: Post) -> Post:
    """Return `reply` with the stance and points as labels, from which another model can learn."""
    answer = get_answer(thread, reply)
    if not (answer and reply.is_answer):
        return reply
    labels = {STANCE_FIELD: answer.stance, POINTS_FIELD: list(map(list, answer.points))}
    return replace(reply, extra={**reply.extra, **labels})


def list_warnings(thread: Thread) -> tuple[str, ...]:
    count = thread.extra[LLM_FIELD]["rejected_quotations"]
    return (f"rejected {count} of the language model's quotations",) * (count > 0)
