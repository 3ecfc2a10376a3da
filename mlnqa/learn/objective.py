"""The regularized training loss, and its minimization by L-BFGS."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from mlnqa.learn.problem import Problem
from mlnqa.utils.arrays import FloatArray
from mlnqa.utils.progress import create_progress_bar

STEPS_PER_EPOCH = 20
_DEFAULT_L2 = 0.25  # a Gaussian prior of standard deviation 2
_GRADIENT_TOLERANCE = 1e-4  # times the square root of the label count
_CONVERGED_TOLERANCE = 1e-2  # likewise; a gradient's standard error is up to 0.5 in these units
_START_DEVIATION = 0.1


class LikelihoodTerm(Protocol):
    has_latent_variables: bool

    def evaluate(self, weights: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-likelihood and its gradient by weight."""


class Objective:
    """The negative log posterior of the parameters that `Problem.compute_weights` takes."""

    def __init__(self, problem: Problem, terms: Sequence[LikelihoodTerm]) -> None:
        self.problem, self.terms = problem, terms
        self.l2 = _DEFAULT_L2 if problem.options.l2 is None else problem.options.l2

    def evaluate(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        """Return the loss and its gradient."""
        problem, weights = self.problem, self.problem.compute_weights(parameters)
        loss, gradient = float(self.l2 / 2 * parameters @ parameters), self.l2 * parameters
        for term in self.terms:
            value, counts = term.evaluate(weights)
            loss -= value
            gradient -= problem.scaler.standardize_gradient(counts)[problem.free]
        return loss, gradient

    def create_start(self) -> FloatArray:
        """Return zeros, except where latent variables make zero weights a saddle point."""
        problem = self.problem
        start = np.zeros(problem.free.sum())
        if any(term.has_latent_variables for term in self.terms):
            generator = np.random.default_rng(problem.options.seed)
            noise = generator.normal(0, _START_DEVIATION, len(start))
            # A weight that the labels do not depend on keeps its prior.
            has_gradient = abs(self.evaluate(noise)[1] - self.l2 * noise) > 1e-9
            start = noise * (has_gradient & (problem.prior[problem.free] == 0))
        return start


def minimize_lbfgs(objective: Objective, start: FloatArray) -> tuple[FloatArray, bool]:
    """Return the parameters, and whether their gradient passes the convergence test."""
    from scipy.optimize import minimize

    def finish_step(_: FloatArray) -> None:
        bar.update()
        if not problem.deadline.get_remaining_seconds():
            raise StopIteration  # SciPy then returns the current parameters

    if not len(start):
        return start, True
    problem = objective.problem
    step_count = problem.options.epochs * STEPS_PER_EPOCH
    unit = np.sqrt(problem.labelled.sum())
    with create_progress_bar(problem.options.progress, "step", total=step_count) as bar:
        result = minimize(
            objective.evaluate,
            start,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": step_count, "ftol": 1e-11, "gtol": _GRADIENT_TOLERANCE * unit},
            callback=finish_step,
        )
    return result.x, bool(abs(result.jac).max() <= _CONVERGED_TOLERANCE * unit)
