"""Table factors for low-arity groundings. Groundings with the same scope share one table."""

import math
from typing import NamedTuple

import numpy as np

from mlnqa.ground.collapse import Variables
from mlnqa.ground.groundings import Groundings
from mlnqa.ground.hash_index import HashIndex, counting_sort, group_by_multiset, hash_rows
from mlnqa.ground.mutex_groups import NO_VALUE
from mlnqa.ground.patterns import Patterns, build_dense_patterns, build_sparse_patterns
from mlnqa.ground.plan import MAX_DENSE_STATES
from mlnqa.utils.arrays import (
    BoolArray,
    IntArray,
    as_int32,
    compute_offsets,
    concatenate_ranges,
)
from mlnqa.utils.jit.compiler import kernel
from mlnqa.utils.jit.records import record
from mlnqa.utils.time_limit import check_deadline

MAX_CELLS = 4096  # joint states of a table's dense variables
_MAX_SPARSE_CELLS = 1 << 24  # of any table
# A rule's tables above `MAX_CELLS` must have few cells in total, or be smaller than its gates.
_MAX_TOTAL_CELLS, _CELLS_PER_GATE = 1 << 25, 16
MAX_ARITY = 6
_MAX_RETAINED_BYTES = 1 << 23  # of the signatures kept for the next rule


@record
class Tables(NamedTuple):
    """A table is a sum of terms, each a pattern scaled by a feature vector's coefficients.

    A pattern entry holds a cell, a weight offset and a count: the true groundings in that cell
    up to a constant, each times its lifted factors, or, for a hard rule, 1 if it is violated.
    Entries are sorted by cell.
    """

    cell_starts: IntArray
    term_starts: IntArray
    term_pattern: IntArray
    term_features: IntArray
    pattern_starts: IntArray
    entry_cell: IntArray
    entry_weight: IntArray
    entry_count: IntArray


class Factors(NamedTuple):
    """Factors sorted by arity, then by scope. Table cells are in row-major order of the scope."""

    starts: IntArray
    scope: IntArray
    table: IntArray


class _TermBlock(NamedTuple):
    """The terms of consecutive rules with equal scopes, which are stored and hashed once."""

    scopes: IntArray
    terms: list[IntArray]  # by rule, then by row of `scopes`: (pattern, feature vector)


class TableBuilder:
    def __init__(self, variables: Variables, allowed: BoolArray) -> None:
        self.variables = variables
        self.patterns: list[Patterns] = []
        self.pattern_count = 0
        self.blocks: dict[int, list[_TermBlock]] = {}  # by arity
        self._last: tuple[tuple[IntArray, ...], tuple[IntArray, HashIndex]] | None = None
        self.variable, self.decoder = _fold_fixed_groups(
            variables.variable_of_group,
            variables.decoder_of_group,
            variables.decoders,
            variables.starts,
            allowed,
        )

    def add(
        self, groundings: Groundings, feature_offset: int, rows: IntArray
    ) -> tuple[IntArray, IntArray] | None:
        """Add `rows`; return the undetermined ones and those that violate a hard rule.

        Return None, adding nothing, if a table would be too large.
        """
        scopes, index = self._index_signatures(groundings.mutex_groups, groundings.cases, rows)
        width, keys = len(groundings.group_atoms), index.keys()
        shapes = HashIndex(keys, range(2 * width))  # signatures that differ only in their case
        shape_keys = shapes.keys().reshape(len(shapes), 2, width)
        sizes = [
            self.variables.sizes[scope[scope >= 0]].tolist()
            for scope in scopes[index.first[shapes.first]]
        ]
        sparse = [
            self._find_sparse_positions(key[0], key[1], size)
            for key, size in zip(shape_keys, sizes, strict=True)
        ]
        if not _fits_tables(groundings, scopes, sizes, sparse):
            return None

        # By tuple of scope positions: each signature's pattern over those variables, or -1.
        pattern_indices: dict[tuple[int, ...], IntArray] = {}
        starts, members = shapes.members
        for shape, (positions, decoders) in enumerate(shape_keys):
            check_deadline()
            own = members[starts[shape] : starts[shape + 1]]
            values = [
                self.variables.decoders[decoder, : sizes[shape][position]]
                if position >= 0
                else decoder
                for position, decoder in zip(positions, decoders, strict=True)
            ]
            arguments = groundings, keys[own, 2 * width :], positions, values, sizes[shape]
            for patterns in (
                build_sparse_patterns(*arguments, sparse[shape])
                if sparse[shape]
                else build_dense_patterns(*arguments)
            ):
                if patterns.positions not in pattern_indices:
                    pattern_indices[patterns.positions] = np.full(len(index), -1, np.int32)
                numbers = self.pattern_count + np.arange(len(patterns.cases))
                pattern_indices[patterns.positions][own[patterns.cases]] = numbers
                self.patterns.append(patterns)
                self.pattern_count += len(numbers)

        features = groundings.bindings["#features"][rows] + np.int32(feature_offset)
        is_undetermined, is_violated = np.zeros((2, len(rows)), bool)
        for scope_positions, pattern_index in pattern_indices.items():
            pattern = pattern_index[index.group]
            if not scope_positions:
                is_violated = pattern >= 0
                continue
            is_undetermined |= pattern >= 0
            kept = np.flatnonzero(pattern >= 0)
            kept_scopes = scopes.take(kept, axis=0)
            if len(scope_positions) < width:
                kept_scopes = kept_scopes.take(scope_positions, axis=1)
            blocks = self.blocks.setdefault(len(scope_positions), [])
            if not (blocks and np.array_equal(blocks[-1].scopes, kept_scopes)):
                blocks.append(_TermBlock(kept_scopes, []))
            blocks[-1].terms.append(np.column_stack([pattern[kept], features[kept]]))
        return rows[is_undetermined], rows[is_violated]

    def _index_signatures(self, *inputs: IntArray) -> tuple[IntArray, HashIndex]:
        """Return the scopes and indexed signatures of `inputs`. Consecutive rules share them."""
        if self._last and all(map(np.array_equal, self._last[0], inputs, strict=True)):
            return self._last[1]
        self._last = None
        scopes, signatures = _compute_scopes(*inputs, self.variable, self.decoder)
        result = scopes, HashIndex(signatures)
        if signatures.nbytes <= _MAX_RETAINED_BYTES:
            self._last = inputs, result
        return result

    def _find_sparse_positions(
        self, positions: IntArray, decoders: IntArray, sizes: list[int]
    ) -> list[int]:
        """Return the scope positions of large variables that have one state per label."""
        return [
            position
            for position, size in enumerate(sizes)
            if size > MAX_DENSE_STATES
            and len(own := decoders[positions == position]) == 1
            and (np.diff(self.variables.decoders[own[0], :size]) == 1).all()
        ]

    def finish(self) -> tuple[Factors, Tables]:
        scopes, arities, factor_tables = [as_int32([])], [as_int32([])], [as_int32([])]
        cells, term_counts = [as_int32([])], [as_int32([])]
        table_terms: list[IntArray] = [np.empty((0, 2), np.int32)]
        for arity in sorted(self.blocks):
            check_deadline()
            scope, terms, term_factor = _index_terms(self.blocks.pop(arity))
            equal = group_by_multiset(term_factor, hash_rows(*terms.T), len(scope))
            order = np.arange(len(scope))
            for column in scope.T[::-1]:
                order = order[counting_sort(column[order], len(self.variables.sizes))[1]]
            scopes.append(as_int32(scope[order].ravel()))
            arities.append(np.full(len(scope), arity))
            factor_tables.append(equal.group[order] + sum(map(len, cells)))
            cells.append(self.variables.sizes[scope[equal.first]].prod(axis=1))
            starts, members = counting_sort(term_factor, len(scope))
            term_counts.append(np.diff(starts)[equal.first])
            table_terms.append(
                terms[members[concatenate_ranges(starts[equal.first], term_counts[-1])]]
            )

        term_pattern, term_bag = np.concatenate(table_terms).T
        lengths, cell, weight, count = (
            np.concatenate([as_int32([]), *(getattr(patterns, name) for patterns in self.patterns)])
            for name in ("lengths", "cell", "weight", "entry_count")
        )
        return Factors(
            compute_offsets(np.concatenate(arities)),
            np.concatenate(scopes),
            as_int32(np.concatenate(factor_tables)),
        ), Tables(
            compute_offsets(np.concatenate(cells)),
            compute_offsets(np.concatenate(term_counts)),
            as_int32(term_pattern),
            as_int32(term_bag),
            compute_offsets(lengths),
            as_int32(cell),
            as_int32(weight),
            count.astype(float),
        )


def _index_terms(blocks: list[_TermBlock]) -> tuple[IntArray, IntArray, IntArray]:
    """Return the distinct scopes of `blocks`, all terms, and the scope index of each term."""
    index = HashIndex(np.concatenate([block.scopes for block in blocks]))
    groups = np.split(index.group, np.cumsum([len(block.scopes) for block in blocks])[:-1])
    return (
        index.keys(),
        np.concatenate([terms for block in blocks for terms in block.terms]),
        np.concatenate([g for g, block in zip(groups, blocks, strict=True) for _ in block.terms]),
    )


def _fits_tables(
    groundings: Groundings, scopes: IntArray, sizes: list[list[int]], sparse: list[list[int]]
) -> bool:
    """Return whether tables with the variable `sizes` and `sparse` positions are within limits."""
    for size, positions in zip(sizes, sparse, strict=True):
        dense_cells = math.prod(n for position, n in enumerate(size) if position not in positions)
        if len(size) > MAX_ARITY or dense_cells > MAX_CELLS:
            return False
    cells = max((math.prod(size) for size in sizes if len(size) > 1), default=0)
    if cells <= MAX_CELLS:
        return True
    table_count = min(groundings.count_feature_variants(), len(HashIndex(scopes)))
    gate_cells = _CELLS_PER_GATE * len(scopes) * groundings.substitution_count
    return cells <= _MAX_SPARSE_CELLS and table_count * cells <= max(_MAX_TOTAL_CELLS, gate_cells)


@kernel
def _fold_fixed_groups(
    variable_of_group: IntArray,
    decoder_of_group: IntArray,
    decoders: IntArray,
    starts: IntArray,
    allowed: BoolArray,
) -> tuple[IntArray, IntArray]:
    """Return each mutex group's variable and decoder, or -1 and its value if `allowed` fixes it.

    The last entries are for the group index -1.
    """
    variables = np.full(len(variable_of_group) + 1, -1, np.int32)
    results = np.full(len(variable_of_group) + 1, NO_VALUE, np.int32)
    for group, variable in enumerate(variable_of_group):
        is_first = True
        for state in range(starts[variable + 1] - starts[variable]):
            if allowed[starts[variable] + state]:
                value = decoders[decoder_of_group[group], state]
                if not is_first and value != results[group]:
                    variables[group], results[group] = variable, decoder_of_group[group]
                    break
                results[group], is_first = value, False
    return variables, results


@kernel
def _compute_scopes(
    mutex_groups: IntArray, cases: IntArray, rows: IntArray, variable: IntArray, decoder: IntArray
) -> tuple[IntArray, IntArray]:
    """Return each row's sorted scope, and its signature: scope positions, decoders and case."""
    width = mutex_groups.shape[1]
    scopes = np.full((len(rows), width), -1, np.int32)
    signatures = np.full((len(rows), 2 * width + cases.shape[1]), -1, np.int32)
    for out, row in enumerate(rows):
        last = -1
        for position in range(width):
            minimum = len(variable)
            for k in range(width):
                if last < variable[mutex_groups[row, k]] < minimum:
                    minimum = variable[mutex_groups[row, k]]
            if minimum == len(variable):
                break
            scopes[out, position] = last = minimum
            for k in range(width):
                if variable[mutex_groups[row, k]] == minimum:
                    signatures[out, k] = position
        for k in range(width):
            signatures[out, width + k] = decoder[mutex_groups[row, k]]
        for k in range(cases.shape[1]):
            signatures[out, 2 * width + k] = cases[row, k]
    return scopes, signatures
