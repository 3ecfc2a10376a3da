"""Compiled search in sorted 32-bit hashes. Import this lazily: it loads Numba."""

import numpy as np
from numpy.typing import NDArray

from mlnqa.utils.arrays import IntArray
from mlnqa.utils.jit.compiler import kernel


@kernel
def search_buckets(known: NDArray[np.uint32], keys: NDArray[np.uint32]) -> IntArray:
    """Return the index of each of `keys` in the sorted `known`, or -1.

    Hashes are uniform, so a key's leading bits select a bucket that seldom has two entries.
    """
    shift = 22
    while shift and 1 << (32 - shift) < 2 * len(known):
        shift -= 1
    starts = np.full(1 << (32 - shift), len(known), np.int32)
    padded = np.full(len(known) + 1, 1 << 32, np.int64)
    for index in range(len(known) - 1, -1, -1):
        starts[known[index] >> shift], padded[index] = index, known[index]
    found = np.empty(len(keys), np.int32)
    for entry, key in enumerate(keys):
        index = starts[key >> shift]
        index += padded[index] < key  # a step without a branch, which is hard to predict
        while padded[index] < key:
            index += 1
        found[entry] = index if padded[index] == key else -1
    return found
