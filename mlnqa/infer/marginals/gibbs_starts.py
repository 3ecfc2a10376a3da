"""Overdispersed initial states, so that chains that do not mix disagree."""

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.ground.state_sets import contains_state
from mlnqa.infer.assignment import (
    Assignment,
    assign_state,
    compute_scale,
    compute_score,
    get_nodes,
    get_variables,
    load_state,
)
from mlnqa.infer.compound_move import compute_full_conditional
from mlnqa.infer.deadline import STOP
from mlnqa.infer.marginals.gibbs_moves import draw_index
from mlnqa.infer.mcmc import STRONG_COUPLING, apply_softmax, sample_state
from mlnqa.utils.arrays import IntArray
from mlnqa.utils.jit.compiler import inline, kernel, subroutine

# Kinds of initial state. A nonnegative kind puts every variable into the state of that index.
MAP_START, RANDOM_START, GATE_START = -1, -2, -3

_MIN_CHAINS, _MAX_UNIFORM_STARTS = 16, 24
_REPAIR_SWEEPS = 30


def plan_starts(state_count: int) -> IntArray:
    """Return the kind of initial state of each chain, for variables of up to `state_count`."""
    kinds = [MAP_START] * 2 + [GATE_START] * 4 + [*range(min(state_count, _MAX_UNIFORM_STARTS))]
    return np.array(kinds + [RANDOM_START] * max(_MIN_CHAINS - len(kinds), 4))


@inline
def _is_allowed(graph: FactorGraph, potentials: LogPotentials, node: int, state: int) -> bool:
    return bool(potentials.unary[graph.start[node] + state] > -np.inf)


@subroutine
def _satisfy_gates(
    graph: FactorGraph, potentials: LogPotentials, state: IntArray, nodes: IntArray, fraction: float
) -> None:
    """Set the inputs of a random `fraction` of the strong soft roots toward their better state."""
    gates = graph.circuit.gates
    for node in nodes[::-1]:  # a gate follows its inputs
        gate, start = node - graph.variable_count, graph.start[node]
        if gates.parent_input[gate] < 0:
            gain = potentials.unary[start + 1] - potentials.unary[start]
            selected = STRONG_COUPLING <= abs(gain) < np.inf and np.random.random() < fraction
            state[node] = int(gain > 0) if selected else -1
        first, width = gates.starts[gate], gates.starts[gate + 1] - gates.starts[gate]
        required = gates.threshold[gate] if state[node] else width - gates.threshold[gate] + 1
        rotation = draw_index(width)
        for position in range(width):
            index = first + (position + rotation) % width
            source = gates.input_node[index]
            if state[node] < 0 or position >= required:
                if source >= graph.variable_count:
                    state[source] = -1
                continue
            size, current = graph.size[source], state[source]
            for offset in range(size):
                candidate = (current + offset) % size
                is_true = contains_state(gates.input_states[index], candidate, size)
                if is_true == state[node] and _is_allowed(graph, potentials, source, candidate):
                    state[source] = candidate
                    break


@subroutine
def _repair_state(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    component: int,
    signals: IntArray,
) -> bool:
    """Anneal the violation count, ignoring soft scores. Return whether it reached zero."""
    if compute_score(graph, potentials, assignment, component) > -np.inf:
        return True
    penalty = 100 * compute_scale(graph, potentials, component)
    for sweep in range(_REPAIR_SWEEPS):
        if signals[STOP]:
            break
        for variable in get_variables(graph, component):
            size = graph.size[variable]
            compute_full_conditional(graph, potentials, assignment, variable, -penalty)
            apply_softmax(assignment.state_scores, size, (4 + sweep / 2) / penalty)
            assign_state(graph, assignment, variable, sample_state(assignment.state_scores, size))
        if compute_score(graph, potentials, assignment, component) > -np.inf:
            return True
    return False


@kernel
def initialize_chain(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    component: int,
    kind: int,
    seed: int,
    signals: IntArray,
) -> bool:
    """Write an initial state of `kind` into `assignment`. Return whether it is feasible."""
    np.random.seed(seed)
    nodes, variables = get_nodes(graph, component), get_variables(graph, component)
    for variable in variables:
        size = graph.size[variable]
        state = min(kind, size - 1) if kind >= 0 else draw_index(size)
        while not _is_allowed(graph, potentials, variable, state):
            state = draw_index(size)
        assignment.state[variable] = state
    if kind == GATE_START:
        fraction = 1.0 if seed % 2 else 0.5
        _satisfy_gates(graph, potentials, assignment.state, nodes[len(variables) :], fraction)
    load_state(graph, assignment, nodes, assignment.state)
    return _repair_state(graph, potentials, assignment, component, signals)
