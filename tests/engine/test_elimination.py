"""Variable elimination against enumeration of the factor graph, and against pgmpy."""

import itertools

import numpy as np
import pytest

from mlnqa.ground import Grounder, add_constants, tables
from mlnqa.ground.potentials import get_factor_table
from mlnqa.ground.state_sets import contains_states
from mlnqa.infer.base import Budget
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.elimination.map import EliminationSolver
from mlnqa.infer.feature_counts import FeatureCounter
from mlnqa.infer.marginals.elimination import EliminationEstimator
from tests.engine.networks import RandomCase, parse_weighted_problem

BUDGET = Budget(Deadline())


def compile_network(program, evidence, weights):
    grounder = Grounder(add_constants(program, weights.constants), evidence)
    return CompiledNetwork(grounder.build_network(), weights)


def list_components(compiled):
    return range(len(compiled.example_of))


def enumerate_scores(compiled, component):
    """Return the state of each node, and the score, in every assignment of `component`."""
    graph, parts, gates = compiled.graph, compiled.graph.components, compiled.graph.circuit.gates
    nodes = parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]
    variables = nodes[nodes < graph.variable_count]
    grid = np.indices(graph.size[variables]).reshape(len(variables), -1)
    states = dict(zip(variables, grid, strict=True))
    for node in nodes[len(variables) :]:
        gate = node - graph.variable_count
        inputs = slice(*gates.starts[gate : gate + 2])
        count = sum(
            contains_states(state_set, states[source], graph.size[source])
            for source, state_set in zip(
                gates.input_node[inputs], gates.input_states[inputs], strict=True
            )
        )
        states[node] = (count >= gates.threshold[gate]).astype(int)
    scores = sum(compiled.potentials.unary[graph.start[node] + states[node]] for node in nodes)
    for factor in range(*parts.factor_starts[component : component + 2]):
        scope, table = get_factor_table(graph, compiled.potentials, factor)
        scores = scores + table[tuple(states[node] for node in scope)]
    return states, scores


def check_against_enumeration(compiled, weights):
    graph, potentials, components = compiled.graph, compiled.potentials, list_components(compiled)
    estimator, counter = EliminationEstimator(), FeatureCounter(compiled.network, graph)
    source = estimator.create_expectation_source(graph, potentials, components, BUDGET)
    assert source.components.tolist() == list(components)
    compiled.potential_cache.update(weights)
    marginals = estimator.estimate_marginals(graph, potentials, components, BUDGET)
    solution = EliminationSolver(None, 1 << 24).solve_map(graph, potentials, components, BUDGET)
    # The expected counts are the gradient of log Z: check one directional derivative.
    direction = np.random.default_rng(0).normal(size=len(weights)) * np.isfinite(weights)
    for component in components:
        compiled.potential_cache.update(weights + direction)
        _, shifted_scores = enumerate_scores(compiled, component)
        compiled.potential_cache.update(weights)
        states, scores = enumerate_scores(compiled, component)
        subset = range(component, component + 1)
        log_partition = source.add_expected_counts(potentials, counter.buffer, -2.0, subset)
        indices, counts = counter.collect_counts()
        assert log_partition == pytest.approx(np.logaddexp.reduce(scores), abs=1e-8)
        assert solution.score[component] == pytest.approx(scores.max(), abs=1e-8)
        assert solution.bound[component] == solution.score[component]
        if log_partition == -np.inf:
            continue
        selected = np.all([states[node] == solution.state[node] for node in states], axis=0)
        assert scores[selected] == pytest.approx([scores.max()], abs=1e-8)
        mass, feasible = np.exp(scores - log_partition), scores > -np.inf
        derivative = mass[feasible] @ (shifted_scores[feasible] - scores[feasible])
        assert counts @ direction[indices] == pytest.approx(-2 * derivative, abs=1e-7)
        for node, state in states.items():
            actual = marginals.probabilities[graph.start[node] : graph.start[node + 1]]
            assert actual == pytest.approx(np.bincount(state, mass, graph.size[node]), abs=1e-9)


@pytest.mark.parametrize("max_cells", [tables.MAX_CELLS, 0])
@pytest.mark.parametrize("multiplier", [1, 500])
def test_random_networks_match_enumeration(max_cells, multiplier, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", max_cells)
    for seed in range(25):
        case = RandomCase(seed)
        compiled = compile_network(case.program, case.evidence, case.weights)
        check_against_enumeration(
            compiled, multiplier * compiled.network.flatten_weights(case.weights)
        )


def compile_tagging_network(label_count, edges, extra_rules=""):
    rules = f"""
    label = {{{", ".join(f"L{index}" for index in range(label_count))}}}
    observed edge(node, node)
    observed name(node, word)
    hidden tag(node, label!)
    hidden flag(node)
    0 name(i, +w) => tag(i, +t)
    0 edge(i, j) ^ tag(i, +s) ^ tag(j, +t)
    {extra_rules}
    """
    facts = [f"edge(N{source}, N{target})" for source, target in edges]
    facts += [f"name(N{node}, W{node})" for node in np.unique(edges)]
    return compile_network(*parse_weighted_problem(rules, "\n".join(facts)))


def draw_weights(compiled, deviation, seed):
    count = compiled.network.weight_starts[-1]
    is_hard = np.repeat(
        [rule.hard for rule in compiled.network.rules], np.diff(compiled.network.weight_starts)
    )
    return np.where(is_hard, -np.inf, np.random.default_rng(seed).normal(0, deviation, count))


@pytest.mark.parametrize("deviation", [1, 30, 800])
@pytest.mark.parametrize(
    ("label_count", "edges", "extra_rules"),
    [
        (3, [(0, 1), (2, 1), (1, 3), (4, 3), (3, 5), (6, 7)], ""),
        (3, [(0, 1), (1, 2), (3, 2), (2, 4)], "edge(i, j) ^ tag(i, L0) => tag(j, L1)."),
        (9, [(0, 1), (2, 1)], "0 flag(i) ^ tag(i, +t)"),
        (22, [(0, 1), (1, 2)], ""),
    ],
)
def test_trees_match_enumeration(label_count, edges, extra_rules, deviation):
    compiled = compile_tagging_network(label_count, edges, extra_rules)
    for seed in range(3):
        check_against_enumeration(compiled, draw_weights(compiled, deviation, seed))


@pytest.mark.parametrize("label_count", [62, 63, 65, 130])
def test_gates_over_many_states_match_enumeration(label_count, monkeypatch):
    monkeypatch.setattr("mlnqa.ground.plan._MAX_UNROLLED", 0)
    last, previous = f"L{label_count - 1}", f"L{label_count - 2}"
    rules = f"0 EXIST i tag(i, {last})\n0 EXIST i !tag(i, {previous})\nATMOST 1 i tag(i, L1)."
    compiled = compile_tagging_network(label_count, [(0, 1)], rules)
    graph = compiled.graph
    assert label_count in graph.size[graph.circuit.gates.input_node]
    check_against_enumeration(compiled, draw_weights(compiled, 3, 0))


def test_wide_component_is_declined_and_others_are_solved():
    edges = [*itertools.combinations(range(15), 2), (20, 21)]
    compiled = compile_tagging_network(4, edges)
    potentials = compiled.potential_cache.update(draw_weights(compiled, 1, 0))
    arguments = compiled.graph, potentials, list_components(compiled), BUDGET
    is_wide = np.diff(compiled.graph.components.node_starts) == 15
    assert is_wide.sum() == 1
    assert (np.isnan(EliminationEstimator().estimate_marginals(*arguments).error) == is_wide).all()
    solution = EliminationSolver().solve_map(*arguments)
    assert ((solution.score == -np.inf) == is_wide).all()
    assert ((solution.bound == np.inf) == is_wide).all()


def test_grid_matches_pgmpy():
    from pgmpy.inference import VariableElimination

    from mlnqa.infer.pgmpy_export import build_pgmpy_model

    edges = [(node, node + 4) for node in range(8)]
    edges += [(node, node + 1) for node in range(12) if node % 4 < 3]
    compiled = compile_tagging_network(3, edges)
    graph = compiled.graph
    potentials = compiled.potential_cache.update(draw_weights(compiled, 1, 0))
    actual = EliminationEstimator().estimate_marginals(
        graph, potentials, list_components(compiled), BUDGET
    )
    inference = VariableElimination(build_pgmpy_model(compiled))
    for node in np.flatnonzero(graph.size == 3)[::5]:
        mass = inference.query([f"#{node}"], show_progress=False).values
        marginal = actual.probabilities[graph.start[node] : graph.start[node + 1]]
        assert marginal == pytest.approx(mass / mass.sum(), abs=1e-9)
