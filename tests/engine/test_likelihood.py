"""The likelihood learner and temperature scaling, against enumeration and closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from mlnqa.errors import UnsatisfiableError
from mlnqa.infer.pipeline import estimate_marginals
from mlnqa.learn import conditional, likelihood, pipeline, stochastic_approximation
from mlnqa.learn.conditional import ConditionalLikelihood
from mlnqa.learn.objective import Objective
from mlnqa.learn.pipeline import TrainingOptions, learn_weights
from mlnqa.learn.problem import Problem
from mlnqa.logic import parse_evidence
from mlnqa.logic.weights import Weights
from tests.engine.networks import parse_problem
from tests.engine.oracle import Oracle
from tests.engine.test_against_brute_force import find_satisfiable_case
from tests.engine.test_learning import build_labelled_evidence, flatten_weights

SMOKERS = """
observed friends(person, person)
hidden smokes(person)
hidden ill(person)
{} smokes(x)
{} friends(x, y) => (smokes(x) <=> smokes(y))
{} ill(x)
{} ATLEAST 2 x ill(x)
friends(x, y) ^ ill(x) => smokes(y).
"""
FRIENDS = "friends(1, 2)\nfriends(2, 3)\nfriends(3, 4)\nfriends(4, 1)"
CLUSTERS = """
observed near(item, item)
hidden same(a: item, b: item) where a < b
{} same(a, b)
{} near(a, b) ^ same(a, b)
same(a, b) ^ same(b, c) => same(a, c).
same(a, b) ^ same(a, c) => same(b, c).
same(a, c) ^ same(b, c) => same(a, b).
"""
NEAR = "near(1, 2)\nnear(2, 3)\nnear(4, 5)"


def sample_problem(rules, facts, true_weights, unknown_fraction, example_count=200):
    """Return a program, sampled labels, and the MAP estimate of its weights by enumeration."""
    oracles = [
        Oracle(*parse_problem(rules.format(*row), facts), Weights())
        for row in np.eye(len(true_weights))
    ]
    oracle, generator = oracles[0], np.random.default_rng(0)
    feasible = np.flatnonzero(np.isfinite(oracle.scores))
    counts = np.column_stack([other.scores[feasible] for other in oracles])
    worlds = generator.choice(feasible, example_count, p=softmax(counts @ true_weights))
    program, evidence = parse_problem(rules.format(*[""] * len(true_weights)), facts)
    data = build_labelled_evidence(evidence, program, oracle, worlds)
    consistent = np.ones((example_count, len(feasible)), bool)
    for predicate in program.hidden:
        labels = data.facts[predicate.name]
        labels.values[generator.random(len(labels.values)) < unknown_fraction] = np.nan
        for (example, *codes), value in zip(labels.rows, labels.values, strict=True):
            if not np.isnan(value):
                atom = predicate.name, tuple(data.symbols.names[code] for code in codes)
                consistent[example] &= oracle.truth[atom][feasible] == value

    def compute_loss(weights):
        scores = counts @ weights
        clamped = logsumexp(np.where(consistent, scores, -np.inf), axis=1)
        return (logsumexp(scores) - clamped).sum() + 0.25 / 2 * weights @ weights

    return program, data, minimize(compute_loss, np.zeros(len(true_weights))).x


def check_weights(program, data, expected, tolerance):
    weights = learn_weights(program, data)
    assert list(flatten_weights(weights).values()) == pytest.approx(expected, abs=tolerance)
    assert weights.learner == "likelihood"
    return weights


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_likelihood_and_gradient_match_enumeration(seed):
    case, _ = find_satisfiable_case(seed)
    oracle = Oracle(case.program, case.evidence, case.weights, given=False)
    feasible = np.flatnonzero(oracle.scores > -np.inf)
    if len(feasible) < 2:
        return
    generator = np.random.default_rng(seed)
    world = generator.choice(feasible)
    evidence = build_labelled_evidence(case.evidence, case.program, oracle, [world])
    problem = Problem(case.program, evidence, TrainingOptions(), case.weights)
    term = ConditionalLikelihood(problem)
    if term.exact:
        value, gradient = term.evaluate(problem.prior)
        assert value == pytest.approx(oracle.scores[world] - logsumexp(oracle.scores), abs=1e-7)
        direction = generator.normal(size=len(gradient)) * problem.free
        lower, upper = (term.evaluate(problem.prior + h * direction)[0] for h in (-1e-5, 1e-5))
        assert gradient @ direction == pytest.approx((upper - lower) / 2e-5, abs=1e-4)


@pytest.mark.parametrize("unknown_fraction", [0, 0.3])
def test_exact_weights_match_enumeration(unknown_fraction):
    problem = sample_problem(SMOKERS, FRIENDS, [-0.8, 0.6, 0.4, -0.7], unknown_fraction)
    assert check_weights(*problem, tolerance=0.002).converged


def test_minibatch_loss_is_near_minimum(monkeypatch):
    monkeypatch.setattr(likelihood, "_MAX_LBFGS_WORK", 0)
    monkeypatch.setattr(likelihood, "_MIN_MINIBATCH_WEIGHTS", 0)
    monkeypatch.setattr("mlnqa.learn.minibatch._EARLY_STOPPING_TOLERANCE", -np.inf)
    program, data, expected = sample_problem(SMOKERS, FRIENDS, [-0.8, 0.6, 0.4, -0.7], 0.3)
    actual = np.array(list(flatten_weights(learn_weights(program, data)).values()))
    problem = Problem(program, data, TrainingOptions(), Weights())
    objective = Objective(problem, [ConditionalLikelihood(problem)])
    start, reached, minimum = (objective.evaluate(w)[0] for w in (0 * actual, actual, expected))
    assert reached - minimum < 0.5 < (start - minimum) / 20


@pytest.mark.parametrize("max_newton_weights", [0, 100])
@pytest.mark.parametrize("unknown_fraction", [0, 0.3])
def test_sampled_weights_match_enumeration(monkeypatch, unknown_fraction, max_newton_weights):
    monkeypatch.setattr(conditional, "_ALL_ESTIMATORS", ("sampling",))
    monkeypatch.setattr(stochastic_approximation, "_MAX_NEWTON_WEIGHTS", max_newton_weights)
    rules = SMOKERS.replace("ATLEAST 2 x ill(x)", "friends(x, y) ^ ill(x) ^ ill(y)")
    problem = sample_problem(rules, FRIENDS, [-0.8, 0.6, 0.4, -0.7], unknown_fraction)
    assert check_weights(*problem, tolerance=0.1).converged


@pytest.mark.parametrize("unknown_fraction", [0, 0.3])
def test_weights_under_transitivity_match_enumeration(monkeypatch, unknown_fraction):
    monkeypatch.setattr("mlnqa.infer.equivalence.detection._MAX_GROUNDED_OBJECTS", 0)
    check_weights(*sample_problem(CLUSTERS, NEAR, [-0.7, 1.5], unknown_fraction, 60), 0.1)


def test_intransitive_labels_are_unsatisfiable():
    program, evidence = parse_problem(
        CLUSTERS.format("", ""), NEAR + "\nnear(6, 7)\nsame(1, 2)\nsame(2, 3)"
    )
    with pytest.raises(UnsatisfiableError, match=r"same\(1, 2\)"):
        learn_weights(program, evidence)


def test_step_limit_is_not_convergence(monkeypatch):
    monkeypatch.setattr("mlnqa.learn.objective.STEPS_PER_EPOCH", 1)
    program, data, _ = sample_problem(SMOKERS, FRIENDS, [-0.8, 0.6, 0.4, -0.7], 0)
    assert learn_weights(program, data, TrainingOptions(epochs=1)).converged is False


@pytest.mark.parametrize("method", [None, "perceptron", "margin"])
def test_frequency_is_recovered_across_hard_rule(method):
    program, evidence = parse_problem(
        "observed Twin(t, t)\nhidden S(t)\nS(x)\nTwin(x, y) => (S(x) <=> S(y)).",
        "".join(f"{'!' * (k >= 300)}S({k})\n" for k in range(1000)) + "Twin(998, 999)",
    )
    weights = learn_weights(program, evidence, TrainingOptions(method=method, balance=0))
    assert expit(flatten_weights(weights)[0,]) == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize(
    ("method", "start"),
    [(None, ""), (None, "0.1"), ("pseudolikelihood", ""), ("perceptron", "0.1"), ("margin", "0.1")],
)
def test_latent_predicate_links_input_to_label(method, start):
    program, evidence = parse_problem(
        f"observed X(t)\nhidden Z(t)\nhidden Y(t)\n{start} X(i) <=> Z(i)\n{start} Z(i) <=> Y(i)",
        "".join(f"?Z({k})\n" + f"X({k})\nY({k})\n" * (k % 2) for k in range(200)),
    )
    weights = learn_weights(program, evidence, TrainingOptions(method=method))
    marginals = estimate_marginals(program, parse_evidence("X(New)", program), weights)
    assert marginals.get_probabilities("Y")[1] > 0.95


def test_rate_selects_perceptron():
    problem = parse_problem("hidden P(t)\nP(x)", "P(A)")
    assert learn_weights(*problem, TrainingOptions(rate=1)).learner == "perceptron"


@pytest.mark.parametrize(("extra_rule", "is_scaled"), [("", True), ("fixed 0.5 P(x)", False)])
def test_scaling_preserves_map_states(monkeypatch, extra_rule, is_scaled):
    problem = parse_problem(
        f"observed R(t)\nhidden P(t)\nP(x)\nR(x) ^ P(x)\n{extra_rule}",
        "R(A)\nP(A)\n!P(B)\nP(C)\n!P(D)\n!P(E)",
    )
    options = TrainingOptions(method="perceptron")
    scaled = np.array(list(flatten_weights(learn_weights(*problem, options)).values()))
    monkeypatch.setattr(pipeline, "_MAP_LEARNERS", ())
    ratios = scaled / list(flatten_weights(learn_weights(*problem, options)).values())
    assert ratios[0] == pytest.approx(ratios[1])
    assert (ratios[0] != 1) == is_scaled
