"""Feature counts: the transpose of the linear map from weights to log-potentials."""

from typing import NamedTuple

import numpy as np

from mlnqa.ground import GroundNetwork
from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.network import FeatureTable
from mlnqa.ground.tables import Tables
from mlnqa.infer.assignment import Assignment, compute_cell_index, has_unassigned_node
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, kernel, subroutine
from mlnqa.utils.jit.records import record


@record
class CountBuffer(NamedTuple):
    """Counts by cell and by coefficient, with masks of the nonzero tables and feature vectors."""

    cell_starts: IntArray
    cells: FloatArray
    coefficients: FloatArray
    table_used: BoolArray
    feature_vector_used: BoolArray
    coefficient_starts: IntArray


def create_empty_buffer() -> CountBuffer:
    """Return a placeholder argument for a kernel call that adds no counts."""
    offsets, counts, mask = np.zeros(1, np.int64), np.zeros(0), np.zeros(0, bool)
    return CountBuffer(offsets, counts, counts, mask, mask, offsets)


@record
class WeightCounts(NamedTuple):
    """A sparse accumulator of counts by weight."""

    values: FloatArray
    seen: BoolArray
    indices: IntArray  # starts with the weights that are `seen`


class FeatureCounter:
    def __init__(self, network: GroundNetwork, graph: FactorGraph) -> None:
        self.network, self.graph = network, graph
        tables, feature_table = network.tables, network.features
        self.buffer = CountBuffer(
            tables.cell_starts,
            np.zeros(tables.cell_starts[-1]),
            np.zeros(feature_table.coefficient_starts[-1]),
            np.zeros(len(tables.cell_starts) - 1, bool),
            np.zeros(len(feature_table.rule), bool),
            feature_table.coefficient_starts,
        )
        weight_count = network.weight_starts[-1]
        self.sums = WeightCounts(
            np.zeros(weight_count), np.zeros(weight_count, bool), np.empty(weight_count, np.int64)
        )

    def compute_difference(
        self, example: int, assignment: Assignment, other: IntArray
    ) -> tuple[IntArray, FloatArray]:
        """Return `(indices, values)`: feature counts of `assignment` minus those of `other`.

        Factors with an unassigned variable are skipped.
        """
        first, last = self.graph.components.example_starts[example : example + 2]
        _count_differences(
            self.graph, self.network.features, self.buffer, assignment, other, first, last
        )
        return self.collect_counts()

    def collect_counts(self) -> tuple[IntArray, FloatArray]:
        """Return the sparse `(indices, values)` of the accumulated counts, and reset them."""
        network, buffer, sums = self.network, self.buffer, self.sums
        # NumPy scans a sparse mask many times faster than a compiled scalar loop.
        _reduce_tables(network.tables, buffer, np.flatnonzero(buffer.table_used))
        feature_vectors = np.flatnonzero(buffer.feature_vector_used)
        count = _reduce_feature_vectors(network.features, buffer, feature_vectors, sums)
        indices = sums.indices[:count].copy()
        values = sums.values[indices]
        sums.values[indices], sums.seen[indices] = 0.0, False
        return indices, values


@inline
def add_cell(buffer: CountBuffer, table: int, cell: int, amount: float) -> None:
    if table >= 0:
        buffer.cells[buffer.cell_starts[table] + cell] += amount
        buffer.table_used[table] = True


@inline
def add_gate(
    graph: FactorGraph,
    buffer: CountBuffer,
    gate: int,
    state: int,
    amount: float,
) -> None:
    gates = graph.circuit.gates
    if gates.feature_vector[gate] >= 0 and state == gates.active_state[gate]:
        buffer.coefficients[buffer.coefficient_starts[gates.feature_vector[gate]]] += amount
        buffer.feature_vector_used[gates.feature_vector[gate]] = True


@kernel
def _count_differences(
    graph: FactorGraph,
    feature_table: FeatureTable,
    buffer: CountBuffer,
    assignment: Assignment,
    other: IntArray,
    first: int,
    last: int,
) -> None:
    add_count_differences(graph, feature_table, buffer, assignment, other, first, last)


@subroutine
def add_count_differences(
    graph: FactorGraph,
    feature_table: FeatureTable,
    buffer: CountBuffer,
    assignment: Assignment,
    other: IntArray,
    first: int,
    last: int,
) -> None:
    """Add the counts of `assignment` minus those of `other`, in components `[first, last)`."""
    parts = graph.components
    for node in parts.nodes[parts.node_starts[first] : parts.node_starts[last]]:
        if assignment.state[node] != other[node] and not assignment.unassigned[node]:
            for state, amount in ((assignment.state[node], 1.0), (other[node], -1.0)):
                add_cell(buffer, graph.unary_table[node], state, amount)
                if node >= graph.variable_count:
                    add_gate(graph, buffer, node - graph.variable_count, state, amount)
    for factor in range(parts.factor_starts[first], parts.factor_starts[last]):
        cell, other_cell = (
            compute_cell_index(graph, assignment.state, factor),
            compute_cell_index(graph, other, factor),
        )
        if cell != other_cell and not has_unassigned_node(graph, assignment, factor):
            add_cell(buffer, graph.factor_table[factor], cell, 1.0)
            add_cell(buffer, graph.factor_table[factor], other_cell, -1.0)


@kernel
def _reduce_tables(tables: Tables, buffer: CountBuffer, used_tables: IntArray) -> None:
    for table in used_tables:
        reduce_table(tables, buffer, table)


@kernel
def _reduce_feature_vectors(
    feature_table: FeatureTable, buffer: CountBuffer, feature_vectors: IntArray, sums: WeightCounts
) -> int:
    count = 0
    for feature_vector in feature_vectors:
        count = reduce_feature_vector(feature_table, buffer, feature_vector, sums, count)
    return count


@subroutine
def reduce_table(tables: Tables, buffer: CountBuffer, table: int) -> None:
    """Move the cell counts of `table` to the coefficients of its feature vectors."""
    cells = buffer.cells[tables.cell_starts[table] : tables.cell_starts[table + 1]]
    for term in range(tables.term_starts[table], tables.term_starts[table + 1]):
        feature_vector, pattern = tables.term_features[term], tables.term_pattern[term]
        buffer.feature_vector_used[feature_vector] = True
        coefficients = buffer.coefficients[buffer.coefficient_starts[feature_vector] :]
        first, last = tables.pattern_starts[pattern], tables.pattern_starts[pattern + 1]
        for entry in range(np.uint64(first), np.uint64(last)):
            amount = tables.entry_count[entry] * cells[np.uint32(tables.entry_cell[entry])]
            coefficients[np.uint32(tables.entry_weight[entry])] += amount
    for cell in range(len(cells)):
        cells[cell] = 0.0
    buffer.table_used[table] = False


@subroutine
def reduce_feature_vector(
    feature_table: FeatureTable,
    buffer: CountBuffer,
    feature_vector: int,
    sums: WeightCounts,
    count: int,
) -> int:
    """Move coefficient counts to `sums`, which has `count` indices; return the new count."""
    base = buffer.coefficient_starts[feature_vector]
    first, last = feature_table.starts[feature_vector], feature_table.starts[feature_vector + 1]
    for offset in range(buffer.coefficient_starts[feature_vector + 1] - base):
        amount = buffer.coefficients[base + offset]
        if amount == 0:
            continue
        buffer.coefficients[base + offset] = 0.0
        for entry in range(np.uint64(first), np.uint64(last)):
            weight = np.uint64(feature_table.entry_weight[entry] + offset)
            sums.values[weight] += amount * feature_table.entry_value[entry]
            if not sums.seen[weight]:
                sums.seen[weight], sums.indices[count] = True, weight
                count += 1
    buffer.feature_vector_used[feature_vector] = False
    return count
