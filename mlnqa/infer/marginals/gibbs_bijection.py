"""Components whose feasible states are the bijections between variables and states.

If the variables are also interchangeable, only unary potentials differ between such states, so
exchanges alone sample them, at a constant cost each.
"""

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials, get_factor_table
from mlnqa.ground.state_sets import contains_state
from mlnqa.infer.marginals.counting_classes import ClassFinder
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel


def is_bijection(
    graph: FactorGraph, potentials: LogPotentials, finder: ClassFinder, component: int
) -> bool:
    parts = graph.components
    variables = parts.nodes[parts.node_starts[component] : parts.variable_ends[component]]
    size = len(variables)
    if size < 3 or (graph.size[variables] != size).any() or not finder.find_classes(component, 1):
        return False
    # By interchangeability, it suffices that one pair of variables cannot share a state.
    is_excluded = np.zeros(size, bool)
    for edge in graph.node_edges[slice(*graph.node_edge_starts[variables[0] : variables[0] + 2])]:
        scope, table = get_factor_table(graph, potentials, graph.edge_factor[edge])
        if len(scope) == 2:
            is_excluded |= table.diagonal() == -np.inf
            break
    gates = parts.nodes[parts.variable_ends[component] : parts.node_starts[component + 1]]
    if len(gates) and not is_excluded.all():
        _mark_excluded_states(graph, potentials, variables, gates, is_excluded)
    return bool(is_excluded.all())


def draw_bijection(unary: FloatArray, generator: np.random.Generator) -> IntArray:
    """Return a random bijection that avoids the cells of `unary` that are -inf."""
    from scipy.optimize import linear_sum_assignment

    costs = np.where(unary > -np.inf, generator.random(unary.shape), np.inf)
    return np.asarray(linear_sum_assignment(costs)[1])


@kernel
def _mark_excluded_states(
    graph: FactorGraph,
    potentials: LogPotentials,
    variables: IntArray,
    nodes: IntArray,
    is_excluded: BoolArray,
) -> None:
    """Mark each state that violates a hard root if two variables share it, or if none has it.

    The gates `nodes` are evaluated in three-valued logic, with -1 for unknown. Either condition,
    for all states, implies a bijection.
    """
    gates, size = graph.circuit.gates, len(variables)
    values = np.full(len(graph.size), -1)
    for is_shared in (True, False):
        is_excluded[:] = False
        for state in range(size):
            values[variables[0]] = values[variables[1]] = state if is_shared else -1
            for node in nodes:
                gate, lower, upper = node - graph.variable_count, 0, 0
                for index in range(gates.starts[gate], gates.starts[gate + 1]):
                    source, states = gates.input_node[index], gates.input_states[index]
                    if values[source] >= 0:
                        is_true = contains_state(states, values[source], graph.size[source])
                        lower, upper = lower + is_true, upper + is_true
                    elif is_shared or source >= graph.variable_count:
                        upper += 1
                    else:
                        true_count = 0
                        for other in range(size):
                            true_count += other != state and contains_state(states, other, size)
                        lower, upper = lower + (true_count == size - 1), upper + (true_count > 0)
                threshold = gates.threshold[gate]
                values[node] = 1 if lower >= threshold else 0 if upper < threshold else -1
                if (
                    values[node] >= 0
                    and potentials.unary[graph.start[node] + values[node]] == -np.inf
                ):
                    is_excluded[state] = True
            if not is_excluded[state]:
                break
        if is_excluded[size - 1]:
            return
