from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlnqa.errors import DataError, UnsatisfiableError
from mlnqa.infer.pipeline import SolverOptions, solve_map
from mlnqa.learn import LEARNERS
from mlnqa.learn.pipeline import TrainingOptions, learn_weights
from mlnqa.learn.problem import Problem
from mlnqa.logic import parse_evidence
from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.weights import Weights
from tests.engine.networks import parse_problem
from tests.engine.oracle import Oracle, get_true_atoms
from tests.engine.test_against_brute_force import find_satisfiable_case

TOPICS = """
observed word(page, text)
hidden topic(page, class!)
word(p, +w) => topic(p, +c)
"""
PAGES = """
word(A, Goal)\nword(A, The)\ntopic(A, Sport)
word(B, Vote)\nword(B, The)\ntopic(B, News)
word(C, Oven)\nword(C, The)\ntopic(C, Food)
"""


def flatten_weights(weights):
    return {(rule, *key): value for rule, key, value in weights.items()}


def build_labelled_evidence(evidence, program, oracle, worlds):
    """The evidence's first example once for each world, with that world's atoms as labels."""
    batch = Evidence([str(k) for k in range(len(worlds))], evidence.symbols)
    for name, predicate in program.predicates.items():
        listed = [
            ([example, *batch.symbols.encode(arguments)], value)
            for example, world in enumerate(worlds)
            for (other, arguments), value in (
                ((atom, oracle.truth[atom][world]) for atom in oracle.atoms)
                if predicate.hidden
                else oracle.facts.items()
            )
            if other == name
        ]
        if listed:
            rows, values = zip(*listed, strict=True)
            batch.facts[name] = Facts(np.array(rows, np.int32), np.array(values, float))
    return batch


@pytest.mark.parametrize("method", LEARNERS)
def test_learner_keys_weights_by_constant(method):
    program, evidence = parse_problem(TOPICS, PAGES)
    weights = learn_weights(program, evidence, TrainingOptions(method=method))
    assert weights.constants == {"class": ("Food", "News", "Sport")}
    new = parse_evidence("word(Y, Unseen)\nword(Y, Oven)\nword(X, Vote)\nword(Z, Goal)", program)
    assert get_true_atoms(program, new, solve_map(program, new, weights)) == {
        ("topic", ("X", "News")),
        ("topic", ("Y", "Food")),
        ("topic", ("Z", "Sport")),
    }


def test_perceptron_averages_weights():
    # Weights after each step: -2, -1, 0 (a tie, which falls to false), 1, 1.
    program, evidence = parse_problem("hidden P(thing)\n-3 P(x)", "P(A)")
    problem = Problem(program, evidence, TrainingOptions(epochs=5), Weights())
    assert LEARNERS.create_instance("perceptron").fit_weights(problem) == pytest.approx([-0.2])


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_feature_difference_matches_score_difference(seed):
    case, _ = find_satisfiable_case(seed)
    oracle = Oracle(case.program, case.evidence, case.weights, given=False)
    world = np.random.default_rng(seed).choice(np.flatnonzero(oracle.scores > -np.inf))
    if np.isfinite(oracle.scores).sum() > 1:
        evidence = build_labelled_evidence(case.evidence, case.program, oracle, [world])
        problem = Problem(case.program, evidence, TrainingOptions(), case.weights)
        reached, amounts = problem.compute_feature_difference(0, problem.prior)
        loss = oracle.scores.max() - oracle.scores[world]
        assert problem.prior[reached] @ amounts == pytest.approx(-loss, abs=1e-8)


def test_pseudolikelihood_recovers_generating_weights():
    rules = """
    observed friends(person, person)
    hidden smokes(person)
    hidden ill(person)
    hidden rests(person)
    {} smokes(x) => ill(x)
    {} friends(x, y) => (smokes(x) <=> smokes(y))
    {} ill(x)
    {} rests(x)
    {} ATLEAST 2 x smokes(x)
    rests(x) => ill(x).
    """
    true = [1.2, 0.6, -0.9, 0.5, -0.7]
    program, evidence = parse_problem(
        rules.format(*true), "friends(1, 2)\nfriends(2, 3)\nfriends(3, 4)"
    )
    oracle = Oracle(program, evidence, Weights())
    mass = np.exp(oracle.scores - oracle.scores.max())
    worlds = np.random.default_rng(0).choice(len(mass), 5000, p=mass / mass.sum())
    untrained, _ = parse_problem(rules.format(*[""] * 5))
    data = build_labelled_evidence(evidence, program, oracle, worlds)
    weights = learn_weights(untrained, data, TrainingOptions(method="pseudolikelihood"))
    assert list(flatten_weights(weights).values()) == pytest.approx(true, abs=0.1)


@pytest.mark.parametrize("method", ["pseudolikelihood", "perceptron", "margin"])
def test_learner_ignores_unlabelled_atoms(method):
    program, evidence = parse_problem(
        "hidden P(t)\nhidden Q(t)\nP(x)\nQ(A)\nP(A) ^ Q(A)", "P(A)\n?Q(A)\nQ(B)\nP(B)"
    )
    weights = flatten_weights(learn_weights(program, evidence, TrainingOptions(method=method)))
    assert weights[0,] > 0 == weights[1,] == weights[2,]


@pytest.mark.parametrize("method", LEARNERS)
def test_learner_respects_fixed_weights_and_l2(method):
    program, evidence = parse_problem("hidden P(t)\nfixed -2 P(x)\n-1 P(x)", "P(A)\nP(B)")
    free, held = (
        learn_weights(program, evidence, TrainingOptions(method=method, l2=l2))
        for l2 in (0.01, 1e6)
    )
    assert flatten_weights(free).keys() == {(1,)}
    assert flatten_weights(free)[1,] > -0.9
    assert flatten_weights(held)[1,] == pytest.approx(-1, abs=1e-3)


def test_warm_start_preserves_unused_weights():
    program, evidence = parse_problem(TOPICS, PAGES)
    first = learn_weights(program, evidence)
    more = parse_evidence("word(D, Rain)\ntopic(D, Weather)", program)
    second = flatten_weights(learn_weights(program, more, start=first))
    assert second.items() >= flatten_weights(first).items()
    assert second[0, "Rain", "Weather"] > 0


def test_learner_omits_entity_constants():
    program, evidence = parse_problem(
        "hidden S(person)\nhidden C(person)\nS(x) => C(x)", "S(Ann)\nC(Bob)"
    )
    assert learn_weights(program, evidence).constants == {}


def test_learner_reports_infeasible_labels():
    program, evidence = parse_problem(
        "hidden S(t)\nhidden C(t)\nS(x)\nS(x) => C(x).", "C(Bob)\nS(Ann)"
    )
    with pytest.raises(UnsatisfiableError, match=r"not listed.*!C\(Ann\)\n.*:2: S\(Ann\)"):
        learn_weights(program, evidence)


def test_learner_rejects_unlabelled_data():
    program, evidence = parse_problem("observed R(t)\nhidden P(t)\nR(x) => P(x)", "R(A)")
    with pytest.raises(DataError, match="no labels"):
        learn_weights(program, replace(evidence, unlisted_false=False))


def test_default_learner_recovers_categorical_frequencies():
    faces = "AAAAAABBBC" * 100
    program, evidence = parse_problem(
        "hidden shows(throw, face!)\nshows(t, +f)",
        "".join(f"shows({throw}, {face})\n" for throw, face in enumerate(faces)),
    )
    weights = flatten_weights(learn_weights(program, evidence))
    odds = np.exp([weights[0, face] for face in "ABC"])
    assert odds / odds.sum() == pytest.approx([0.6, 0.3, 0.1], abs=0.005)


def test_pseudolikelihood_distinguishes_terms_by_fixed_weights():
    rules = "observed R(t)\nhidden P(t)\nfixed 2 R(x) ^ P(x)\nP(x)"
    program, evidence = parse_problem(rules, "R(A)\nR(B)\nP(A)\n!P(B)\nP(C)\n!P(D)")
    assert flatten_weights(
        learn_weights(program, evidence, TrainingOptions(method="pseudolikelihood", l2=0))
    ) == {(1,): pytest.approx(-1, abs=1e-3)}


@pytest.mark.parametrize("method", LEARNERS)
def test_learner_returns_current_weights_on_timeout(method):
    program, evidence = parse_problem("hidden P(t)\n-3 P(x)", "P(A)")
    cut, whole = (
        flatten_weights(
            learn_weights(
                program,
                evidence,
                TrainingOptions(method=method, search=SolverOptions(time_limit=limit)),
            )
        )
        for limit in (1e-6, None)
    )
    assert -3 < cut[0,] < whole[0,]


def test_perceptron_warm_start_is_independent_of_fitted_scale():
    program, evidence = parse_problem(TOPICS, PAGES)
    options = TrainingOptions(method="perceptron")
    scaled = learn_weights(program, evidence, options)
    rules = {k: replace(own, values=own.values / scaled.scale) for k, own in scaled.rules.items()}
    unscaled = replace(scaled, rules=rules, scale=1.0)
    more = parse_evidence("word(D, Goal)\ntopic(D, News)", program)
    actual, expected = (
        learn_weights(program, more, options, start) for start in (scaled, unscaled)
    )
    assert scaled.scale != 1
    assert actual.rules[0].values == pytest.approx(expected.rules[0].values * scaled.scale)
