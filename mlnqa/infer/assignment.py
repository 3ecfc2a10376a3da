"""The assignment of a factor graph, and the operations that search, sampling and learning share."""

from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.ground.state_sets import contains_state
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, inline_view, subroutine
from mlnqa.utils.jit.records import record


@record
class Assignment(NamedTuple):
    state: IntArray  # by node
    true_inputs: IntArray  # by gate
    # Partial scores skip the factors of unassigned variables.
    unassigned: IntArray  # by node; for a root, the number of its unassigned leaves
    state_scores: FloatArray  # output of `compute_conditional_scores`
    work: IntArray  # scalar work counter; one unit is about a nanosecond


def create_assignment(graph: FactorGraph) -> Assignment:
    nodes = len(graph.size)
    return Assignment(
        np.zeros(nodes, np.int32),
        np.zeros(nodes - graph.variable_count, np.int32),
        np.zeros(nodes, np.int32),
        np.zeros(graph.size.max(initial=2)),
        np.zeros(1, np.int64),
    )


@inline_view
def get_nodes(graph: FactorGraph, component: int) -> IntArray:
    starts = graph.components.node_starts
    return graph.components.nodes[starts[component] : starts[component + 1]]


@inline_view
def get_variables(graph: FactorGraph, component: int) -> IntArray:
    parts = graph.components
    return parts.nodes[parts.node_starts[component] : parts.variable_ends[component]]


@inline
def count_links(graph: FactorGraph, variable: int) -> int:
    """Return the number of factors and root gates adjacent to `variable`."""
    edges, roots = graph.node_edge_starts, graph.circuit.root_starts
    return edges[variable + 1] - edges[variable] + roots[variable + 1] - roots[variable]


@inline_view
def get_link(
    graph: FactorGraph, potentials: LogPotentials, variable: int, position: int
) -> tuple[float, IntArray]:
    """Return the score range (inf if hard) and the variables of one adjacent factor or root."""
    circuit, edge = graph.circuit, graph.node_edge_starts[variable] + position
    beyond = edge - graph.node_edge_starts[variable + 1]
    if beyond < 0:
        factor = graph.edge_factor[graph.node_edges[edge]]
        table = graph.factor_table[factor]
        span = potentials.highest[table] - potentials.lowest[table]
        others = graph.edge_node[graph.edge_starts[factor] : graph.edge_starts[factor + 1]]
    else:
        root = circuit.roots[circuit.root_starts[variable] + beyond]
        start = graph.start[graph.variable_count + root]
        span = abs(potentials.unary[start] - potentials.unary[start + 1])
        others = circuit.leaves[circuit.leaf_starts[root] : circuit.leaf_starts[root + 1]]
    return span, others


@inline
def compute_row_offset(graph: FactorGraph, state: IntArray, edge: int) -> int:
    """Return the layout offset of the edge's node's scores, conditioned on `state`."""
    factor, row = graph.edge_factor[edge], 0
    for other in range(graph.edge_starts[factor], graph.edge_starts[factor + 1]):
        if other != edge:
            row = row * graph.size[graph.edge_node[other]] + state[graph.edge_node[other]]
    return graph.edge_layout[edge] + row * graph.size[graph.edge_node[edge]]


@inline
def compute_cell_index(graph: FactorGraph, state: IntArray, factor: int) -> int:
    cell = 0
    for edge in range(graph.edge_starts[factor], graph.edge_starts[factor + 1]):
        cell = cell * graph.size[graph.edge_node[edge]] + state[graph.edge_node[edge]]
    return cell


@inline
def get_factor_score(
    graph: FactorGraph, potentials: LogPotentials, state: IntArray, factor: int
) -> float:
    own_order = graph.edge_layout[graph.edge_starts[factor + 1] - 1]
    return potentials.layouts[own_order + compute_cell_index(graph, state, factor)]


@inline
def has_unassigned_node(graph: FactorGraph, assignment: Assignment, factor: int) -> bool:
    unassigned_count = 0
    for edge in range(graph.edge_starts[factor], graph.edge_starts[factor + 1]):
        unassigned_count += assignment.unassigned[graph.edge_node[edge]]
    return unassigned_count > 0


@inline
def update_unassigned(
    graph: FactorGraph, assignment: Assignment, variable: int, change: int
) -> None:
    circuit = graph.circuit
    assignment.unassigned[variable] += change
    for position in range(circuit.root_starts[variable], circuit.root_starts[variable + 1]):
        assignment.unassigned[graph.variable_count + circuit.roots[position]] += change


@subroutine
def load_state(
    graph: FactorGraph, assignment: Assignment, nodes: IntArray, state: IntArray
) -> None:
    """Copy `state` into the variables among `nodes`, and evaluate the gates among them."""
    gates = graph.circuit.gates
    for node in nodes:
        gate = node - graph.variable_count
        if gate < 0:
            assignment.state[node] = state[node]
            continue
        count = 0
        for k in range(gates.starts[gate], gates.starts[gate + 1]):
            source = gates.input_node[k]
            count += contains_state(
                gates.input_states[k], assignment.state[source], graph.size[source]
            )
        assignment.true_inputs[gate] = count
        assignment.state[node] = count >= gates.threshold[gate]


@inline
def store_state(assignment: Assignment, nodes: IntArray, state: IntArray) -> None:
    for node in nodes:
        state[node] = assignment.state[node]


@inline
def assign_state(graph: FactorGraph, assignment: Assignment, variable: int, state: int) -> None:
    circuit, gates = graph.circuit, graph.circuit.gates
    before, assignment.state[variable] = assignment.state[variable], state
    for position in range(circuit.input_starts[variable], circuit.input_starts[variable + 1]):
        input_index, old, new, size = circuit.inputs[position], before, state, graph.size[variable]
        while input_index >= 0 and old != new:
            gate, states = circuit.input_gate[input_index], gates.input_states[input_index]
            assignment.true_inputs[gate] += contains_state(states, new, size)
            assignment.true_inputs[gate] -= contains_state(states, old, size)
            old, size = assignment.state[graph.variable_count + gate], 2
            new = 1 if assignment.true_inputs[gate] >= gates.threshold[gate] else 0
            assignment.state[graph.variable_count + gate], input_index = (
                new,
                gates.parent_input[gate],
            )


@subroutine
def compute_score(
    graph: FactorGraph, potentials: LogPotentials, assignment: Assignment, component: int
) -> float:
    starts, score = graph.components.factor_starts, 0.0
    for node in get_nodes(graph, component):
        score += potentials.unary[graph.start[node] + assignment.state[node]]
    for factor in range(starts[component], starts[component + 1]):
        score += get_factor_score(graph, potentials, assignment.state, factor)
    assignment.work[0] += 50 + 5 * (starts[component + 1] - starts[component])
    return score


@inline
def compute_conditional_scores(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    variable: int,
    violation_penalty: float,
    partial: bool,
) -> None:
    """Write the conditional score of each state of `variable` into `state_scores`.

    A violated hard rule scores `violation_penalty`. If `partial`, factors with an unassigned
    variable are skipped.
    """
    circuit, state_scores, size = graph.circuit, assignment.state_scores, graph.size[variable]
    first, last = graph.node_edge_starts[variable], graph.node_edge_starts[variable + 1]
    for state in range(size):
        state_scores[state] = potentials.unary[graph.start[variable] + state]
    for position in range(first, last):
        edge = graph.node_edges[position]
        if not (partial and has_unassigned_node(graph, assignment, graph.edge_factor[edge])):
            row = compute_row_offset(graph, assignment.state, edge)
            for state in range(size):
                score = potentials.layouts[row + state]
                state_scores[state] += score if score > -np.inf else violation_penalty
    roots = circuit.roots[circuit.root_starts[variable] : circuit.root_starts[variable + 1]]
    assignment.work[0] += 20 + (last - first) * (6 + size // 2) + 8 * size * len(roots)
    if len(roots):
        current = assignment.state[variable]
        for offset in range(1, size + 1):  # ends on the current state
            state = (current + offset) % size
            assign_state(graph, assignment, variable, state)
            for root in roots:
                node = graph.variable_count + root
                if not (partial and assignment.unassigned[node]):
                    score = potentials.unary[graph.start[node] + assignment.state[node]]
                    state_scores[state] += score if score > -np.inf else violation_penalty


@inline
def select_best_state(assignment: Assignment, size: int, current: int, tolerance: float) -> int:
    best = current
    for state in range(size):
        if assignment.state_scores[state] > assignment.state_scores[best] + tolerance:
            best = state
    return best


@subroutine
def run_icm(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    variables: IntArray,
    scale: float,
) -> None:
    """Run iterated conditional modes on `variables`, repairing hard violations first."""
    resolved = position = 0
    for _ in range(50 * len(variables)):
        variable, position = variables[position], (position + 1) % len(variables)
        compute_conditional_scores(graph, potentials, assignment, variable, -4 * scale, False)
        best = select_best_state(
            assignment, graph.size[variable], assignment.state[variable], 1e-13 * scale
        )
        resolved = resolved + 1 if best == assignment.state[variable] else 1
        assign_state(graph, assignment, variable, best)
        if resolved == len(variables):
            break


@subroutine
def compute_scale(graph: FactorGraph, potentials: LogPotentials, component: int) -> float:
    """Return a positive upper bound on the absolute score of `component`."""
    starts, scale = graph.components.factor_starts, 0.0
    for node in get_nodes(graph, component):
        largest = 0.0
        for score in potentials.unary[graph.start[node] : graph.start[node + 1]]:
            largest = max(largest, abs(score) if score > -np.inf else 0.0)
        scale += largest
    for factor in range(starts[component], starts[component + 1]):
        scale += potentials.magnitude[graph.factor_table[factor]]
    return scale if scale > 0 else 1.0
