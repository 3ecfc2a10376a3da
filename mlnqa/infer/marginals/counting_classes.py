"""Classes of interchangeable variables.

Two variables are interchangeable if exchanging their states preserves the total score of the
factors and gates; their unary potentials may differ. The test is polynomial identity testing: each
state has a random 64-bit key, and exchanging two variables' keys must preserve a hash of the terms.
"""

from functools import cached_property

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.hash_index import hash_rows
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import count_links
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, kernel, subroutine

_MAX_VARIABLES = 3000
_MAX_WORK = 2e9  # of one component; one unit is about a nanosecond
_DECIMALS = 11  # scores that are equal at this precision are treated as equal


class ClassFinder:
    def __init__(self, graph: FactorGraph, potentials: LogPotentials) -> None:
        self._graph, self._potentials = graph, potentials

    @cached_property
    def _hashes(self) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        """The hashes of cells and unary scores, the keys of states, and a buffer by gate."""
        graph, potentials = self._graph, self._potentials
        return (
            _hash_scores(potentials.layouts),
            _hash_scores(potentials.unary),
            hash_rows(np.arange(graph.start[-1])).view(np.int64),
            np.zeros(len(graph.size) - graph.variable_count, np.int64),
        )

    def find_classes(self, component: int, max_classes: int) -> list[IntArray] | None:
        """Return the variables of each class, or None past `max_classes` or the work limit."""
        graph, parts = self._graph, self._graph.components
        variables = parts.nodes[parts.node_starts[component] : parts.variable_ends[component]]
        gates = parts.nodes[parts.variable_ends[component] : parts.node_starts[component + 1]]
        degrees = graph.node_edge_starts[variables + 1] - graph.node_edge_starts[variables]
        # Factors that join two classes join all their members, which bounds the degree below.
        has_hub = len(gates) or degrees.max() * max_classes >= len(variables)
        if len(variables) > _MAX_VARIABLES or not has_hub:
            return None
        labels = np.zeros(len(variables), np.int64)
        count = _label_classes(graph, *self._hashes, variables, gates, max_classes, labels)
        return [variables[labels == label] for label in range(count)] or None


def _hash_scores(scores: FloatArray) -> IntArray:
    """Hash each score; zero has the hash 0, so that its term can be skipped."""
    rounded = np.round(scores, _DECIMALS)
    return np.where(rounded == 0, 0, hash_rows(rounded.view(np.int64)).view(np.int64))


@inline
def _mix_bits(value: int) -> int:
    value = (value ^ (value >> 31 & 0x1FFFFFFFF)) * 0x3F58476D1CE4E5B9
    value = (value ^ (value >> 29 & 0x7FFFFFFFF)) * 0x14D049BB133111EB
    return value ^ (value >> 32 & 0xFFFFFFFF)


@inline
def _exchange_node(node: int, first: int, second: int) -> int:
    return second if node == first else first if node == second else node


@subroutine
def _hash_factors(
    graph: FactorGraph,
    cell_hashes: IntArray,
    keys: IntArray,
    variable: int,
    first: int,
    second: int,
) -> tuple[int, int]:
    """Hash the factors of `variable` with `first` and `second` exchanged; also return the work."""
    total = work = 0
    for position in range(graph.node_edge_starts[variable], graph.node_edge_starts[variable + 1]):
        factor = graph.edge_factor[graph.node_edges[position]]
        first_edge, last_edge = graph.edge_starts[factor], graph.edge_starts[factor + 1] - 1
        offset = graph.edge_layout[last_edge]
        for cell in range(graph.layout_starts[graph.factor_table[factor] + 1] - offset):
            term, remainder = cell_hashes[offset + cell], cell
            work += 1
            if term == 0:
                continue
            for edge in range(last_edge, first_edge - 1, -1):
                node = _exchange_node(graph.edge_node[edge], first, second)
                term *= keys[graph.start[node] + remainder % graph.size[node]] | 1
                remainder //= graph.size[node]
                work += 5
            total += term
    return total, work


@subroutine
def _hash_gates(
    graph: FactorGraph,
    unary_hashes: IntArray,
    keys: IntArray,
    gate_hashes: IntArray,
    nodes: IntArray,
    first: int,
    second: int,
) -> tuple[int, int]:
    """Hash the gates `nodes` with `first` and `second` exchanged; also return the work."""
    gates, total, work = graph.circuit.gates, 0, 0
    for node in nodes:
        gate = node - graph.variable_count
        value = _mix_bits(gates.threshold[gate])
        for index in range(gates.starts[gate], gates.starts[gate + 1]):
            source = _exchange_node(gates.input_node[index], first, second)
            if source < graph.variable_count:
                key = keys[graph.start[source]]
            else:
                key = gate_hashes[source - graph.variable_count]
            value += _mix_bits(key + gates.input_states[index])
            work += 4
        gate_hashes[gate] = _mix_bits(value)
        if gates.parent_input[gate] < 0:
            start = graph.start[node]
            total += _mix_bits(value + unary_hashes[start] + 3 * unary_hashes[start + 1])
    return total, work


@kernel
def _label_classes(
    graph: FactorGraph,
    cell_hashes: IntArray,
    unary_hashes: IntArray,
    keys: IntArray,
    gate_hashes: IntArray,
    variables: IntArray,
    gates: IntArray,
    max_classes: int,
    labels: IntArray,
) -> int:
    """Write the class of each variable into `labels`. Return the class count, or 0 past a limit."""
    representatives, factor_hashes = (
        np.empty(max_classes, np.int64),
        np.empty(max_classes, np.int64),
    )
    gate_hash, work = _hash_gates(graph, unary_hashes, keys, gate_hashes, gates, -1, -1)
    count = 0
    for index, variable in enumerate(variables):
        labels[index] = count
        for label in range(count):
            other = representatives[label]
            if graph.size[other] != graph.size[variable] or (
                count_links(graph, other) != count_links(graph, variable)
            ):
                continue
            # The exchange must map the factors of one variable onto those of the other.
            value, cost = _hash_factors(graph, cell_hashes, keys, variable, variable, other)
            work += cost
            if value != factor_hashes[label]:
                continue
            value, cost = _hash_gates(
                graph, unary_hashes, keys, gate_hashes, gates, variable, other
            )
            work += cost
            if value == gate_hash:
                labels[index] = label
                break
        if labels[index] == max_classes or work > _MAX_WORK:
            return 0
        if labels[index] == count:
            representatives[count] = variable
            factor_hashes[count] = _hash_factors(graph, cell_hashes, keys, variable, -1, -1)[0]
            count += 1
    return count
