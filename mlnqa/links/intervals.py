"""Counts of the intervals that contain a cutoff, by user.

An interval `(start, end]` holds two row indices: the answer that creates a link, and the answer
that takes its question past `max_answerers`. An end of `base - 1` means that it never ends.
"""

from dataclasses import dataclass

import numpy as np

from mlnqa.utils.arrays import IntArray


@dataclass(frozen=True, eq=False)
class Intervals:
    base: int  # greater than every cutoff
    start_keys: IntArray  # user * base + start, sorted
    end_keys: IntArray  # likewise; only of the intervals that end

    @classmethod
    def from_bounds(cls, base: int, users: IntArray, starts: IntArray, ends: IntArray) -> Intervals:
        offsets, finite = users.astype(np.int64) * base, ends < base - 1
        return cls(base, np.sort(offsets + starts), np.sort(offsets[finite] + ends[finite]))

    def count_started(self, users: IntArray, cutoffs: IntArray) -> IntArray:
        return self._count_before(self.start_keys, users, cutoffs)

    def count_active(self, users: IntArray, cutoffs: IntArray) -> IntArray:
        ended = self._count_before(self.end_keys, users, cutoffs)
        return self.count_started(users, cutoffs) - ended

    def _count_before(self, keys: IntArray, users: IntArray, cutoffs: IntArray) -> IntArray:
        offsets = users.astype(np.int64) * self.base
        return np.searchsorted(keys, offsets + cutoffs) - np.searchsorted(keys, offsets)


def merge_overlaps(
    base: int, groups: IntArray, starts: IntArray, ends: IntArray
) -> tuple[IntArray, IntArray]:
    """The union of each group's intervals: the index of each part's first interval, and its end.

    `starts` must be ascending within each group.
    """
    order = np.argsort(groups, kind="stable")
    offsets = np.cumsum(np.diff(groups[order], prepend=-1) != 0) * base
    max_ends = np.maximum.accumulate(offsets + ends[order])
    is_first = np.ones(len(order), bool)
    is_first[1:] = (offsets + starts[order])[1:] > max_ends[:-1]
    return order[is_first], max_ends[np.roll(is_first, -1)] % base
