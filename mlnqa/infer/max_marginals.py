"""Local approximations of max-marginals, and their decomposition by rule."""

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.network import FeatureTable
from mlnqa.ground.potentials import LogPotentials
from mlnqa.ground.tables import Tables
from mlnqa.infer.assignment import (
    Assignment,
    assign_state,
    compute_cell_index,
    compute_scale,
    get_nodes,
    get_variables,
    load_state,
)
from mlnqa.infer.compound_move import (
    CompoundMove,
    apply_move,
    compute_full_conditional,
    find_hard_neighbors,
    finish_move,
)
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, kernel


@kernel
def compute_state_losses(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    move: CompoundMove,
    best: IntArray,
) -> FloatArray:
    """Return, by state, the score lost by a compound move from `best` to that state."""
    losses = np.zeros(graph.start[graph.variable_count])
    direct_gain, repair_gain = (
        np.empty(len(assignment.state_scores)),
        np.empty(len(assignment.state_scores)),
    )
    for component in range(len(graph.components.node_starts) - 1):
        scale = compute_scale(graph, potentials, component)
        violation_penalty = -8 * scale
        load_state(graph, assignment, get_nodes(graph, component), best)
        for variable in get_variables(graph, component):
            size, start = graph.size[variable], graph.start[variable]
            compute_full_conditional(graph, potentials, assignment, variable, violation_penalty)
            for state in range(size):
                direct_gain[state] = (
                    assignment.state_scores[state] - assignment.state_scores[best[variable]]
                )
            neighbor_count = find_hard_neighbors(graph, potentials, assignment, move, variable)
            for state in range(size):
                repair_gain[state] = 0.0
                if state != best[variable] and direct_gain[state] > -np.inf and neighbor_count:
                    # States with equally many violations are assumed to share a repair.
                    equivalent = 0
                    while (
                        equivalent == best[variable]
                        or not abs(direct_gain[equivalent] - direct_gain[state]) < 4 * scale
                    ):
                        equivalent += 1
                    repair_gain[state] = repair_gain[equivalent]
                    if equivalent == state:
                        repair_gain[state] = apply_move(
                            graph,
                            potentials,
                            assignment,
                            move,
                            variable,
                            state,
                            neighbor_count,
                            violation_penalty,
                            1,
                        )
                        finish_move(graph, assignment, move, False)
                loss = -direct_gain[state] - repair_gain[state]
                losses[start + state] = max(loss, 0.0) if loss < 4 * scale else np.inf
    return losses


@inline
def _add_contributions(
    tables: Tables,
    feature_table: FeatureTable,
    potentials: LogPotentials,
    table: int,
    cell: int,
    sign: float,
    out: FloatArray,
) -> None:
    for term in range(tables.term_starts[table], tables.term_starts[table + 1]):
        feature_vector, pattern = tables.term_features[term], tables.term_pattern[term]
        first, end = tables.pattern_starts[pattern], tables.pattern_starts[pattern + 1]
        last = end
        while first < last:  # binary search for the first entry of `cell`
            middle = (first + last) // 2
            first, last = (
                (middle + 1, last) if tables.entry_cell[middle] < cell else (first, middle)
            )
        for entry in range(first, end):
            if tables.entry_cell[entry] > cell:
                break
            contribution = potentials.coefficients[
                feature_table.coefficient_starts[feature_vector] + tables.entry_weight[entry]
            ]
            out[feature_table.rule[feature_vector]] += (
                sign * tables.entry_count[entry] * contribution
            )


@kernel
def compute_rule_contributions(
    graph: FactorGraph,
    tables: Tables,
    feature_table: FeatureTable,
    potentials: LogPotentials,
    assignment: Assignment,
    best: IntArray,
    variables: IntArray,
    alternatives: IntArray,
    contributions: FloatArray,
) -> None:
    """Write each rule's part of the score difference between `best` and `alternatives`."""
    circuit = graph.circuit
    load_state(graph, assignment, graph.components.nodes, best)
    for row, variable in enumerate(variables):
        for state, sign in ((alternatives[row], -1.0), (best[variable], 1.0)):
            assign_state(graph, assignment, variable, state)
            first, last = graph.node_edge_starts[variable], graph.node_edge_starts[variable + 1]
            for position in range(first - 1, last):
                table, cell = graph.unary_table[variable], state
                if position >= first:
                    factor = graph.edge_factor[graph.node_edges[position]]
                    table, cell = (
                        graph.factor_table[factor],
                        compute_cell_index(graph, assignment.state, factor),
                    )
                if table >= 0:
                    _add_contributions(
                        tables, feature_table, potentials, table, cell, sign, contributions[row]
                    )
            for root in circuit.roots[
                circuit.root_starts[variable] : circuit.root_starts[variable + 1]
            ]:
                node = graph.variable_count + root
                contribution = potentials.unary[graph.start[node] + assignment.state[node]]
                contributions[row, feature_table.rule[circuit.gates.feature_vector[root]]] += (
                    sign * contribution
                )
