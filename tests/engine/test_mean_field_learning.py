"""Lifted pseudo-likelihood against closed forms and enumeration."""

import math
from dataclasses import replace

import numpy as np
import pytest

from mlnqa.errors import UnsatisfiableError
from mlnqa.learn.base import TrainingOptions
from mlnqa.learn.mean_field import fit_mean_field_weights
from mlnqa.logic.weights import Weights
from tests.engine.networks import parse_problem
from tests.engine.oracle import Oracle


def fit_text(rules, facts, l2=0.0):
    program, evidence = parse_problem(rules, facts)
    return fit_mean_field_weights(program, evidence, TrainingOptions(l2=l2), Weights())


def test_frequency_ignores_unknown_atoms_and_keeps_fixed_weights():
    rules = "item = {1,...,12}\nhidden P(item)\nP(x)\nfixed 1 P(x)"
    weights = fit_text(rules, "P(1)\nP(2)\nP(3)\n?P(11)\n?P(12)")
    assert weights.converged
    assert weights.learner == "lifted pseudolikelihood"
    assert list(weights.items()) == [(0, (), pytest.approx(math.log(3 / 7) - 1, abs=0.02))]


def test_labels_that_violate_a_hard_rule_are_an_error():
    with pytest.raises(UnsatisfiableError, match="hard rule"):
        fit_text("hidden R(item, item)\nR(x, y)\nR(x, y) => R(y, x).", "R(A, B)")


def test_weights_are_a_stationary_point_of_enumerated_pseudolikelihood():
    rules = """
    label = {A, B}
    hidden R(item, item)
    hidden T(item, label!)
    R(x, y) ^ R(y, z) => R(x, z)
    R(x, y) ^ T(x, +a) => T(y, +b)
    """
    facts = "R(1, 2)\nR(2, 1)\nR(1, 1)\nT(1, A)\nT(2, B)"
    program, evidence = parse_problem(rules, facts)
    weights = fit_text(rules, facts, l2=0.5)

    def compute_loss(weights):
        oracle = Oracle(program, evidence, weights, given=False)
        bits = {atom: 1 << index for index, atom in enumerate(oracle.atoms)}
        world = sum(bits[atom] for atom in oracle.facts)
        flips = [bit for (name, _), bit in bits.items() if name == "R"]
        flips += [bits["T", (item, "A")] | bits["T", (item, "B")] for item in "12"]
        differences = oracle.scores[world ^ np.array(flips)] - oracle.scores[world]
        return np.logaddexp(0, differences).sum() + sum(v**2 for *_, v in weights.items()) / 4

    assert len(list(weights.items())) == 5
    for index, own in weights.rules.items():
        for step in 0.05 * np.concatenate([np.eye(len(own.values)), -np.eye(len(own.values))]):
            moved = {**weights.rules, index: replace(own, values=own.values + step)}
            assert compute_loss(replace(weights, rules=moved)) > compute_loss(weights)
