"""Compiled loops over the entries of a sparse matrix. Import this lazily: it loads Numba."""

import numpy as np
from numpy.typing import NDArray

from mlnqa.ground.hash_index import counting_sort
from mlnqa.predicates.batch import Indices
from mlnqa.threads.evidence.lexical.hashing import Hashes, mark_run_starts
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel


def deduplicate_entries(
    rows: NDArray[np.integer], keys: Hashes, values: FloatArray
) -> tuple[Indices, Hashes, FloatArray]:
    """Return the first entry of each distinct (row, key), stably sorted by row."""
    # Sort the runs of equal rows, which are far fewer than the entries.
    bounds = np.append(np.flatnonzero(mark_run_starts(rows)), len(rows))
    run_rows = rows[bounds[:-1]]
    row_sizes = np.bincount(run_rows, np.diff(bounds), minlength=1)
    starts, runs = counting_sort(run_rows, len(row_sizes))
    cell_count = 4 << int(row_sizes.max()).bit_length()
    return _deduplicate_rows(starts, runs, bounds, keys, values, cell_count)


@kernel
def _deduplicate_rows(
    starts: IntArray,
    runs: IntArray,
    bounds: IntArray,
    keys: Hashes,
    values: FloatArray,
    cell_count: int,
) -> tuple[Indices, Hashes, FloatArray]:
    # A linear-probing table of `row << 32 | key`, in which cells of earlier rows count as empty.
    cells, count = np.full(cell_count, -1, np.int64), 0
    rows = np.empty(len(keys), np.intp)
    kept_keys, kept_values = np.empty_like(keys), np.empty_like(values)
    for row in range(len(starts) - 1):
        for run in runs[starts[row] : starts[row + 1]]:
            for entry in range(bounds[run], bounds[run + 1]):
                key, output = keys[np.uint64(entry)], np.uint64(count)  # unsigned: no wraparound
                code = row << 32 | key
                cell = (np.int64(key) * 0x61C88647 >> 24) & (cell_count - 1)
                while 0 < cells[np.uint64(cell)] ^ code < 1 << 32:  # another key of this row
                    cell = (cell + 1) & (cell_count - 1)
                rows[output], kept_keys[output], kept_values[output] = row, key, values[entry]
                count += cells[np.uint64(cell)] != code
                cells[np.uint64(cell)] = code
    return rows[:count], kept_keys[:count], kept_values[:count]


@kernel
def multiply_entries(
    rows: Indices, columns: IntArray, values: FloatArray, weights: FloatArray, row_count: int
) -> FloatArray:
    """Return the sparse matrix times the 2-D `weights`, skipping entries of column -1."""
    product = np.zeros((row_count, weights.shape[1]))
    for entry, column in enumerate(columns):
        if column >= 0:
            row, value = rows[entry], values[entry]
            for index in range(weights.shape[1]):
                product[row, index] += value * weights[column, index]
    return product
