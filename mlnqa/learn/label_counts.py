"""The terms of the likelihood that need no inference."""

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.network import FeatureTable
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import compute_cell_index, get_factor_score, get_nodes
from mlnqa.infer.feature_counts import CountBuffer, add_cell, add_gate
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel


@kernel
def add_state_counts(
    graph: FactorGraph,
    feature_table: FeatureTable,
    potentials: LogPotentials,
    buffer: CountBuffer,
    components: IntArray,
    state: IntArray,
    scale: float,
) -> float:
    """Add `scale` times the feature counts of `state`; return `scale` times its score."""
    score, factor_starts = 0.0, graph.components.factor_starts
    for component in components:
        for node in get_nodes(graph, component):
            score += potentials.unary[graph.start[node] + state[node]]
            add_cell(buffer, graph.unary_table[node], state[node], scale)
            if node >= graph.variable_count:
                gate = node - graph.variable_count
                add_gate(graph, buffer, gate, state[node], scale)
        for factor in range(factor_starts[component], factor_starts[component + 1]):
            score += get_factor_score(graph, potentials, state, factor)
            cell = compute_cell_index(graph, state, factor)
            add_cell(buffer, graph.factor_table[factor], cell, scale)
    return scale * score


@kernel
def add_independent_gradient(
    graph: FactorGraph,
    potentials: LogPotentials,
    buffer: CountBuffer,
    components: IntArray,
    target: FloatArray,
    soft: BoolArray,
) -> float:
    """Add the gradient of single-variable `components`; return their log-likelihood.

    Unless a variable is `soft`, its label is the set of states whose `target` is positive.
    """
    likelihood, unary = 0.0, potentials.unary
    for component in components:
        variable = graph.components.nodes[graph.components.node_starts[component]]
        first, last = graph.start[variable], graph.start[variable + 1]
        maximum, label_maximum = -np.inf, -np.inf
        for index in range(first, last):
            maximum = max(maximum, unary[index])
            if target[index] > 0:
                label_maximum = max(label_maximum, unary[index])
        total, label_total, label_score = 0.0, 0.0, 0.0
        for index in range(first, last):
            total += np.exp(unary[index] - maximum)
            if target[index] > 0 and unary[index] > -np.inf:
                mass = target[index] if soft[variable] else np.exp(unary[index] - label_maximum)
                label_total, label_score = label_total + mass, label_score + mass * unary[index]
        if label_total == 0:
            continue
        for index in range(first, last):
            amount = -np.exp(unary[index] - maximum) / total
            if target[index] > 0 and unary[index] > -np.inf:
                mass = target[index] if soft[variable] else np.exp(unary[index] - label_maximum)
                amount += mass / label_total
            add_cell(buffer, graph.unary_table[variable], index - first, amount)
        likelihood -= maximum + np.log(total)
        if soft[variable]:
            likelihood += label_score / label_total
        else:
            likelihood += label_maximum + np.log(label_total)
    return likelihood
