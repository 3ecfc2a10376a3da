"""Lookup of a batch's weight keys in a model's weight table, which is usually much larger."""

import numpy as np

from mlnqa.ground.hash_index import HashIndex
from mlnqa.logic.weights import RuleWeights
from mlnqa.utils.arrays import FloatArray, IntArray, as_int32
from mlnqa.utils.jit.compiler import inline, kernel

_MAX_CELLS_PER_KEY = 4  # of a direct-address table; sparser keys are hashed


def copy_weights(learned: RuleWeights, symbol_count: int, keys: IntArray, out: FloatArray) -> None:
    """Write the weight of each row of `keys` to `out`, or 0 if `learned` does not have it.

    `keys` holds the model's symbol codes, below `symbol_count`, and -1 for an unknown symbol.
    """
    if not _copy_by_address(as_int32(learned.keys), learned.values, symbol_count, keys, out):
        index = HashIndex(learned.keys)
        out[:] = np.append(learned.values[index.first], 0.0)[index.find(keys)]


@inline
def _compute_address(offsets: IntArray, keys: IntArray, row: int) -> int:
    address = 0
    for column in range(keys.shape[1]):
        offset = offsets[column, keys[row, column]]
        if offset < 0:
            return -1
        address += offset
    return address


@kernel
def _copy_by_address(
    learned_keys: IntArray, values: FloatArray, symbol_count: int, keys: IntArray, out: FloatArray
) -> bool:
    """Use a table over the product of the columns of `keys`; return False if that is too large."""
    offsets = np.full((keys.shape[1], symbol_count + 1), -1, np.int64)
    cell_count = 1
    for column in range(keys.shape[1] - 1, -1, -1):
        distinct_count = 0
        for row in range(len(keys)):
            if offsets[column, keys[row, column]] < 0:
                offsets[column, keys[row, column]] = distinct_count * cell_count
                distinct_count += 1
        cell_count *= distinct_count
        if cell_count > _MAX_CELLS_PER_KEY * len(keys):
            return False
    table = np.zeros(cell_count)
    for row in range(len(learned_keys) - 1, -1, -1):  # the first of duplicate keys is kept
        address = _compute_address(offsets, learned_keys, row)
        if address >= 0:
            table[address] = values[row]
    for row in range(len(keys)):
        out[row] = table[_compute_address(offsets, keys, row)]
    return True
