"""Belief propagation against enumeration: exact on trees, and with an honest error on loops."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from mlnqa.ground import Grounder, tables
from mlnqa.infer.base import Budget
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.marginals.belief_propagation import BeliefPropagationEstimator, estimator
from mlnqa.infer.pipeline import MarginalOptions, estimate_marginals
from tests.engine.networks import parse_weighted_problem
from tests.engine.oracle import Oracle, get_values_by_atom
from tests.engine.test_against_brute_force import find_satisfiable_case

FORCED = MarginalOptions(inference="belief-propagation")
TREE_RULES = """
color = {{R, G, B}}
node = {{1, 2, 3, 4, 5, 6}}
hidden tag(color!)
hidden on(node)
hidden paint(color!)
{} on(1) ^ tag(R) => on(2)
{} !on(1)
{} (ATLEAST 2 n (n > 1 ^ n < 6 ^ on(n))) v on(6)
{} on(n)
{} paint(B)
on(3) => !paint(G).
"""
PAIRWISE_RULES = """
observed edge(node, node)
observed field(node): real
hidden on(node)
{} edge(a, b) => (on(a) <=> on(b))
1 field(a) * on(a)
"""


def compute_true_error(program, evidence, marginals, oracle, example=0):
    actual = get_values_by_atom(program, evidence, marginals.get_probabilities, example)
    return max((abs(actual[atom] - value) for atom, value in oracle.marginals().items()), default=0)


def create_pairwise_problem(edges, coupling, fields):
    facts = [f"edge(N{source}, N{target})" for source, target in edges]
    facts += [f"field(N{node}) {field:.3f}" for node, field in enumerate(fields)]
    return parse_weighted_problem(PAIRWISE_RULES.format(coupling), "\n".join(facts))


def compile_problem(program, evidence, weights):
    return CompiledNetwork(Grounder(program, evidence).build_network(), weights)


def create_tree_problem(rule_weights):
    return parse_weighted_problem(TREE_RULES.format(*(f"{value:.6f}" for value in rule_weights)))


@pytest.fixture(params=["tables", "gates"])
def factor_kind(request, monkeypatch):
    if request.param == "gates":
        monkeypatch.setattr(tables, "MAX_CELLS", 0)


@pytest.mark.usefixtures("factor_kind")
@pytest.mark.parametrize("seed", range(5))
def test_marginals_on_a_tree_match_enumeration(seed):
    rule_weights = np.random.default_rng(seed).normal(0, 2, 5)
    program, evidence, _ = problem = create_tree_problem(rule_weights)
    marginals = estimate_marginals(*problem, FORCED)
    assert compute_true_error(program, evidence, marginals, Oracle(*problem)) < 1e-6


@pytest.mark.usefixtures("factor_kind")
def test_error_is_honest_on_random_rules():
    for seed in range(30):
        case, oracles = find_satisfiable_case(seed)
        marginals = estimate_marginals(case.program, case.evidence, case.weights, FORCED)
        for example, oracle in enumerate(oracles):
            error = compute_true_error(case.program, case.evidence, marginals, oracle, example)
            assert error <= 0.02 or not marginals.converged[example], case.text


def test_error_is_honest_on_loopy_pairwise_networks():
    generator, outcomes = np.random.default_rng(0), set()
    for coupling, density, mean_field in itertools.product(
        [-3, -0.5, 0.05, 0.3, 1, 3, 8], [0.3, 1], [0, 0.3, 1]
    ):
        edges = [
            pair for pair in itertools.combinations(range(10), 2) if generator.random() < density
        ]
        problem = create_pairwise_problem(edges, coupling, generator.normal(mean_field, 0.2, 10))
        marginals = estimate_marginals(*problem, FORCED)
        error = compute_true_error(*problem[:2], marginals, Oracle(*problem))
        outcomes.add((bool(error <= 0.02), bool(marginals.converged[0])))
    assert (False, True) not in outcomes
    assert {(True, True), (False, False)} <= outcomes


@pytest.mark.parametrize(
    ("side", "coupling", "options", "is_accepted"),
    [
        (35, 0.1, {}, True),
        (35, 0.1, {"samples": 100}, False),
        (35, 2.0, {}, False),  # two modes
        (10, 0.1, {}, False),
    ],
)
def test_only_large_networks_without_gross_bias_are_accepted(side, coupling, options, is_accepted):
    nodes = np.arange(side**2).reshape(side, side)
    edges = [
        pair
        for axis in range(2)
        for pair in zip(nodes.flat, np.roll(nodes, 1, axis).flat, strict=True)
    ]
    compiled = compile_problem(*create_pairwise_problem(edges, coupling, np.zeros(nodes.size)))
    budget = Budget(Deadline(), initial_state=np.zeros(nodes.size, np.int32))
    result = BeliefPropagationEstimator().estimate_marginals(
        compiled.graph, compiled.potentials, [0], replace(budget, **options)
    )
    assert np.isnan(result.error[0]) != is_accepted
    if is_accepted:
        assert abs(result.probabilities - 0.5).max() <= result.error[0] <= 0.02


@pytest.mark.parametrize(
    ("coupling", "field_scale", "min_edges", "max_edges", "expected"),
    [
        pytest.param(-0.2, 1.0, 1000, 10_000, "belief-propagation", id="unbiased"),
        pytest.param(0.2, 0.0, 1000, 10_000, "sampling", id="two-modes"),
        pytest.param(-0.2, 1.0, 5000, 10_000, "sampling", id="too-few-edges"),
        pytest.param(-0.2, 1.0, 100, 1000, "sampling", id="too-many-edges"),
    ],
)
def test_auto_selection_on_a_dense_network(
    coupling, field_scale, min_edges, max_edges, expected, monkeypatch
):
    # The limits are scaled down to a network of 60 variables and about 2,100 edges.
    monkeypatch.setattr(estimator, "MIN_DENSE_EDGES", min_edges)
    monkeypatch.setattr(estimator, "MAX_DENSE_EDGES", max_edges)
    monkeypatch.setattr(estimator, "_MAX_SAMPLER_WORK", 0)
    generator = np.random.default_rng(0)
    edges = np.argwhere(np.triu(generator.random((60, 60)) < 0.6, 1))
    problem = create_pairwise_problem(edges, coupling, generator.normal(0, field_scale, 60))
    marginals = estimate_marginals(*problem)
    assert marginals.methods == [[expected]]
    if expected == "belief-propagation":
        sampled = estimate_marginals(*problem, MarginalOptions(samples=8000))
        assert sampled.methods == [["sampling"]]
        actual, reference = (each.get_probabilities("on")[1] for each in (marginals, sampled))
        assert actual == pytest.approx(reference, abs=0.03)
