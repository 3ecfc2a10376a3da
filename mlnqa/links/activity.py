"""The answer log: question, user, time and category of each answer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from mlnqa.utils.arrays import BoolArray, IntArray

DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_microseconds(timestamp: datetime) -> int:
    aware = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(microseconds=1)


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(microseconds))


@dataclass(frozen=True, eq=False)
class Activity:
    """One row per answer, sorted by time. User and category codes follow name order."""

    question: IntArray
    user: IntArray
    time: IntArray  # microseconds since 1970, UTC
    category: IntArray
    question_ids: NDArray[np.object_]
    users: NDArray[np.object_]
    categories: NDArray[np.object_]  # "" stands for no category
    sites: Mapping[str, str] = field(default_factory=dict)  # resolved path of a dump -> site name
    # If the only file is a dump, its `sample_creation_dates`.
    creation_dates: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: IntArray | BoolArray | slice) -> Activity:
        return replace(
            self,
            question=self.question[rows],
            user=self.user[rows],
            time=self.time[rows],
            category=self.category[rows],
        )

    def between(self, start: float | None, end: float | None) -> Activity:
        """Return the rows with `start <= time < end`; None leaves that side unbounded."""
        first, last = (None if t is None else np.searchsorted(self.time, t) for t in (start, end))
        return self.take(slice(first, last))

    def select_first_answers(self) -> Activity:
        """Return the earliest row of each (question, user) pair."""
        keys = self.question.astype(np.int64) * len(self.users) + self.user
        return self.take(np.sort(np.unique(keys, return_index=True)[1]))

    def compact(self) -> Activity:
        """Re-encode users and questions, dropping those that have no row."""
        question, questions = compact_codes(self.question, len(self.question_ids))
        user, users = compact_codes(self.user, len(self.users))
        return replace(
            self,
            question=question,
            user=user,
            question_ids=self.question_ids[questions],
            users=self.users[users],
        )

    def group_by_category(self) -> Iterator[tuple[str, Activity]]:
        order = np.argsort(self.category, kind="stable")
        ends = np.cumsum(np.bincount(self.category, minlength=len(self.categories)))
        for name, rows in zip(self.categories, np.split(order, ends[:-1]), strict=True):
            if len(rows):
                yield name, self if len(rows) == len(self) else self.take(rows).compact()

    def round_times_up(self) -> Activity:
        """Move each time on a whole day, minute or second to the last microsecond of that unit.

        Such a time may be truncated, so only the end of its unit is known to follow the answer.
        """
        return self._replace_times(_round_up_times(self.time))

    def defer_truncated_times(self, cutoff: datetime) -> Activity:
        """Move to `cutoff` each earlier time that may be a truncation of a later one.

        This covers the day, minute and second that contain `cutoff`, and its local calendar date.
        Time 0 is the origin of relative times, not a date.
        """
        end = to_microseconds(cutoff)
        local_midnight = to_microseconds(cutoff.replace(tzinfo=UTC)) // DAY * DAY
        rows = np.arange(*np.searchsorted(self.time, [end - 2 * DAY, end]))
        times = self.time[rows]
        rows = rows[((_round_up_times(times) >= end) | (times == local_midnight)) & (times != 0)]
        if not len(rows):
            return self
        times = self.time.copy()
        times[rows] = end
        return self._replace_times(times)

    def _replace_times(self, time: IntArray) -> Activity:
        return replace(self, time=time).take(np.argsort(time, kind="stable"))

    def rank_within_questions(self) -> IntArray:
        """For each row, the number of earlier rows of its question."""
        order = np.argsort(self.question, kind="stable")
        questions, ranks = self.question[order], np.empty(len(self), np.int32)
        ranks[order] = np.arange(len(self)) - np.searchsorted(questions, questions)
        return ranks

    def filter_by_answerer_count(self, max_count: int | None) -> Activity:
        """Return the rows of questions with at most `max_count` distinct answerers."""
        if max_count is None:
            return self
        answerers = np.bincount(
            self.select_first_answers().question, minlength=len(self.question_ids)
        )
        return self.take(answerers[self.question] <= max_count)


def _round_up_times(times: IntArray) -> IntArray:
    units = (DAY, 60_000_000, 1_000_000)
    return times + np.select([times % unit == 0 for unit in units], units, 1) - 1


def compact_codes(codes: IntArray, count: int) -> tuple[IntArray, IntArray]:
    """Return dense, order-preserving codes, and the original code of each."""
    used = np.bincount(codes, minlength=count) > 0
    return (np.cumsum(used, dtype=np.int32) - 1)[codes], np.flatnonzero(used)


def find_indices[T: np.generic](sorted_keys: NDArray[T], keys: NDArray[T]) -> IntArray:
    """Return the index of each of `keys` in the sorted array `sorted_keys`, or -1."""
    indices = np.searchsorted(sorted_keys, keys)
    is_found = indices < len(sorted_keys)
    is_found[is_found] = sorted_keys[indices[is_found]] == keys[is_found]
    return np.where(is_found, indices, -1)
