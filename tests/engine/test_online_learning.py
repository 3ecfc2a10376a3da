"""The compiled online loop against the loop that calls a MAP solver for each example."""

import numpy as np
import pytest

from mlnqa.ground import tables
from mlnqa.learn import online
from mlnqa.learn.margin import MarginLearner
from mlnqa.learn.perceptron import PerceptronLearner
from mlnqa.learn.problem import LearnerOptions, Problem
from mlnqa.logic import Source, parse
from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.weights import Weights

RULES = """
label = {A, B, C}
observed word(token, text)
observed height(token): real
hidden tag(token, label!)
tag(i, +t)
word(i, +w) => tag(i, +t)
height(i) * tag(i, +t)
tag(i, +s) ^ tag(i + 1, +t)
ATLEAST 2 i tag(i, B)
"""


def create_problem():
    """Return 12 random sequences with random prior weights, which rule out tied MAP states."""
    generator, evidence = np.random.default_rng(0), Evidence([f"s{index}" for index in range(12)])
    tokens = [(example, str(index)) for example in range(12) for index in range(2 + example % 4)]
    for name, choices in (("word", "XYZ"), ("tag", "ABC"), ("height", "")):
        arguments = [[str(generator.choice(list(choices)))] if choices else [] for _ in tokens]
        rows = [
            [example, *evidence.symbols.encode([token, *extra])]
            for (example, token), extra in zip(tokens, arguments, strict=True)
        ]
        values = np.ones(len(rows)) if choices else generator.normal(size=len(rows))
        evidence.facts[name] = Facts(np.array(rows, np.int32), values)
    options = LearnerOptions(epochs=3, l2=0.1)
    problem = Problem(parse(Source.from_text(RULES)), evidence, options, Weights())
    problem.prior += generator.normal(size=len(problem.prior))
    return problem


@pytest.mark.parametrize("learner", [PerceptronLearner(), MarginLearner()])
@pytest.mark.parametrize("max_arity", [tables.MAX_ARITY, 2])
def test_compiled_loop_matches_solver_loop(learner, max_arity, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ARITY", max_arity)
    expected = learner.fit_weights(create_problem())
    problem = create_problem()
    monkeypatch.setattr(online, "_MIN_COMPILED_STEPS", 0)
    monkeypatch.delattr(Problem, "compute_feature_difference")
    assert np.abs(expected - problem.prior).max() > 0.1
    assert learner.fit_weights(problem) == pytest.approx(expected, abs=1e-9)
