"""Point-in-time proximity scores, computed without building a graph per cutoff."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mlnqa.errors import DataError
from mlnqa.links.activity import DAY, Activity, find_indices, to_microseconds
from mlnqa.links.forecast import Forecast
from mlnqa.links.graph import check_co_answer_limits, compute_decay, compute_default_half_life
from mlnqa.links.intervals import Intervals, merge_overlaps
from mlnqa.links.scorers import compute_affinity
from mlnqa.links.scores import ScorerFactory
from mlnqa.links.sites import get_site_name, sample_creation_dates
from mlnqa.links.sources import read_activity
from mlnqa.posts import Thread
from mlnqa.posts.files import detect_format
from mlnqa.posts.normalization import clean_author
from mlnqa.utils.arrays import FloatArray, IntArray

MAX_CO_ANSWERS = 25_000_000  # fewer than a graph may have: each is indexed by its time
_MAX_BATCH_CO_ANSWERS = 2_000_000  # bounds the memory of one batch
_REFIT_GROWTH = 0.1  # relative growth of the history that triggers a refit


class History:
    """Activity indexed by time. A cutoff is a row index: only earlier rows are visible.

    A question is excluded from the cutoff at which it exceeds `max_answerers` answerers.
    """

    def __init__(
        self, data: Any, *, max_answerers: int | None = None, **reader_options: Any
    ) -> None:
        answers = read_activity(data, **reader_options).round_times_up().select_first_answers()
        if max_answerers is not None:  # the first answer past the limit marks the exclusion
            answers = answers.take(answers.rank_within_questions() <= max_answerers)
        self.answers: Activity = answers.compact()
        self._max_answerers = max_answerers
        ends = np.full(len(self.answers.question_ids), len(answers), np.int32)
        if max_answerers is not None:
            markers = np.flatnonzero(answers.rank_within_questions() == max_answerers)
            ends[self.answers.question[markers]] = markers
        self._ends = ends[self.answers.question]  # by row: the last cutoff at which it counts
        counted = self.answers.take(np.arange(len(answers)) < self._ends)
        check_co_answer_limits(counted, "links.History(data, max_answerers=N)", MAX_CO_ANSWERS)
        self._is_other_site: dict[str, bool] = {}  # by file name
        self._forecasts: dict[int, tuple[IntArray, Forecast]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # The indexes are larger, and quick to build again.
        return partial(History, max_answerers=self._max_answerers), (self.answers,)

    def get_user_names(self, thread: Thread) -> list[str]:
        """The name that the history has for each post's author; empty for a missing author."""
        if thread.span and self._is_dump_of_other_site(thread.span.file):
            return [""] * len(thread.posts)
        prefix = self._find_site_prefix(thread)
        names = (clean_author(post.author) for post in thread.posts)
        return [prefix + name if name else "" for name in names]

    def has_any_user(self, names: Sequence[str]) -> bool:
        return bool((find_indices(self.answers.users, np.array(names, dtype=object)) >= 0).any())

    def find_user_indices(self, names: Iterable[str | None], cutoffs: IntArray) -> IntArray:
        """Return the user index of each name, or -1 if it has no answer before its cutoff."""
        users = find_indices(
            self.answers.users, np.array([name or "" for name in names], dtype=object)
        )
        return np.where(self._answer_intervals.count_active(users, cutoffs) > 0, users, -1)

    def find_cutoff(self, thread: Thread) -> int:
        """Return the cutoff that precedes the question and all replies of `thread`."""
        if thread.question.time is None:
            return 0
        start = min(post.time for post in thread.posts if post.time)
        time = self.answers.time
        cutoff = int(np.searchsorted(time, to_microseconds(start)))
        # West of UTC, the question's calendar day continues after that date has ended in UTC.
        day_end = (to_microseconds(start.replace(tzinfo=UTC)) // DAY + 1) * DAY - 1
        same_day = int(np.searchsorted(time, day_end))
        if same_day < cutoff and time[same_day] == day_end:
            cutoff = same_day
        # The history may date the thread's own answers earlier, as in another time zone.
        repliers = set(self.get_user_names(thread)[1:])
        for rows in self._find_question_rows(self._find_site_prefix(thread) + thread.id):
            category = self.answers.categories[self.answers.category[rows]]
            if thread.category and not self.answers.sites and all(category):
                rows = rows[category == thread.category]
            rows = rows[rows < cutoff]
            if repliers.intersection(self.answers.users[self.answers.user[rows]]):
                cutoff = int(rows[0])
        return cutoff

    def _is_dump_of_other_site(self, file: str) -> bool:
        """Whether `file` and the history's only dump give one post id two creation dates."""
        if (dates := self.answers.creation_dates) and file not in self._is_other_site:
            sample = {}
            with suppress(DataError):  # a file that cannot be read again shows no conflict
                if Path(file).is_file() and detect_format(Path(file)) == "stackexchange":
                    sample = sample_creation_dates(Path(file))
            self._is_other_site[file] = any(dates.get(k, v) != v for k, v in sample.items())
        return self._is_other_site.get(file, False)

    def _find_question_rows(self, question_id: str) -> list[IntArray]:
        """The rows of each question that has this id."""
        indptr, questions = self._rows_by_question.indptr, self._questions.get(question_id, ())
        return [self._rows_by_question.indices[indptr[q] : indptr[q + 1]] for q in questions]

    def _find_site_prefix(self, thread: Thread) -> str:
        """`"site:"` for the dump that `thread` belongs to, or "" if there is not exactly one."""
        if not (sites := self.answers.sites):
            return ""
        names = [thread.category]
        if thread.span:
            path = Path(thread.span.file)
            names = [sites.get(str(path.resolve())), get_site_name(path), *names]
        for name in names:
            if name in sites.values():
                return f"{name}:"
        matches = [f"{site}:" for site in sites.values() if self._has_reply(f"{site}:", thread)]
        return matches[0] if len(matches) == 1 else ""

    def _has_reply(self, prefix: str, thread: Thread) -> bool:
        """Whether the site has a reply with the same question id, author and UTC date."""
        replies = {
            (f"{prefix}{reply.author}", to_microseconds(reply.time) // DAY)
            for reply in thread.replies
            if reply.time
        }
        answers = self.answers
        return any(
            (answers.users[answers.user[row]], answers.time[row] // DAY) in replies
            for rows in self._find_question_rows(prefix + thread.id)
            for row in rows
        )

    def compute_scores(
        self, names: Sequence[str], x: IntArray, y: IntArray, cutoffs: IntArray
    ) -> Mapping[str, FloatArray]:
        """Return the scores `names` of each pair `(x, y)`, from the rows before its cutoff."""
        formulas = {"waa" if name == "default" else name for name in names}
        result: dict[str, FloatArray] = {name: np.zeros(len(x)) for name in sorted(formulas)}
        for part in self._split_batches(x, y, cutoffs):
            keys = self._encode_key(cutoffs[part], np.stack([x[part], y[part]]))
            rows, (first, second) = np.unique(keys, return_inverse=True)
            scorers = ScorerFactory(self._build_snapshot(*np.divmod(rows, self._base)))
            for name, scores in result.items():
                scores[part] = scorers[name].score(first, second)
        if "default" in names:
            result["default"] = self._compute_default_scores(x, y, cutoffs, result["waa"])
        return result

    def _split_batches(self, x: IntArray, y: IntArray, cutoffs: IntArray) -> list[IntArray]:
        """Split pair indices into batches of bounded size, never splitting a cutoff."""
        order = np.argsort(cutoffs, kind="stable")
        rows = np.unique(self._encode_key(cutoffs, np.stack([x, y])))
        row_cutoffs, user = np.divmod(rows, self._base)
        batch_ids = (
            np.cumsum(self._co_answer_index.intervals.count_started(user, row_cutoffs))
            // _MAX_BATCH_CO_ANSWERS
        )
        boundaries = np.searchsorted(
            cutoffs[order], row_cutoffs[np.flatnonzero(np.diff(batch_ids)) + 1]
        )
        return [part for part in np.split(order, boundaries) if len(part)]

    @property
    def _base(self) -> int:
        return len(self.answers) + 1  # above every user, and every cutoff

    def _encode_key(self, major: IntArray, minor: IntArray | int) -> IntArray:
        return major.astype(np.int64) * self._base + minor

    @cached_property
    def _answer_intervals(self) -> Intervals:
        rows = np.arange(len(self.answers))
        return Intervals.from_bounds(self._base, self.answers.user, rows, self._ends)

    @cached_property
    def _questions(self) -> dict[str, list[int]]:
        questions: dict[str, list[int]] = {}
        for index, question_id in enumerate(self.answers.question_ids):
            questions.setdefault(question_id, []).append(index)
        return questions

    @cached_property
    def _rows_by_question(self) -> csr_array:
        """Sparse incidence matrix of shape (question, row)."""
        rows = np.arange(len(self.answers), dtype=np.int32)
        return csr_array((np.ones(len(rows), bool), (self.answers.question, rows)))

    @cached_property
    def _co_answer_index(self) -> _CoAnswerIndex:
        same_question = (self._rows_by_question.T @ self._rows_by_question).tocoo()
        own, other = (
            index[same_question.row != same_question.col] for index in same_question.coords
        )
        del same_question
        user = self.answers.user
        order = np.argsort(self._encode_key(user[own], np.maximum(own, other)), kind="stable")
        own, other = own[order], other[order]
        del order
        starts, ends = np.maximum(own, other), self._ends[own]
        pairs = self._encode_key(user[own], user[other])
        firsts, link_ends = merge_overlaps(self._base, pairs, starts, ends)
        del pairs
        links = Intervals.from_bounds(self._base, user[own[firsts]], starts[firsts], link_ends)
        intervals = Intervals.from_bounds(self._base, user[own], starts, ends)
        return _CoAnswerIndex(own, other, intervals, links)

    def _get_reference_times(self, cutoffs: IntArray) -> IntArray:
        """The times of the last and of the median answer that count at each cutoff."""
        excluded_later = np.flatnonzero(self._ends < len(self.answers))
        unique_cutoffs, inverse = np.unique(cutoffs, return_inverse=True)
        rows = np.zeros((2, len(unique_cutoffs)), int)
        for index, cutoff in enumerate(unique_cutoffs):
            excluded = excluded_later[self._ends[excluded_later] < cutoff]
            count = cutoff - len(excluded)
            ranks = np.array([count - 1, count // 2])
            skipped = np.searchsorted(excluded - np.arange(len(excluded)), ranks, "right")
            rows[:, index] = ranks + skipped
        return self.answers.time[rows[:, inverse]]

    def _build_snapshot(self, cutoffs: IntArray, users: IntArray) -> _Snapshot:
        co_answers, time = self._co_answer_index, self.answers.time
        counts = co_answers.intervals.count_started(users, cutoffs)
        row = np.repeat(np.arange(len(users)), counts)
        starts = np.searchsorted(co_answers.intervals.start_keys, self._encode_key(users, 0))
        selected = (starts - np.cumsum(counts) + counts)[row] + np.arange(len(row))
        is_active = cutoffs[row] <= self._ends[co_answers.own[selected]]
        row, selected = row[is_active], selected[is_active]
        own, other = co_answers.own[selected], co_answers.other[selected]
        neighbours = self._encode_key(cutoffs[row], self.answers.user[other])
        columns, column = np.unique(neighbours, return_inverse=True)
        row_cutoffs, neighbour = np.divmod(columns, self._base)
        latest_time, median_time = self._get_reference_times(cutoffs)
        shape = len(users), len(columns)
        return _Snapshot(
            csr_array((np.ones(len(row)), (row, column)), shape=shape),
            co_answers.links.count_active(neighbour, row_cutoffs),
            co_answers.intervals.count_active(neighbour, row_cutoffs),
            (row, column),
            (latest_time[row] - time[own], latest_time[row] - time[other]),
            compute_default_half_life(latest_time - median_time)[row],
        )

    def _compute_default_scores(
        self, x: IntArray, y: IntArray, cutoffs: IntArray, overlap: FloatArray
    ) -> FloatArray:
        steps = [0]
        while steps[-1] < cutoffs.max(initial=0):
            steps.append(steps[-1] + 1 + int(steps[-1] * _REFIT_GROWTH))
        fitted_at = np.array(steps)[np.searchsorted(steps, cutoffs, "right") - 1]
        scores = np.zeros(len(x))
        for step in np.unique(fitted_at[fitted_at > 0]).tolist():
            if step not in self._forecasts:
                answers = self.answers.take(np.flatnonzero(self._ends[:step] >= step))
                if not len(answers):
                    continue
                self._forecasts[step] = np.unique(answers.user), Forecast.fit(answers.compact())
            users, forecast = self._forecasts[step]
            pairs = np.flatnonzero(fitted_at == step)
            # A user who first answered after the fit gets the geometric mean, 1.
            activity = np.append(forecast.activity, 1.0)
            first, second = (activity[find_indices(users, user[pairs])] for user in (x, y))
            scores[pairs] = first * second * compute_affinity(overlap[pairs]) ** forecast.power
        return scores


@dataclass(frozen=True, eq=False)
class _CoAnswerIndex:
    """Ordered pairs of answers to one question, sorted by user, then by the later row."""

    own: IntArray  # the user's answer
    other: IntArray
    intervals: Intervals  # one for each co-answer, in the same order
    links: Intervals  # merged for each other user


@dataclass(frozen=True, eq=False)
class _Snapshot:
    """`Neighbourhoods` whose rows and columns are (user, cutoff) pairs."""

    weights: csr_array
    degree: IntArray
    strength: IntArray
    coordinates: tuple[IntArray, IntArray]  # by co-answer, like the next two
    ages: tuple[IntArray, IntArray]
    half_life: FloatArray

    def decayed(self, half_life: float | None) -> csr_array:
        own, other = (compute_decay(ages, half_life or self.half_life) for ages in self.ages)
        return csr_array((np.sqrt(own * other), self.coordinates), shape=self.weights.shape)
