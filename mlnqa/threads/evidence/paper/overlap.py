"""Equi-joins between the posts of a thread."""

import numpy as np

from mlnqa.predicates.batch import Indices
from mlnqa.utils.arrays import IntArray, concatenate_ranges


def count_pairs(owner: IntArray, item: IntArray) -> tuple[Indices, Indices, Indices]:
    """Return the sorted distinct `(owner, item)` pairs as two columns, and their counts."""
    size = int(item.max(initial=0)) + 1
    keys, counts = np.unique(owner.astype(np.int64) * size + item, return_counts=True)
    return keys // size, keys % size, counts


def join_keys(left: IntArray, right: IntArray) -> tuple[Indices, Indices]:
    """Return all index pairs `(i, j)` with `left[i] == right[j]`, as two columns."""
    order = np.argsort(right, kind="stable")
    first, end = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    return np.repeat(np.arange(len(left)), end - first), order[
        concatenate_ranges(first, end - first)
    ]


def find_pairs_sharing_item(
    thread: IntArray,
    earlier_items: tuple[IntArray, IntArray],
    later_items: tuple[IntArray, IntArray],
) -> tuple[Indices, Indices]:
    """Return the `(earlier, later)` posts of the same `thread` that have an item in common.

    `earlier_items` and `later_items` are `(post, item)` columns.
    """
    (posts, items, _), (other_posts, other_items, _) = (
        count_pairs(*earlier_items),
        count_pairs(*later_items),
    )
    size = int(max(items.max(initial=0), other_items.max(initial=0))) + 1
    left, right = join_keys(thread[posts] * size + items, thread[other_posts] * size + other_items)
    earlier, later = posts[left], other_posts[right]
    return earlier[earlier < later], later[earlier < later]
