"""Hash-based grouping and joins on integer rows: the relational operators of grounding."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mlnqa.utils.arrays import IntArray, as_int32
from mlnqa.utils.jit.compiler import inline, kernel


def counting_sort(keys: IntArray, count: int) -> tuple[IntArray, IntArray]:
    """Counting-sort `keys`: `order[starts[k]:starts[k + 1]]` are the indices of key k."""
    return _counting_sort(as_int32(keys), count)


def hash_rows(*columns: IntArray) -> IntArray:
    """Return a 64-bit hash of each row of `columns`. A sum of these hashes a multiset."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        np.add(hashes, column, out=hashes, dtype=np.uint64, casting="unsafe")
        _mix_hashes(hashes)
    return hashes


def group_by_multiset(owners: IntArray, hashes: IntArray, count: int) -> HashIndex:
    """Group the IDs `range(count)` by their multiset of `hashes`; `owners` has each hash's ID."""
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, owners, hashes)
    return HashIndex(sums.view(np.int32).reshape(count, 2))


def label_components(left: IntArray, right: IntArray, count: int) -> IntArray:
    """Label the connected components of `count` nodes with edges `(left, right)`.

    Components are numbered in order of their lowest node.
    """
    return _label_components(as_int32(left), as_int32(right), count)


class HashIndex:
    """A hash index of `rows` on `columns`. Groups are numbered in order of first appearance."""

    def __init__(self, rows: IntArray, columns: Sequence[int] | None = None) -> None:
        self.rows = as_int32(rows)
        self.columns = as_int32(range(rows.shape[1]) if columns is None else columns)
        self._cells, self.first, self.group = _group_rows(self.rows, self.columns)

    def __len__(self) -> int:
        return len(self.first)

    def keys(self) -> IntArray:
        """Return the key of each group."""
        return self.rows.take(self.first, axis=0).take(self.columns, axis=1)

    def find(self, rows: IntArray, columns: Sequence[int] | None = None) -> IntArray:
        """Return the group whose key equals `columns` of each of `rows`, or -1."""
        probe_columns = as_int32(range(rows.shape[1]) if columns is None else columns)
        return _find_groups(
            self._cells, self.first, self.rows, self.columns, as_int32(rows), probe_columns
        )

    @cached_property
    def members(self) -> tuple[IntArray, IntArray]:
        return counting_sort(self.group, len(self))

    def count_matches(self, groups: IntArray) -> int:
        """Return the number of rows that `join` would produce for `groups`."""
        return _count_matches(groups, self.members[0])

    def join(self, rows: IntArray, groups: IntArray, columns: Sequence[int]) -> IntArray:
        """Repeat each of `rows` per member of its group, and append that member's `columns`."""
        return _join_rows(as_int32(rows), groups, *self.members, self.rows, as_int32(columns))


@kernel
def _mix_hashes(hashes: NDArray[np.uint64]) -> None:
    for row in range(len(hashes)):
        code = hashes[row] + np.uint64(0x9E3779B97F4A7C15)
        code = (code ^ (code >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        code = (code ^ (code >> np.uint64(30))) * np.uint64(0x94D049BB133111EB)
        hashes[row] = code ^ (code >> np.uint64(31))


@inline
def _probe_table(
    cells: IntArray,
    first: IntArray,
    rows: IntArray,
    columns: IntArray,
    probe_rows: IntArray,
    probe_columns: IntArray,
    row: int,
) -> int:
    """Linearly probe for the key of `row`; return its cell, or the first empty one."""
    code = np.uint64(0)
    for column in probe_columns:
        code = (code + np.uint64(probe_rows[row, column])) * np.uint64(0x9E3779B97F4A7C15)
        code ^= code >> np.uint64(32)
    cell = np.int64(code & np.uint64(len(cells) - 1))
    while cells[cell] >= 0:
        known, same = first[cells[cell]], True
        for k in range(len(columns)):
            same &= rows[known, columns[k]] == probe_rows[row, probe_columns[k]]
        if same:
            break
        cell = (cell + 1) & (len(cells) - 1)
    return int(cell)


@kernel
def _group_rows(rows: IntArray, columns: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    cells = np.full(256, -1, np.int32)
    first = np.empty(len(rows), np.int32)
    group = np.empty(len(rows), np.int32)
    count = row = 0
    while True:
        while row < len(rows) and 3 * count < len(cells):
            cell = _probe_table(cells, first, rows, columns, rows, columns, row)
            if cells[cell] < 0:
                cells[cell], first[count] = count, row
                count += 1
            group[row] = cells[cell]
            row += 1
        if row == len(rows):
            return cells, first[:count].copy(), group
        cells = np.full(4 * len(cells), -1, np.int32)
        for known in range(count):
            cell = _probe_table(cells, first, rows, columns, rows, columns, np.int64(first[known]))
            cells[cell] = known


@kernel
def _find_groups(
    cells: IntArray,
    first: IntArray,
    rows: IntArray,
    columns: IntArray,
    probe_rows: IntArray,
    probe_columns: IntArray,
) -> IntArray:
    found = np.empty(len(probe_rows), np.int32)
    for row in range(len(probe_rows)):
        found[row] = cells[
            _probe_table(cells, first, rows, columns, probe_rows, probe_columns, row)
        ]
    return found


@kernel
def _counting_sort(keys: IntArray, count: int) -> tuple[IntArray, IntArray]:
    starts = np.zeros(count + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for key in range(count):
        starts[key + 2] += starts[key + 1]
    order = np.empty(len(keys), np.int32)
    for position, key in enumerate(keys):
        order[starts[key + 1]] = position
        starts[key + 1] += 1
    return starts[:-1], order


@kernel
def _count_matches(groups: IntArray, starts: IntArray) -> int:
    total = 0
    for group in groups:
        if group >= 0:
            total += starts[group + 1] - starts[group]
    return total


@kernel
def _join_rows(
    left: IntArray,
    groups: IntArray,
    starts: IntArray,
    order: IntArray,
    right: IntArray,
    columns: IntArray,
) -> IntArray:
    width = left.shape[1]
    joined = np.empty((_count_matches(groups, starts), width + len(columns)), np.int32)
    out = 0
    for row, group in enumerate(groups):
        if group < 0:
            continue
        for member in range(starts[group], starts[group + 1]):
            for k in range(width):
                joined[out, k] = left[row, k]
            for k in range(len(columns)):
                joined[out, width + k] = right[order[member], columns[k]]
            out += 1
    return joined


@inline
def _find_root(parent: IntArray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def _label_components(left: IntArray, right: IntArray, count: int) -> IntArray:
    parent = np.empty(count, np.int32)
    for node in range(count):
        parent[node] = node
    for edge in range(len(left)):
        one, other = _find_root(parent, left[edge]), _find_root(parent, right[edge])
        parent[max(one, other)] = min(one, other)
    found = 0
    for node in range(count):  # parent[node] <= node, so the parent is already relabelled
        if parent[node] == node:
            parent[node] = found
            found += 1
        else:
            parent[node] = parent[parent[node]]
    return parent
