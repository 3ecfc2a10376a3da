"""Array types by dtype, and NumPy helpers for ragged arrays. Importing this compiles nothing."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.integer]
FloatArray = NDArray[np.floating]


def as_int32(values: ArrayLike) -> NDArray[np.int32]:
    return np.ascontiguousarray(values, np.int32)


def compute_offsets(counts: IntArray) -> NDArray[np.int64]:
    """Return the start of each of consecutive runs of lengths `counts`, then the total length."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: IntArray, counts: IntArray) -> NDArray[np.int64]:
    """Concatenate `arange(start, start + count)` over `starts` and `counts`."""
    offsets = compute_offsets(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
