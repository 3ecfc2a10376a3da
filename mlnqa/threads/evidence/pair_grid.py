"""One post-by-post matrix per thread, concatenated into a flat array of cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlnqa.predicates.batch import Batch, Indices
from mlnqa.threads.batch import get_posts
from mlnqa.utils.arrays import FloatArray, concatenate_ranges


class PairGrid:
    """Cell indexing. Cell (i, j) pairs any two posts of a thread, including i == j."""

    def __init__(self, batch: Batch) -> None:
        self.posts = items = get_posts(batch)
        self.question: Indices = items.starts[items.example]  # per post
        self.width: Indices = items.counts[items.example]  # per post
        self.first: Indices = np.cumsum(self.width) - self.width  # per post: its row's first cell
        self.row: Indices = np.repeat(np.arange(len(items)), self.width)
        self.column: Indices = concatenate_ranges(self.question, self.width)
        self.transposed = self.cell(self.column, self.row)
        self.diagonal: Indices = self.first + items.position
        self.reply = items.position > 0
        self.is_reply_pair = (
            self.reply[self.row] & self.reply[self.column] & (self.row != self.column)
        )
        self.forward = np.flatnonzero(self.is_reply_pair & (self.row < self.column))

    def __len__(self) -> int:
        return len(self.row)

    def cell(self, i: Indices, j: Indices) -> Indices:
        return self.first[i] + self.posts.position[j]

    def compute_row_mean(self, values: FloatArray) -> FloatArray:
        """Return, per post, the smoothed mean of the cell `values` over the other replies."""
        others = np.maximum(self.width - 2, 0)
        return np.add.reduceat(values * self.is_reply_pair, self.first) / (others + 0.5)

    def compute_row_max(self, values: NDArray[Any]) -> FloatArray:
        """Return, per post, the maximum of non-negative cell `values` over the other replies."""
        return np.maximum.reduceat(values * self.is_reply_pair, self.first)

    def compute_thread_mean(self, values: NDArray[Any]) -> FloatArray:
        """Return, per post, the mean of the per-post `values` over its thread's replies."""
        totals = np.add.reduceat(values * self.reply, self.posts.starts)
        return (totals / np.maximum(self.posts.counts - 1, 1))[self.posts.example]

    def map_matrices(self, function: Callable[..., FloatArray], *values: FloatArray) -> FloatArray:
        """Apply `function` to `values` as stacked matrices, once per distinct thread size."""
        result = np.empty(len(self))
        for size in np.unique(self.posts.counts):
            corners = self.first[self.posts.starts[self.posts.counts == size]]
            cells = corners[:, None, None] + np.arange(size * size).reshape(size, size)
            result[cells] = function(*(value[cells] for value in values))
        return result


def get_pair_grid(batch: Batch) -> PairGrid:
    return batch.shared(PairGrid)
