"""The linear map from weights to the log-potentials of states and table cells."""

from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.network import FeatureTable, GroundNetwork
from mlnqa.ground.tables import Tables
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, kernel, subroutine
from mlnqa.utils.jit.records import record
from mlnqa.utils.jit.row_sums import sum_rows
from mlnqa.utils.jit.simd import LANES


@record
class LogPotentials(NamedTuple):
    unary: FloatArray  # over all states; -inf for an infeasible state
    layouts: FloatArray
    highest: FloatArray  # by table
    lowest: FloatArray
    magnitude: FloatArray  # by table: the maximum absolute finite value
    coefficients: FloatArray  # dot products of the feature vectors with the weights


class PotentialCache:
    """Holds a network's log-potentials, and recomputes them in place for new weights."""

    def __init__(self, network: GroundNetwork, graph: FactorGraph) -> None:
        self.network, self.graph = network, graph
        tables = len(graph.layout_starts) - 1
        self.scores = LogPotentials(
            np.zeros(graph.start[-1]),
            np.zeros(graph.layout_starts[-1] + LANES),  # padding for SIMD loads
            np.zeros(tables),
            np.zeros(tables),
            np.zeros(tables),
            np.zeros(network.features.coefficient_starts[-1]),
        )
        self._cache_versions = (
            np.zeros(tables, np.int64),
            np.zeros(len(network.features.rule), np.int64),
        )
        self._version = 0

    def update(self, weights: FloatArray, examples: int | range | None = None) -> LogPotentials:
        """Recompute one example, a contiguous range of them, or all."""
        starts = self.graph.components.example_starts
        if examples is None:
            examples = range(len(starts) - 1)
        elif not isinstance(examples, range):
            examples = range(examples, examples + 1)
        first, last = starts[examples.start], starts[examples.stop]
        self._version += 1
        source = PotentialInputs(
            self.network.tables,
            self.network.features,
            np.ascontiguousarray(weights, np.float64),
            *self._cache_versions,
            self._version,
        )
        _update_potentials(self.graph, source, self.scores, first, last)
        return self.scores


def get_factor_table(
    graph: FactorGraph, potentials: LogPotentials, factor: int
) -> tuple[IntArray, FloatArray]:
    """Return the scope of `factor`, and its log-potentials with one axis per scope node."""
    scope = graph.edge_node[graph.edge_starts[factor] : graph.edge_starts[factor + 1]]
    first = graph.edge_layout[graph.edge_starts[factor + 1] - 1]
    last = graph.layout_starts[graph.factor_table[factor] + 1]
    return scope, potentials.layouts[first:last].reshape(graph.size[scope])


@record
class PotentialInputs(NamedTuple):
    tables: Tables
    features: FeatureTable
    weights: FloatArray
    table_version: IntArray
    feature_version: IntArray
    version: int


@inline
def _update_coefficients(
    source: PotentialInputs, potentials: LogPotentials, feature_vector: int
) -> int:
    """Recompute the coefficients of a feature vector if stale; return their offset."""
    features = source.features
    first, last = (
        features.coefficient_starts[feature_vector],
        features.coefficient_starts[feature_vector + 1],
    )
    if source.feature_version[feature_vector] != source.version:
        source.feature_version[feature_vector] = source.version
        start, stop = features.starts[feature_vector], features.starts[feature_vector + 1]
        offsets, values = features.entry_weight[start:stop], features.entry_value[start:stop]
        coefficients, width = potentials.coefficients[first:last], last - first
        if width >= LANES:
            for block in range(0, width, LANES):
                column = min(block, width - LANES)  # the last block overlaps the previous one
                sum_rows(coefficients[column:], source.weights[column:], offsets, values)
        else:
            for column in range(width):
                total = 0.0
                for entry in range(len(offsets)):
                    total += values[entry] * source.weights[np.uint64(offsets[entry] + column)]
                coefficients[column] = total
    return first


@inline
def _fill_table(
    graph: FactorGraph, source: PotentialInputs, potentials: LogPotentials, table: int
) -> None:
    """Compute the last layout of `table`, which is its cells in row-major order."""
    tables, layouts = source.tables, potentials.layouts
    source.table_version[table] = source.version
    end = graph.layout_starts[table + 1]
    first = end - (tables.cell_starts[table + 1] - tables.cell_starts[table])
    cells = layouts[first:end]
    for cell in range(len(cells)):
        cells[cell] = 0.0
    for term in range(tables.term_starts[table], tables.term_starts[table + 1]):
        base = _update_coefficients(source, potentials, tables.term_features[term])
        coefficients, pattern = potentials.coefficients[base:], tables.term_pattern[term]
        start, stop = tables.pattern_starts[pattern], tables.pattern_starts[pattern + 1]
        for entry in range(np.uint64(start), np.uint64(stop)):  # unsigned: no wraparound checks
            coefficient = coefficients[np.uint32(tables.entry_weight[entry])]
            cells[np.uint32(tables.entry_cell[entry])] += tables.entry_count[entry] * coefficient
    maximum, minimum, magnitude = -np.inf, np.inf, 0.0
    for value in cells:
        maximum = value if value > maximum else maximum
        minimum = value if value < minimum else minimum
        magnitude = abs(value) if magnitude < abs(value) < np.inf else magnitude
    potentials.highest[table], potentials.lowest[table] = maximum, minimum
    potentials.magnitude[table] = magnitude


@inline
def _transpose_table(graph: FactorGraph, layouts: FloatArray, factor: int) -> None:
    first, last = graph.edge_starts[factor], graph.edge_starts[factor + 1] - 1
    cells, before = graph.edge_layout[first + 1] - graph.edge_layout[first], 1
    for edge in range(first, last):
        size = graph.size[graph.edge_node[edge]]
        after, cell = cells // (before * size), graph.edge_layout[last]
        for a in range(before):
            for state in range(size):
                target = graph.edge_layout[edge] + a * after * size + state
                for b in range(after):
                    layouts[np.uint64(target + b * size)] = layouts[np.uint64(cell + b)]
                cell += after
        before *= size


@kernel
def _update_potentials(
    graph: FactorGraph, source: PotentialInputs, potentials: LogPotentials, first: int, last: int
) -> None:
    fill_potentials(graph, source, potentials, first, last)


@subroutine
def fill_potentials(
    graph: FactorGraph, source: PotentialInputs, potentials: LogPotentials, first: int, last: int
) -> None:
    """Recompute components `[first, last)`, skipping tables that are at `source.version`."""
    components, gates = graph.components, graph.circuit.gates
    for position in range(components.node_starts[first], components.node_starts[last]):
        node = components.nodes[position]
        table, start = graph.unary_table[node], graph.start[node]
        if table >= 0 and source.table_version[table] != source.version:
            _fill_table(graph, source, potentials, table)
        unary, allowed = potentials.unary[start:], graph.allowed[start:]
        cells = potentials.layouts[graph.layout_starts[max(table, 0)] :]
        for state in range(graph.size[node]):
            score = cells[state] if table >= 0 else 0.0
            unary[state] = score if allowed[state] else -np.inf
        gate = node - graph.variable_count
        if gate >= 0 and gates.feature_vector[gate] >= 0:
            potential = potentials.coefficients[
                _update_coefficients(source, potentials, gates.feature_vector[gate])
            ]
            potentials.unary[start + gates.active_state[gate]] = potential
    for factor in range(components.factor_starts[first], components.factor_starts[last]):
        if source.table_version[graph.factor_table[factor]] != source.version:
            _fill_table(graph, source, potentials, graph.factor_table[factor])
            _transpose_table(graph, potentials.layouts, factor)
