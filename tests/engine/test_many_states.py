"""Variables with more states than a bitmask holds, and sparsely built table patterns."""

import numpy as np
import pytest
from hypothesis import given, settings

from mlnqa.errors import UnsatisfiableError
from mlnqa.ground import Grounder, tables
from mlnqa.infer.pipeline import SolverOptions, explain, solve_map
from mlnqa.logic.weights import RuleWeights, Weights
from tests.engine.networks import parse_problem
from tests.engine.test_against_brute_force import check_map_state, seeds


@settings(max_examples=150)
@given(seeds)
def test_sparse_patterns_match_brute_force(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "MAX_DENSE_STATES", 0)
        check_map_state(seed)


def build_chain(label_count, length, rules, facts="", transition="^", seed=0):
    """Return a chain with random weights as a problem, its unary scores and its pair scores."""
    labels = [f"L{index}" for index in range(label_count)]
    program, evidence = parse_problem(
        f"label = {{{', '.join(labels)}}}\nobserved token(num)\nhidden tag(num, label!)\n"
        f"token(+i) => tag(i, +a)\nj = i + 1 ^ (tag(i, +a) {transition} tag(j, +b))\n{rules}",
        "".join(f"token({index})\n" for index in range(length)) + facts,
    )
    generator, weights, scores = np.random.default_rng(seed), Weights(), []
    codes = weights.symbols.encode(labels)
    for index, first in enumerate([weights.symbols.encode(list(map(str, range(length)))), codes]):
        scores.append(generator.normal(size=(len(first), label_count)))
        keys = np.column_stack([first.repeat(label_count), np.tile(codes, len(first))])
        weights.rules[index] = RuleWeights(keys, scores[-1].ravel())
    unary, pair = scores
    if transition == "=>":
        pair = pair - pair.sum(axis=1, keepdims=True)
    return (program, evidence, weights), unary, pair


def get_labels(solution):
    names = solution.network.evidence.symbols.names
    return tuple(int(names[code][1:]) for code in solution.get_true_atoms("tag")[:, 2])


@pytest.mark.parametrize(("label_count", "transition"), [(70, "^"), (300, "^"), (300, "=>")])
def test_chain_matches_viterbi(label_count, transition):
    problem, unary, pair = build_chain(
        label_count, 6, "0.7 tag(i, a) ^ tag(i + 1, a)", "", transition
    )
    pair = pair + 0.7 * np.eye(label_count)
    best = unary[0]
    for row in unary[1:]:
        best = (best[:, None] + pair).max(axis=0) + row
    solution = solve_map(*problem)
    labels = np.array(get_labels(solution))
    actual = unary[np.arange(6), labels].sum() + pair[labels[:-1], labels[1:]].sum()
    assert actual == pytest.approx(best.max())
    assert solution.optimal.all()
    network = solution.network
    assert network.variables.sizes.tolist() == [label_count] * 6
    assert (np.diff(network.tables.cell_starts) == label_count**2).sum() == 1


@pytest.mark.parametrize("solver", ["auto", "cpsat"])
def test_gates_and_evidence_match_brute_force(solver, monkeypatch):
    monkeypatch.setattr("mlnqa.ground.plan._MAX_UNROLLED", 0)
    rules = "4 EXIST i tag(i, L63)\n-3 EXIST i !tag(i, L64)\nATMOST 1 i tag(i, a)."
    problem, unary, pair = build_chain(65, 2, rules, "!tag(0, L63)\n!tag(1, L64)")
    scores = unary[0, :, None] + unary[1] + pair
    scores[:, 63] += 4
    scores[63] = scores[:, 64] = scores[np.diag_indices(65)] = -np.inf
    solution = solve_map(*problem, SolverOptions(solver=solver))
    assert len(solution.network.gates.root)
    assert scores[get_labels(solution)] == pytest.approx(scores.max())


def test_confidences_and_explanations_match_brute_force():
    problem, unary, pair = build_chain(70, 2, "")
    scores = unary[0, :, None] + unary[1] + pair
    solution = solve_map(*problem)
    first, second = get_labels(solution)
    conditional = scores[:, second]
    expected = [score - np.delete(conditional, k).max() for k, score in enumerate(conditional)]
    assert solution.compute_log_odds("tag")[1][:70] == pytest.approx(expected)
    rows, _, contributions = solution.compute_rule_contributions("tag")
    assert contributions[rows[:, 1] == rows[0, 1]].sum() == pytest.approx(expected[first])
    for label in {68, 69} - {first}:
        actual = explain(*problem, "tag", ("0", f"L{label}"))
        assert actual.loss == pytest.approx(scores.max() - scores[label].max())


def test_optional_argument_with_thousands_of_labels_is_one_variable():
    labels = ", ".join(f"L{index}" for index in range(3000))
    rules = f"label = {{{labels}}}\nobserved hint(num, label)\nhidden tag(num, label?)\n"
    rules += "2 hint(i, a) => tag(i, a)\n-1 tag(i, a)"
    facts = "hint(0, L2999)\nhint(1, L5)\ntag(1, L2000)\nhint(2, L70)\n!tag(2, L70)\n"
    program, evidence = parse_problem(rules, facts)
    assert Grounder(program, evidence).variables.sizes.tolist() == [3001] * 3
    assert get_labels(solve_map(program, evidence, Weights())) == (2999, 2000)
    with pytest.raises(UnsatisfiableError):
        solve_map(*parse_problem(rules, facts + "tag(1, L2001)"), Weights())
