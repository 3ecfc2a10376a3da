"""Exact search on the part of a component that the dual bound leaves undecided.

This is CombiLP (Savchynskyy et al. 2013; Haller et al. 2018). A reparameterized factor is at most
zero, so omitting any set of them gives an upper bound. The optimum of the remaining factors is the
component's optimum if every omitted factor is zero in it.
"""

from dataclasses import replace

import numpy as np

from mlnqa.ground.factor_graph import Circuit, Components, FactorGraph, LinearConstraints
from mlnqa.ground.gates import Gates
from mlnqa.ground.hash_index import counting_sort, label_components
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.base import Budget, MapResult, MapSolver
from mlnqa.infer.solvers.dual_bound import DualState
from mlnqa.infer.tolerance import compute_tolerances
from mlnqa.utils.arrays import (
    FloatArray,
    IntArray,
    as_int32,
    compute_offsets,
    concatenate_ranges,
)

_MIN_NODE_COUNT = 800  # branch and bound searches smaller components whole
_MAX_NODE_FRACTION = 0.6  # of a component; a larger residual is not easier to solve
_MAX_ROUNDS = 8


def solve_residual(
    graph: FactorGraph,
    potentials: LogPotentials,
    dual: DualState,
    component: int,
    budget: Budget,
    solver: MapSolver,
    result: MapResult,
) -> None:
    """Improve `result` for `component` in place, running `solver` on the factors with slack."""
    parts = graph.components
    nodes = parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]
    if len(nodes) <= _MIN_NODE_COUNT or nodes[-1] >= graph.variable_count:
        return
    [tolerance] = compute_tolerances(graph, potentials, component, component + 1)
    budget = replace(budget, initial_state=None)
    factors = np.arange(*parts.factor_starts[component : component + 2])
    edges, arities = _get_edges(graph, factors)
    scopes, scope_starts = graph.edge_node[edges], compute_offsets(arities)[:-1]
    state, is_residual = np.zeros(len(graph.size), np.int32), np.zeros(len(graph.size), bool)
    state[nodes] = _decode_states(graph, dual, nodes)
    slack = _compute_slack(graph, potentials, dual, factors, state)
    for _ in range(_MAX_ROUNDS):
        is_residual[scopes[np.repeat(slack > tolerance / len(factors), arities)]] = True
        is_adjacent = np.logical_or.reduceat(is_residual[scopes], scope_starts)
        is_residual[scopes[np.repeat(is_adjacent, arities)]] = True
        if is_residual.sum() > _MAX_NODE_FRACTION * len(nodes):
            return
        is_kept = np.logical_and.reduceat(is_residual[scopes], scope_starts)
        fixed_nodes = nodes[~is_residual[nodes]]
        score = bound = dual.values[graph.start[fixed_nodes] + state[fixed_nodes]].sum()
        if is_kept.any():
            subgraph, subgraph_nodes, subgraph_factors = _extract_subgraph(graph, factors[is_kept])
            unary = _compute_unary(graph, dual, subgraph, subgraph_nodes, subgraph_factors)
            components = range(len(subgraph.components.node_starts) - 1)
            solved = solver.solve_map(
                subgraph, potentials._replace(unary=unary), components, budget
            )
            state[subgraph_nodes] = solved.state
            score, bound = score + solved.score.sum(), bound + solved.bound.sum()
        is_proved = bound == score
        if score > -np.inf:
            slack = np.where(is_kept, 0.0, _compute_slack(graph, potentials, dual, factors, state))
            score -= slack.sum()
        if score > result.score[component]:
            result.state[nodes], result.score[component] = state[nodes], score
        if bound <= result.score[component] + tolerance:
            result.bound[component] = result.score[component]
            return
        result.bound[component] = min(result.bound[component], bound)
        if not (is_proved and budget.deadline.get_remaining_seconds()):
            return


def _get_edges(graph: FactorGraph, factors: IntArray) -> tuple[IntArray, IntArray]:
    """Return the concatenated edges of `factors`, and the arity of each factor."""
    arities = graph.edge_starts[factors + 1] - graph.edge_starts[factors]
    return concatenate_ranges(graph.edge_starts[factors], arities), arities


def _decode_states(graph: FactorGraph, dual: DualState, nodes: IntArray) -> IntArray:
    """Return the state with the highest belief for each of `nodes`."""
    sizes = graph.size[nodes]
    beliefs = dual.values[concatenate_ranges(graph.start[nodes], sizes)]
    starts = compute_offsets(sizes)[:-1]
    is_maximum = beliefs == np.repeat(np.maximum.reduceat(beliefs, starts), sizes)
    maxima = np.flatnonzero(is_maximum)
    return maxima[np.searchsorted(maxima, starts)] - starts


def _compute_slack(
    graph: FactorGraph,
    potentials: LogPotentials,
    dual: DualState,
    factors: IntArray,
    state: IntArray,
) -> FloatArray:
    """Return the negated reparameterized score of each of `factors` in `state`."""
    first, last = graph.edge_starts[factors], graph.edge_starts[factors + 1] - 1
    cells, slack = np.zeros(len(factors), np.int64), np.zeros(len(factors))
    for position in range((last - first).max() + 1):
        has_position = first + position <= last
        edges = first[has_position] + position
        nodes = graph.edge_node[edges]
        cells[has_position] = cells[has_position] * graph.size[nodes] + state[nodes]
        slack[has_position] += dual.values[dual.message_starts[edges] + state[nodes]]
    return slack - potentials.layouts[graph.edge_layout[last] + cells]


def _compute_unary(
    graph: FactorGraph, dual: DualState, subgraph: FactorGraph, nodes: IntArray, factors: IntArray
) -> FloatArray:
    """Return the beliefs of `nodes` without the messages of `factors`, indexed as in `subgraph`."""
    beliefs = dual.values[concatenate_ranges(graph.start[nodes], subgraph.size)]
    edges, sizes = _get_edges(graph, factors)[0], subgraph.size[subgraph.edge_node]
    messages = dual.values[concatenate_ranges(dual.message_starts[edges], sizes)]
    states = concatenate_ranges(subgraph.start[subgraph.edge_node], sizes)
    return beliefs - np.bincount(states, messages, len(beliefs))


def _extract_subgraph(
    graph: FactorGraph, factors: IntArray
) -> tuple[FactorGraph, IntArray, IntArray]:
    """Return the gate-free graph of `factors`, and its nodes and factors as indices in `graph`."""
    edges, arities = _get_edges(graph, factors)
    nodes, scopes = np.unique(graph.edge_node[edges], return_inverse=True)
    first_nodes = as_int32(scopes[compute_offsets(arities)[:-1]])
    labels = label_components(np.repeat(first_nodes, arities), as_int32(scopes), len(nodes))
    component_count = int(labels.max()) + 1
    node_starts, sorted_nodes = counting_sort(labels, component_count)
    factor_starts, order = counting_sort(labels[first_nodes], component_count)
    factors = factors[order]
    edges, arities = _get_edges(graph, factors)
    edge_node, size = as_int32(np.searchsorted(nodes, graph.edge_node[edges])), graph.size[nodes]
    node_edge_starts, node_edges = counting_sort(edge_node, len(nodes))
    circuit, rows, empty_starts = graph.circuit, graph.rows, np.zeros(len(nodes) + 1, np.int64)
    gates = Gates(*(field[:0] for field in circuit.gates))._replace(starts=circuit.gates.starts[:1])
    subgraph = graph._replace(
        variable_count=len(nodes),
        size=size,
        start=compute_offsets(size),
        allowed=graph.allowed[concatenate_ranges(graph.start[nodes], size)],
        unary_table=graph.unary_table[nodes],
        factor_table=graph.factor_table[factors],
        edge_starts=compute_offsets(arities),
        edge_node=edge_node,
        edge_factor=np.repeat(np.arange(len(factors), dtype=np.int32), arities),
        edge_layout=graph.edge_layout[edges],
        node_edge_starts=node_edge_starts,
        node_edges=node_edges,
        circuit=Circuit(gates, *(field[:0] for field in circuit[1:]))._replace(
            input_starts=empty_starts, root_starts=empty_starts, leaf_starts=empty_starts[:1]
        ),
        rows=LinearConstraints(rows.starts[:1], *(field[:0] for field in rows[1:])),
        components=Components(
            np.array([0, component_count]),
            node_starts,
            sorted_nodes,
            node_starts[1:],
            factor_starts,
            np.zeros_like(node_starts),
        ),
    )
    return subgraph, nodes, factors
