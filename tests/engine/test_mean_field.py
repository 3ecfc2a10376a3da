"""First-order mean field against its grounded form, computed by enumerating worlds."""

from dataclasses import replace

import numpy as np
import pytest

from mlnqa.errors import LimitError
from mlnqa.infer.mean_field import polynomial, tensor_network
from mlnqa.infer.mean_field.polynomial import UnsupportedRuleError
from mlnqa.infer.mean_field.selection import requires_mean_field
from mlnqa.infer.pipeline import MarginalOptions, estimate_marginals
from tests.engine.networks import RandomCase, parse_weighted_problem
from tests.engine.oracle import Oracle, get_values_by_atom

OPTIONS = MarginalOptions(inference="mean-field")
TRANSITIVITY = "hidden R(item, item)\n0.1 R(x, y) ^ R(y, z) => R(x, z)\n"
CYCLE, SYMMETRY = "1 R(x, y) ^ R(y, z) => R(z, x)\n", "1 R(x, y) => R(y, x)\n"


def compute_grounded_update(oracle, probabilities):
    """Apply one mean-field update to each mutex group, by summing over all worlds."""
    groups = {}
    for name, arguments in oracle.atoms:
        exclusive = oracle.program.predicates[name].exclusive
        key = name, tuple(a for axis, a in enumerate(arguments) if axis not in exclusive)
        groups.setdefault(key, []).append((name, arguments))
    feasible = np.isfinite(oracle.scores)
    scores, states, masses = oracle.scores[feasible], [], []
    for atoms in groups.values():
        states.append(sum(k * oracle.truth[atom][feasible] for k, atom in enumerate(atoms, 1)))
        values = [probabilities[atom] for atom in atoms]
        masses.append(np.array([1 - sum(values), *values])[states[-1]])
    updated = {}
    for index, atoms in enumerate(groups.values()):
        mass = np.prod([np.ones(len(scores)), *masses[:index], *masses[index + 1 :]], axis=0)
        logits = np.bincount(states[index], mass * scores, len(atoms) + 1)
        logits[np.bincount(states[index], minlength=len(logits)) == 0] = -np.inf
        unnormalized = np.exp(logits - logits.max())
        updated.update(zip(atoms, unnormalized[1:] / unnormalized.sum(), strict=True))
    return updated


def estimate_probabilities(program, evidence, weights, example=0):
    marginals = estimate_marginals(program, evidence, weights, OPTIONS)
    assert marginals.methods[example] == ["mean-field"]
    assert not marginals.converged[example]
    return get_values_by_atom(program, evidence, marginals.get_probabilities, example)


@pytest.mark.parametrize("seed", range(80))
def test_result_is_a_fixed_point_of_grounded_mean_field(seed, monkeypatch):
    monkeypatch.setattr(polynomial, "MAX_MONOMIALS", 80)  # keeps the test quick
    if seed % 2:
        monkeypatch.setattr(tensor_network, "MIN_SPARSE_ELEMENTS", 0)
        monkeypatch.setattr(tensor_network, "MAX_SPARSE_DENSITY", 1)
    case = RandomCase(seed)
    rules = [replace(r, hard=False, weight=0.7) if r.hard else r for r in case.program.rules]
    program, evidence = (
        replace(case.program, rules=tuple(rules)),
        case.evidence.example(seed % 3 % 2),
    )
    oracle = Oracle(program, evidence, case.weights)
    if not np.isfinite(oracle.scores).any():
        pytest.skip("the random evidence is contradictory")
    try:
        actual = estimate_probabilities(program, evidence, case.weights)
    except UnsupportedRuleError:
        pytest.skip("nested quantifiers exceed the limit on monomials")
    assert actual == pytest.approx(compute_grounded_update(oracle, actual), abs=2e-3)


def test_examples_are_independent():
    program, evidence, weights = parse_weighted_problem(TRANSITIVITY, "R(A, B)\nR(B, C)")
    expected = estimate_probabilities(program, evidence, weights)
    facts = evidence.facts["R"]
    rows = np.concatenate([facts.rows[:1], facts.rows + np.array([1, 0, 0], np.int32)])
    batch = replace(evidence, examples=["a", "b"], facts={"R": type(facts)(rows, np.ones(3))})
    assert estimate_probabilities(program, batch, weights, 1) == expected
    assert len(estimate_probabilities(program, batch, weights, 0)) == 4


def test_hard_rule_propagates_evidence():
    rules = "hidden R(item, item)\n-3 R(x, y)\nR(x, y) ^ R(y, z) => R(x, z)."
    actual = estimate_probabilities(*parse_weighted_problem(rules, "R(A, B)\nR(B, C)\nR(C, D)"))
    assert actual["R", ("A", "D")] == pytest.approx(1, abs=1e-6)


def test_violated_hard_rule_is_an_error():
    rules = "hidden R(item, item)\nR(x, y) ^ R(y, z) => R(x, z)."
    problem = parse_weighted_problem(rules, "R(A, B)\nR(B, C)\n!R(A, C)")
    with pytest.raises(LimitError, match="hard rule"):
        estimate_probabilities(*problem)


def test_large_quantifier_is_refused():
    problem = parse_weighted_problem("item = {1,...,50}\nhidden P(item)\n1 EXIST x P(x)")
    with pytest.raises(LimitError, match="over 50 substitutions"):
        estimate_probabilities(*problem)


@pytest.mark.parametrize(
    ("rules", "item_count", "expected"),
    [
        (TRANSITIVITY, 100, False),
        (TRANSITIVITY, 300, True),
        pytest.param(TRANSITIVITY + CYCLE * 120, 15, True, id="many"),
        pytest.param(TRANSITIVITY + CYCLE * 120, 10, True, id="many-dense"),
        pytest.param(TRANSITIVITY + CYCLE * 120, 4, False, id="many-small"),
        pytest.param("hidden R(item, item)\n" + SYMMETRY * 120, 40, False, id="many-sparse"),
        (TRANSITIVITY + "1 EXIST y R(x, y)", 300, False),
        (TRANSITIVITY.replace("0.1", "0"), 300, False),
        ("observed E(item, item)\nhidden P(item)\n1 E(x, y) ^ P(x) => P(y)", 5000, False),
        ("hidden P(item)\n1 P(x) => P(x + 1)", 5000, False),
        ("hidden P(item)\n1 P(x) => P(y)", 5000, True),
    ],
)
def test_selection_estimates_open_groundings(rules, item_count, expected):
    problem = parse_weighted_problem(f"item = {{1,...,{item_count}}}\n{rules}")
    assert requires_mean_field(*problem, ()) == expected
