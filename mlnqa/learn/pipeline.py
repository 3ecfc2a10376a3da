"""The entry point of weight learning."""

from dataclasses import replace
from functools import partial

import numpy as np

from mlnqa.ground import add_constants
from mlnqa.infer.equivalence.detection import find_equivalence_relations
from mlnqa.infer.mean_field.selection import requires_mean_field
from mlnqa.learn import LEARNERS
from mlnqa.learn.base import TrainingOptions
from mlnqa.learn.problem import Problem, find_class_constants
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.syntax import Program
from mlnqa.logic.weights import Weights
from mlnqa.utils.time_limit import activate_limit, call_within_limit

__all__ = ["TrainingOptions", "learn_weights"]

_MAP_LEARNERS = ("perceptron", "margin")


def learn_weights(
    program: Program,
    evidence: Evidence,
    training: TrainingOptions | None = None,
    start: Weights | None = None,
) -> Weights:
    """Fit weights to the hidden atoms of `evidence`, with `start` as the warm start."""
    training, start = training or TrainingOptions(), start or Weights()
    method = training.method or ("likelihood" if training.rate is None else "perceptron")
    name = method if isinstance(method, str) else type(method).__name__
    constants = find_class_constants(add_constants(program, start.constants), evidence, start)
    program, relations = add_constants(program, constants), []
    if method == "likelihood":
        relations = find_equivalence_relations(program, evidence)
        implicit_rules = {index for relation in relations for index in relation.rule_indices}
        if requires_mean_field(program, evidence, start, implicit_rules, training=True):
            from mlnqa.learn.mean_field import fit_mean_field_weights

            weights = fit_mean_field_weights(program, evidence, training, start)
            return replace(weights, constants=constants, learner=weights.learner or name)
    problem = call_within_limit(
        partial(Problem, program, evidence, training, start, relations), "grounding"
    )
    # These learners' step sizes suit the weights as they were before their scale was fitted.
    scale = start.scale if method in _MAP_LEARNERS else 1.0
    problem.prior[problem.free] /= scale
    with activate_limit(None):  # a learner stops at `problem.deadline`, and keeps its weights
        vector = LEARNERS.create_instance(method).fit_weights(problem)
        if method in _MAP_LEARNERS and not start.rules:  # a warm start keeps its scale
            from mlnqa.learn.temperature import fit_weight_scale

            scale = fit_weight_scale(problem, vector)
    vector = np.where(problem.free, scale * vector, vector)
    weights = problem.network.unflatten_weights(vector, start)
    return replace(
        weights, constants=constants, scale=scale, learner=name, converged=problem.converged
    )
