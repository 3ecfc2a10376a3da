"""Bulk interning of strings, as packed bytes. It is several times faster than a `dict`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mlnqa.predicates.batch import Names
from mlnqa.utils.arrays import IntArray
from mlnqa.utils.jit.compiler import kernel

_TERMINATOR = b"\xff"  # never occurs in UTF-8
_TERMINATOR_VALUE = ord(_TERMINATOR)
_CODEC = ("utf-8", "surrogatepass")


def pack_strings(strings: Sequence[str]) -> bytes:
    """Encode `strings` with a terminator after each, so that results can be concatenated."""
    packed = ("\0".join(strings) + "\0").encode(*_CODEC)
    if packed.count(0) == len(strings):  # no string contains NUL
        return packed.replace(b"\0", _TERMINATOR)
    return b"".join(string.encode(*_CODEC) + _TERMINATOR for string in strings)


def intern_strings(packed: bytearray) -> Names:
    """Return the strings of `packed`, with the distinct ones in order of first occurrence."""
    codes = np.empty(packed.count(_TERMINATOR), np.int32)
    cells = np.full(1 << (2 * len(codes)).bit_length(), -1, np.int32)
    distinct = _assign_codes(np.frombuffer(packed, np.uint8), cells, codes).tobytes()
    return Names(codes, [name.decode(*_CODEC) for name in distinct.split(_TERMINATOR)[:-1]])


@kernel
def _assign_codes(packed: NDArray[np.uint8], cells: IntArray, codes: IntArray) -> NDArray[np.uint8]:
    """Fill `codes`, using `cells` as a linear-probing table; return the packed distinct strings."""
    distinct = np.empty(len(packed), np.uint8)
    starts = np.zeros(len(codes) + 1, np.int64)  # by code: its offset in `distinct`
    distinct_count = position = 0
    for index in range(len(codes)):
        start, digest = position, np.uint64(0)
        while packed[position] != _TERMINATOR_VALUE:
            digest = (digest + np.uint64(packed[position]) + np.uint64(1)) * np.uint64(
                0x9E3779B97F4A7C15
            )
            position += 1
        position += 1
        length = position - start
        cell = np.int64((digest ^ (digest >> np.uint64(32))) & np.uint64(len(cells) - 1))
        while cells[cell] >= 0:
            offset, matched = starts[cells[cell]], 0
            while matched < length and distinct[offset + matched] == packed[start + matched]:
                matched += 1
            if matched == length:
                break
            cell = (cell + 1) & (len(cells) - 1)
        if cells[cell] < 0:
            cells[cell], offset = distinct_count, starts[distinct_count]
            for byte_index in range(length):
                distinct[offset + byte_index] = packed[start + byte_index]
            distinct_count += 1
            starts[distinct_count] = offset + length
        codes[index] = cells[cell]
    return distinct[: starts[distinct_count]]
