"""Minimization from the noisy gradients of persistent Markov chains, with iterate averaging."""

import numpy as np

from mlnqa.learn.objective import STEPS_PER_EPOCH, Objective
from mlnqa.utils.arrays import FloatArray
from mlnqa.utils.progress import create_progress_bar

_MAX_NEWTON_WEIGHTS = 100
_NEWTON_RATE = 0.5
_DIAGONAL_RATE = 0.1
_MAX_STEP = 0.25  # the trust region of a standardized weight
_FINAL_RATE_FRACTION = 0.1
_MOMENT_DECAY = 0.9
_DAMPING = 1e-3
_DIFFERENCE_STEP = 1e-4
_MAX_STANDARD_ERRORS = 0.5  # root mean square of the mean gradient, at convergence


class _NewtonPreconditioner:
    """Estimates how the counts respond to the weights within one update of the chains.

    The pseudo-likelihood's Hessian covers single-variable moves. The covariance of successive
    gradient differences adds block moves, and damps oscillation.
    """

    def __init__(self, surrogate: Objective, start: FloatArray) -> None:
        identity, gradient = np.eye(len(start)), surrogate.evaluate(start)[1]
        shifted = [surrogate.evaluate(start + _DIFFERENCE_STEP * row)[1] for row in identity]
        hessian = (np.array(shifted) - gradient) / _DIFFERENCE_STEP
        self._hessian = (hessian + hessian.T) / 2 + _DAMPING * identity
        self._covariance = np.zeros_like(hessian)
        self._previous: FloatArray | None = None
        self.curvature = np.diag(self._hessian)

    def compute_step(self, gradient: FloatArray) -> FloatArray:
        if self._previous is not None:
            change = gradient - self._previous
            self._covariance *= _MOMENT_DECAY
            self._covariance += (1 - _MOMENT_DECAY) * np.outer(change, change) / 2
        self._previous = gradient
        step = _NEWTON_RATE * np.linalg.solve(self._hessian + self._covariance, gradient)
        return step * _MAX_STEP / max(abs(step).max(), _MAX_STEP)


class _DiagonalPreconditioner:
    """Divides each gradient by its running root mean square (RMSprop)."""

    def __init__(self, l2: float, parameter_count: int) -> None:
        self._squares, self._normalizer = np.zeros(parameter_count), 0.0
        self.curvature = np.full(parameter_count, l2 + _DAMPING)

    def compute_step(self, gradient: FloatArray) -> FloatArray:
        self._squares = _MOMENT_DECAY * self._squares + gradient**2
        self._normalizer = _MOMENT_DECAY * self._normalizer + 1
        deviation = np.sqrt(self._squares / self._normalizer)
        return _DIAGONAL_RATE * gradient / (deviation + _DIAGONAL_RATE * self.curvature)


def minimize_noisy(
    objective: Objective, start: FloatArray, surrogate: Objective
) -> tuple[FloatArray, bool]:
    """Return the mean parameters of the second half of the steps, and whether they converged.

    `surrogate` is deterministic, and has a curvature similar to that of `objective`.
    """
    problem, parameters = objective.problem, start.copy()
    if not problem.deadline.get_remaining_seconds():
        return start, False
    preconditioner = (
        _NewtonPreconditioner(surrogate, start)
        if len(start) <= _MAX_NEWTON_WEIGHTS
        else _DiagonalPreconditioner(objective.l2, len(start))
    )
    step_count = problem.options.epochs * STEPS_PER_EPOCH
    burn_in = step_count // 2
    sums = np.zeros((3, len(start)))  # of parameters, gradients and squared gradients
    with create_progress_bar(problem.options.progress, "step", total=step_count) as bar:
        for step in range(step_count):
            gradient = objective.evaluate(parameters)[1]
            if not problem.deadline.get_remaining_seconds():
                return (sums[0] / (step - burn_in) if step > burn_in else parameters), False
            if step >= burn_in:
                sums += parameters, gradient, gradient**2
            rate = _FINAL_RATE_FRACTION ** (step / step_count)
            parameters -= rate * preconditioner.compute_step(gradient)
            bar.update()
    parameters, mean, mean_square = sums / (step_count - burn_in)
    variance = np.maximum(mean_square - mean**2, preconditioner.curvature)
    return parameters, bool(np.mean(mean**2 / variance) <= _MAX_STANDARD_ERRORS**2)
