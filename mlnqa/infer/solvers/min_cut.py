"""Exact MAP states of attractive binary components, by a minimum cut.

A component qualifies if it has no gates, no variable has over two feasible states, no factor has
over two unfixed variables, and swapping the states of some variables makes every factor attractive.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.base import Budget, MapResult
from mlnqa.infer.deadline import DONE, STOP
from mlnqa.infer.solvers.min_cut_flow import (
    NO_ARC,
    SINK_TREE,
    FlowNetwork,
    add_arc,
    create_flow_network,
    maximize_flow,
)
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, kernel, subroutine
from mlnqa.utils.jit.records import record

_ROUNDING_ERROR = 1e-15  # relative to a table's magnitude; within the tolerance of a proof
_MAX_SYNCHRONOUS_FACTORS = 10_000  # a call with more runs in an interruptible thread


@record
class BinaryEncoding(NamedTuple):
    """By node. `parent` and `parity` are a union-find forest of the nodes that flip together."""

    states: IntArray  # its state on the source side, and on the sink side; equal if it is fixed
    parent: IntArray
    parity: IntArray  # 1 if exactly one of the node and its parent is flipped


class MinCutSolver:
    """Caches the buffers of the last graph. A declined component has score -inf and bound +inf."""

    _graph: FactorGraph | None = None

    def solve_map(
        self, graph: FactorGraph, potentials: LogPotentials, components: range, budget: Budget
    ) -> MapResult:
        return self.solve_components(graph, potentials, np.asarray(components, np.int64), budget)

    def solve_components(
        self, graph: FactorGraph, potentials: LogPotentials, components: IntArray, budget: Budget
    ) -> MapResult:
        parts, node_count = graph.components, len(graph.size)
        if graph is not self._graph:
            self._graph = graph
            self._network = create_flow_network(node_count, 2 * len(graph.factor_table))
            self._encoding = BinaryEncoding(
                np.empty((node_count, 2), np.int32), *np.empty((2, node_count), np.int32)
            )
            self._result = MapResult(
                np.zeros(node_count, np.int32), *np.empty((2, len(parts.variable_ends)))
            )
        result = self._result
        result.score[components], result.bound[components] = -np.inf, np.inf
        run = partial(
            _solve_components, graph, potentials, self._encoding, self._network, components, *result
        )
        factor_counts = parts.factor_starts[components + 1] - parts.factor_starts[components]
        if factor_counts.sum() <= _MAX_SYNCHRONOUS_FACTORS:
            run(np.zeros(2, np.int64))
        else:
            budget.deadline.run(run, "component", len(components))
        return result


@subroutine
def _restrict_factor(
    graph: FactorGraph, potentials: LogPotentials, encoding: BinaryEncoding, factor: int
) -> tuple[int, int, int, float, float, float, float]:
    """Return the count of unfixed nodes, two of them, and the scores at sides 00, 01, 10 and 11."""
    start, end = graph.edge_starts[factor], graph.edge_starts[factor + 1]
    cell, stride, unfixed_count = graph.edge_layout[end - 1], 1, 0
    first = second = graph.edge_node[start]
    first_step = second_step = 0
    for edge in range(end - 1, start - 1, -1):
        node = graph.edge_node[edge]
        cell += stride * encoding.states[node, 0]
        step = stride * (encoding.states[node, 1] - encoding.states[node, 0])
        stride *= graph.size[node]
        if step:
            second, second_step, first, first_step = first, first_step, node, step
            unfixed_count += 1
    scores = potentials.layouts
    return (
        unfixed_count,
        first,
        second,
        scores[cell],
        scores[cell + second_step],
        scores[cell + first_step],
        scores[cell + first_step + second_step],
    )


@inline
def _find_root(encoding: BinaryEncoding, node: int) -> tuple[int, int]:
    """Return the root of `node` and their relative parity, with path halving."""
    parity = 0
    while encoding.parent[node] != node:
        parent = encoding.parent[node]
        encoding.parity[node] ^= encoding.parity[parent]
        encoding.parent[node] = encoding.parent[parent]
        parity ^= encoding.parity[node]
        node = encoding.parent[node]
    return node, parity


@subroutine
def _encode_component(
    graph: FactorGraph,
    potentials: LogPotentials,
    encoding: BinaryEncoding,
    nodes: IntArray,
    factors: range,
) -> bool:
    """Order each node's states so that all `factors` are attractive; return whether possible."""
    states = encoding.states
    for node in nodes:
        encoding.parent[node], encoding.parity[node], feasible_count = node, 0, 0
        for state in range(graph.size[node]):
            if potentials.unary[graph.start[node] + state] > -np.inf:
                states[node, min(feasible_count, 1)] = states[node, 1] = state
                feasible_count += 1
        if node >= graph.variable_count or not 1 <= feasible_count <= 2:
            return False
    for factor in factors:
        count, first, second, s00, s01, s10, s11 = _restrict_factor(
            graph, potentials, encoding, factor
        )
        if count > 2:
            return False
        attraction = (s00 + s11) - (s01 + s10)  # NaN if a whole row or column is infeasible
        if abs(attraction) > _ROUNDING_ERROR * potentials.magnitude[graph.factor_table[factor]]:
            first_root, first_parity = _find_root(encoding, first)
            second_root, second_parity = _find_root(encoding, second)
            parity = first_parity ^ second_parity ^ (attraction < 0)
            if first_root == second_root and parity:
                return False
            child = max(first_root, second_root)
            encoding.parent[child], encoding.parity[child] = min(first_root, second_root), parity
    for node in nodes:
        if _find_root(encoding, node)[1]:
            states[node, 0], states[node, 1] = states[node, 1], states[node, 0]
    return True


@subroutine
def _fill_network(
    graph: FactorGraph,
    potentials: LogPotentials,
    encoding: BinaryEncoding,
    network: FlowNetwork,
    nodes: IntArray,
    factors: range,
) -> None:
    """Set capacities such that a cut's capacity is a constant minus the score of its state."""
    for node in nodes:
        unary, states = potentials.unary[graph.start[node] :], encoding.states
        network.excess[node] = unary[states[node, 0]] - unary[states[node, 1]]
        network.first_arc[node] = NO_ARC
    for factor in factors:
        _, first, second, s00, s01, s10, s11 = _restrict_factor(graph, potentials, encoding, factor)
        if np.isfinite(s00 + s11):
            # Split s00 - s11 between the two nodes as evenly as nonnegative capacities allow.
            second_cost = min(max((s00 - s11) / 2, s10 - s11), s00 - s01)
            first_cost = s00 - s11 - second_cost
            forward, backward = s00 - s01 - second_cost, s00 - s10 - first_cost
            if first != second:
                add_arc(network, 2 * factor, first, second, max(forward, 0.0))
                add_arc(network, 2 * factor + 1, second, first, max(backward, 0.0))
        else:  # a row or a column is infeasible, so the factor is a sum of unary terms
            first_cost = max(s00, s01) - max(s10, s11)
            second_cost = max(s00, s10) - max(s01, s11)
        network.excess[first] += first_cost
        network.excess[second] += second_cost


@kernel
def _solve_components(
    graph: FactorGraph,
    potentials: LogPotentials,
    encoding: BinaryEncoding,
    network: FlowNetwork,
    components: IntArray,
    state: IntArray,
    score: FloatArray,
    bound: FloatArray,
    signals: IntArray,
) -> None:
    parts = graph.components
    for component in components:
        signals[DONE] += 1
        nodes = parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]
        factors = range(parts.factor_starts[component], parts.factor_starts[component + 1])
        if signals[STOP] or not _encode_component(graph, potentials, encoding, nodes, factors):
            continue
        _fill_network(graph, potentials, encoding, network, nodes, factors)
        if not maximize_flow(network, nodes, signals):
            continue
        total = 0.0
        for node in nodes:
            state[node] = encoding.states[node, int(network.tree[node] == SINK_TREE)]
            encoding.states[node, 0] = encoding.states[node, 1] = state[node]
            total += potentials.unary[graph.start[node] + state[node]]
        for factor in factors:
            total += _restrict_factor(graph, potentials, encoding, factor)[3]
        score[component] = bound[component] = total
