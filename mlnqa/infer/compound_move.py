"""Compound moves: change one variable, then repair its neighbors under the hard rules."""

from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import (
    Assignment,
    assign_state,
    compute_conditional_scores,
    compute_row_offset,
    count_links,
    get_factor_score,
    get_link,
    select_best_state,
)
from mlnqa.infer.deadline import STOP
from mlnqa.utils.arrays import IntArray
from mlnqa.utils.jit.compiler import inline, subroutine
from mlnqa.utils.jit.records import record


@record
class CompoundMove(NamedTuple):
    moved: IntArray  # the variables changed so far, in order
    length: IntArray  # scalar: the length of `moved`
    before: IntArray  # by variable: its state before the move, or -1 if it has not changed
    neighbors: IntArray  # the variables that share a hard rule with the first


def create_move(graph: FactorGraph) -> CompoundMove:
    moved, before, neighbor_count = np.full((3, graph.variable_count), -1, np.int32)
    return CompoundMove(moved, np.zeros(1, np.int64), before, neighbor_count)


@subroutine
def compute_full_conditional(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    variable: int,
    violation_penalty: float,
) -> None:
    compute_conditional_scores(graph, potentials, assignment, variable, violation_penalty, False)


@subroutine
def find_hard_neighbors(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    move: CompoundMove,
    variable: int,
) -> int:
    """Store the variables that share a hard rule with `variable`, and return their count."""
    count, assignment.unassigned[variable] = 0, 1
    for position in range(count_links(graph, variable)):
        span, others = get_link(graph, potentials, variable, position)
        if span == np.inf:
            for other in others:
                if not assignment.unassigned[other]:
                    assignment.unassigned[other], move.neighbors[count] = 1, other
                    count += 1
    assignment.unassigned[variable] = 0
    for other in move.neighbors[:count]:
        assignment.unassigned[other] = 0
    assignment.work[0] += 4 * count_links(graph, variable)
    return count


@subroutine
def _apply_change(
    graph: FactorGraph, assignment: Assignment, move: CompoundMove, variable: int, state: int
) -> None:
    if state != assignment.state[variable] and move.before[variable] < 0:
        move.before[variable], move.moved[move.length[0]] = assignment.state[variable], variable
        move.length[0] += 1
    assign_state(graph, assignment, variable, state)


@inline
def _repair_violations(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    move: CompoundMove,
    violation_penalty: float,
) -> float:
    """Greedily repair violated hard factors, changing each variable at most once."""
    gain, done = 0.0, 0
    while done < move.length[0]:
        moved, done = move.moved[done], done + 1
        for position in range(graph.node_edge_starts[moved], graph.node_edge_starts[moved + 1]):
            factor = graph.edge_factor[graph.node_edges[position]]
            if potentials.lowest[graph.factor_table[factor]] > -np.inf:
                continue
            if get_factor_score(graph, potentials, assignment.state, factor) > -np.inf:
                continue
            chosen, chosen_state, highest = -1, 0, -np.inf
            for edge in range(graph.edge_starts[factor], graph.edge_starts[factor + 1]):
                node = graph.edge_node[edge]
                if move.before[node] >= 0:
                    continue
                compute_full_conditional(graph, potentials, assignment, node, violation_penalty)
                row = compute_row_offset(graph, assignment.state, edge)
                for state in range(graph.size[node]):
                    change = (
                        assignment.state_scores[state]
                        - assignment.state_scores[assignment.state[node]]
                    )
                    if potentials.layouts[row + state] > -np.inf and change > highest:
                        chosen, chosen_state, highest = node, state, change
            if chosen >= 0:
                _apply_change(graph, assignment, move, chosen, chosen_state)
                gain += highest
    return gain


@subroutine
def apply_move(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    move: CompoundMove,
    variable: int,
    state: int,
    neighbor_count: int,
    violation_penalty: float,
    rounds: int,
) -> float:
    """Set `variable` to `state`, repair violations, and run `rounds` of ICM on its neighbors.

    Return the score gain of the changes after the first.
    """
    _apply_change(graph, assignment, move, variable, state)
    gain = _repair_violations(graph, potentials, assignment, move, violation_penalty)
    for _ in range(rounds):
        before = gain
        for other in move.neighbors[:neighbor_count]:
            compute_full_conditional(graph, potentials, assignment, other, violation_penalty)
            better = select_best_state(assignment, graph.size[other], assignment.state[other], 0.0)
            gain += (
                assignment.state_scores[better] - assignment.state_scores[assignment.state[other]]
            )
            _apply_change(graph, assignment, move, other, better)
        if gain == before:
            break
    return gain


@subroutine
def finish_move(
    graph: FactorGraph, assignment: Assignment, move: CompoundMove, accept: bool
) -> None:
    for variable in move.moved[: move.length[0]]:
        if not accept:
            assign_state(graph, assignment, variable, move.before[variable])
        move.before[variable] = -1
    move.length[0] = 0


@subroutine
def move_high_degree_variables(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    move: CompoundMove,
    variables: IntArray,
    scale: float,
    work_limit: float,
    signals: IntArray,
) -> bool:
    """Try a compound move to each state of every variable with an above-average hard degree.

    Single-variable moves cannot change such a variable. Return whether the score improved.
    """
    typical, improved, violation_penalty = 0.0, False, -8 * scale
    for variable in variables:
        typical += find_hard_neighbors(graph, potentials, assignment, move, variable) / len(
            variables
        )
    for variable in variables:
        if assignment.work[0] > work_limit or signals[STOP]:
            break
        neighbor_count = find_hard_neighbors(graph, potentials, assignment, move, variable)
        for state in range(graph.size[variable] if neighbor_count > typical + 1 else 0):
            compute_full_conditional(graph, potentials, assignment, variable, violation_penalty)
            gain = (
                assignment.state_scores[state] - assignment.state_scores[assignment.state[variable]]
            )
            if state != assignment.state[variable] and gain > -np.inf:
                gain += apply_move(
                    graph,
                    potentials,
                    assignment,
                    move,
                    variable,
                    state,
                    neighbor_count,
                    violation_penalty,
                    3,
                )
                finish_move(graph, assignment, move, gain > 1e-9 * scale)
                improved |= gain > 1e-9 * scale
    return improved
