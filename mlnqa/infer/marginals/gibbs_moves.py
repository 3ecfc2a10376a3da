"""Metropolis-Hastings moves that cross between modes: swaps, cluster flips and mixture jumps."""

import math
from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import (
    Assignment,
    assign_state,
    compute_row_offset,
    compute_score,
    count_links,
    get_link,
    get_nodes,
    get_variables,
    load_state,
)
from mlnqa.infer.mcmc import BlockBuffers
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, subroutine
from mlnqa.utils.jit.records import record

_HARD_BOND_SCORE = -50.0  # replaces -inf in the coupling of a bond


@record
class Mixture(NamedTuple):
    """An equally weighted mixture of product distributions, by mode and by state of a component."""

    probabilities: FloatArray
    log_probabilities: FloatArray


@inline
def draw_index(count: int) -> int:
    return int(np.random.random() * count)


@inline
def accept_move(log_ratio: float) -> bool:
    return log_ratio >= 0 or np.random.random() < math.exp(log_ratio)


@subroutine
def _change_state(
    graph: FactorGraph, potentials: LogPotentials, assignment: Assignment, variable: int, state: int
) -> tuple[float, int]:
    """Assign `state`. Return the changes of the finite score and of the violation count."""
    circuit, gain, violations = graph.circuit, 0.0, 0
    edges = graph.node_edges[
        graph.node_edge_starts[variable] : graph.node_edge_starts[variable + 1]
    ]
    roots = circuit.roots[circuit.root_starts[variable] : circuit.root_starts[variable + 1]]
    for sign in range(-1, 2, 2):
        if sign > 0:
            assign_state(graph, assignment, variable, state)
        for position in range(len(edges) + len(roots) + 1):
            if position < len(edges):
                row = compute_row_offset(graph, assignment.state, edges[position])
                score = potentials.layouts[row + assignment.state[variable]]
            else:
                index = position - len(edges)
                node = graph.variable_count + roots[index] if index < len(roots) else variable
                score = potentials.unary[graph.start[node] + assignment.state[node]]
            if score > -np.inf:
                gain += sign * score
            else:
                violations += sign
    assignment.work[0] += 30 + 12 * (len(edges) + len(roots))
    return gain, violations


@subroutine
def swap_neighbors(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    seeds: IntArray,
    inverse_temperature: float,
) -> None:
    """Propose, once per seed, to exchange the states of two variables of a factor or gate."""
    for first in seeds:
        others = get_link(graph, potentials, first, draw_index(count_links(graph, first)))[1]
        second = others[draw_index(len(others))]
        first_state, second_state = assignment.state[first], assignment.state[second]
        if first_state == second_state or graph.size[first] != graph.size[second]:
            continue
        gain, violations = _change_state(graph, potentials, assignment, first, second_state)
        next_gain, next_violations = _change_state(
            graph, potentials, assignment, second, first_state
        )
        if violations + next_violations or not accept_move(
            inverse_temperature * (gain + next_gain)
        ):
            assign_state(graph, assignment, first, first_state)
            assign_state(graph, assignment, second, second_state)


@subroutine
def permute_class(
    graph: FactorGraph,
    potentials: LogPotentials,
    state: IntArray,
    variables: IntArray,
    inverse_temperature: float,
    tally: FloatArray,
) -> None:
    """Exchange states among interchangeable `variables`, where only unary scores change.

    Add the resulting states to `tally`, unless that is empty. Gates must be evaluated again.
    """
    unary = potentials.unary
    for first in variables:
        second = variables[draw_index(len(variables))]
        left, right = graph.start[first], graph.start[second]
        gain = unary[left + state[second]] + unary[right + state[first]]
        gain -= unary[left + state[first]] + unary[right + state[second]]
        if accept_move(inverse_temperature * gain):
            state[first], state[second] = state[second], state[first]
    if len(tally):
        for variable in variables:
            tally[graph.start[variable] + state[variable]] += 1.0


@subroutine
def flip_cluster(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    blocks: BlockBuffers,
    variables: IntArray,
    inverse_temperature: float,
) -> None:
    """Exchange two states in a Wolff cluster, which grows along pairwise factors.

    A bond's coupling is the part of its factor that is invariant under the exchange. The rest of
    the score decides acceptance.
    """
    state, members = assignment.state, blocks.members
    members[0] = variables[draw_index(len(variables))]
    size, first_state = graph.size[members[0]], state[members[0]]
    second_state = (first_state + 1 + draw_index(size - 1)) % size
    count, done, residual, violations = 1, 0, 0.0, 0
    assignment.unassigned[members[0]] = 1
    while done < count:
        variable = members[done]
        old = blocks.old_states[done] = state[variable]
        new, done = first_state + second_state - old, done + 1
        for position in range(
            graph.node_edge_starts[variable], graph.node_edge_starts[variable + 1]
        ):
            edge = graph.node_edges[position]
            first_edge = graph.edge_starts[graph.edge_factor[edge]]
            if graph.edge_starts[graph.edge_factor[edge] + 1] != first_edge + 2:
                continue
            other = graph.edge_node[2 * first_edge + 1 - edge]
            if graph.size[other] != size or first_state != state[other] != second_state:
                continue
            row = graph.edge_layout[edge] + state[other] * size
            flipped_row = (
                graph.edge_layout[edge] + (first_state + second_state - state[other]) * size
            )
            coupling = 0.5 * (
                max(potentials.layouts[row + old], _HARD_BOND_SCORE)
                - max(potentials.layouts[row + new], _HARD_BOND_SCORE)
                + max(potentials.layouts[flipped_row + new], _HARD_BOND_SCORE)
                - max(potentials.layouts[flipped_row + old], _HARD_BOND_SCORE)
            )
            residual += coupling
            if not (assignment.unassigned[other] or accept_move(-inverse_temperature * coupling)):
                assignment.unassigned[other], members[count] = 1, other
                count += 1
        gain, change = _change_state(graph, potentials, assignment, variable, new)
        residual, violations = residual + gain, violations + change
        assignment.work[0] += 15 * count_links(graph, variable)
    accepted = violations == 0 and accept_move(inverse_temperature * residual)
    for index in range(count):
        assignment.unassigned[members[index]] = 0
        if not accepted:
            assign_state(graph, assignment, members[index], blocks.old_states[index])


@subroutine
def _compute_log_density(
    graph: FactorGraph, mixture: Mixture, state: IntArray, variables: IntArray
) -> float:
    density = -np.inf
    for mode in range(len(mixture.probabilities)):
        total, offset = 0.0, 0
        for variable in variables:
            total += mixture.log_probabilities[mode, offset + state[variable]]
            offset += graph.size[variable]
        density = max(density, total) + math.log1p(math.exp(-abs(density - total)))
    return density


@subroutine
def jump_between_modes(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    blocks: BlockBuffers,
    mixture: Mixture,
    component: int,
    proposal_count: int,
) -> None:
    """Propose states of the whole component from `mixture`, independently of the current one."""
    nodes, variables = get_nodes(graph, component), get_variables(graph, component)
    state, mode_count = assignment.state, len(mixture.probabilities)
    old = compute_score(graph, potentials, assignment, component)
    old -= _compute_log_density(graph, mixture, state, variables)
    for _ in range(proposal_count):
        mode, offset = draw_index(mode_count), 0
        for variable in variables:
            blocks.old_states[variable], state[variable] = state[variable], 0
            remainder = np.random.random() - mixture.probabilities[mode, offset]
            while remainder >= 0 and state[variable] < graph.size[variable] - 1:
                state[variable] += 1
                remainder -= mixture.probabilities[mode, offset + state[variable]]
            offset += graph.size[variable]
        load_state(graph, assignment, nodes, state)
        new = compute_score(graph, potentials, assignment, component)
        new -= _compute_log_density(graph, mixture, state, variables)
        if accept_move(new - old):
            old = new
        else:
            load_state(graph, assignment, nodes, blocks.old_states)
        assignment.work[0] += len(nodes) * (20 + 2 * mode_count)
