"""Maximum conditional likelihood, with the optimizer chosen for the problem."""

from dataclasses import replace
from functools import partial

import numpy as np

from mlnqa.infer.equivalence.estimator import PartitionEstimator
from mlnqa.learn.conditional import ConditionalLikelihood
from mlnqa.learn.minibatch import fit_minibatches
from mlnqa.learn.objective import minimize_lbfgs
from mlnqa.learn.problem import Problem
from mlnqa.learn.pseudolikelihood import create_composite_objective
from mlnqa.learn.stochastic_approximation import minimize_noisy
from mlnqa.utils.arrays import FloatArray

_MIN_MINIBATCH_EXAMPLES = 200
_MIN_MINIBATCH_WEIGHTS = 1000  # with fewer, L-BFGS needs few steps
_MAX_LBFGS_WORK = 2e7  # per step, in table cells
_LBFGS_WORK_PER_WEIGHT = 50
_SELECTION_SAMPLES = 180


class LikelihoodLearner:
    def fit_weights(self, problem: Problem) -> FloatArray:
        if not problem.free.any():
            problem.converged = True
            return problem.prior
        likelihood = ConditionalLikelihood(problem)
        objective = create_composite_objective(
            problem, likelihood, problem.known & problem.labelled
        )
        start = objective.create_start()
        work = problem.count_cells().sum() + _LBFGS_WORK_PER_WEIGHT * len(start)
        is_large = (
            work > _MAX_LBFGS_WORK
            and len(start) >= _MIN_MINIBATCH_WEIGHTS
            and len(problem.examples) >= _MIN_MINIBATCH_EXAMPLES
        )
        if not likelihood.exact:
            surrogate = create_composite_objective(problem, None, problem.known)
            start += minimize_lbfgs(surrogate, np.zeros(len(start)))[0]
            parameters, problem.converged = minimize_noisy(objective, start, surrogate)
            if problem.relations and not likelihood.has_latent_variables:
                # A misspecified model of partitions can match the total counts with wrong pairs.
                parameters = min(parameters, start, key=partial(_compute_brier_score, problem))
        elif is_large and objective.terms == [likelihood]:
            parameters, problem.converged = fit_minibatches(likelihood, objective.l2, start)
        else:
            parameters, problem.converged = minimize_lbfgs(objective, start)
        return problem.compute_weights(parameters)


def _compute_brier_score(problem: Problem, parameters: FloatArray) -> float:
    """Return the squared error of the marginals over partitions, on the training labels."""
    graph, compiled = problem.graph, problem.compiled
    potentials = compiled.potential_cache.update(problem.compute_weights(parameters))
    budget = replace(problem.budget, samples=_SELECTION_SAMPLES, initial_state=problem.gold.state)
    result = PartitionEstimator(problem.relations, compiled).estimate_marginals(
        graph, potentials, range(len(compiled.example_of)), budget
    )
    # Components outside the partitions have probabilities of 0, which add a constant.
    errors = result.probabilities[: len(problem.target)] - problem.target
    return float(errors @ errors)
