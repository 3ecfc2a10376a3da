"""Averaged AdaGrad on minibatches of examples, for large problems with exact gradients."""

from itertools import pairwise

import numpy as np

from mlnqa.learn.conditional import ConditionalLikelihood
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel
from mlnqa.utils.progress import create_progress_bar

_BATCH_COUNT = 500
_RATE = 0.3
_INITIAL_SQUARED_GRADIENT = 0.1
_EARLY_STOPPING_TOLERANCE = 2.0  # divided by epochs squared: nats per label gained in one epoch
_CONVERGED_RELATIVE_CHANGE = 0.02  # of the loss in one epoch
# The columns of the optimizer's state, which has a row per weight.
_PARAMETER, _SQUARED_GRADIENTS, _WEIGHTED_STEPS, _UPDATE_COUNT = range(4)


def fit_minibatches(
    likelihood: ConditionalLikelihood, l2: float, start: FloatArray
) -> tuple[FloatArray, bool]:
    """Return the mean parameters of the last epoch, and whether the loss stopped decreasing."""
    problem = likelihood.problem
    options, scaler, free = problem.options, problem.scaler, problem.free
    bounds = np.linspace(0, len(problem.evidence.examples), _BATCH_COUNT + 1).astype(int)
    batches = [range(*pair) for pair in pairwise(np.unique(bounds).tolist())]
    weights, state = problem.compute_weights(start), np.zeros((len(free), 4))
    state[free, _PARAMETER], state[:, _SQUARED_GRADIENTS] = start, _INITIAL_SQUARED_GRADIENT
    centered, gradient = np.flatnonzero(scaler.mean), np.zeros(len(free))
    generator, previous_loss, converged = np.random.default_rng(options.seed), np.inf, False
    min_improvement = _EARLY_STOPPING_TOLERANCE / options.epochs**2 * problem.labelled.sum()
    with create_progress_bar(options.progress, "step", total=options.epochs * len(batches)) as bar:
        for epoch in range(options.epochs):
            state[:, _WEIGHTED_STEPS], loss = 0.0, 0.0
            for step, batch_index in enumerate(generator.permutation(len(batches)).tolist()):
                problem.compiled.potential_cache.update(weights, batches[batch_index])
                loss -= likelihood.add_gradient(batches[batch_index])
                indices, counts = problem.counter.collect_counts()
                gradient[indices] = counts
                if len(centered):
                    indices = np.union1d(indices, centered)
                    gradient[centered] -= (
                        scaler.mean[centered] * gradient[scaler.intercept[centered]]
                    )
                _apply_adagrad(
                    state,
                    weights,
                    gradient,
                    indices,
                    free,
                    scaler.scale,
                    scaler.mean,
                    scaler.intercept,
                    float(l2 * (epoch + (step + 1) / len(batches)) if epoch else 0.0),
                    step,
                )
                bar.update()
                if not problem.deadline.get_remaining_seconds():
                    return _average_parameters(state, step + 1)[free], False
            loss += l2 / 2 * float(state[:, _PARAMETER] @ state[:, _PARAMETER])
            converged = bool(abs(previous_loss - loss) < _CONVERGED_RELATIVE_CHANGE * loss)
            if previous_loss - loss < min_improvement:
                break
            previous_loss = loss
    return _average_parameters(state, len(batches))[free], converged


def _average_parameters(state: FloatArray, step_count: int) -> FloatArray:
    return state[:, _PARAMETER] - state[:, _WEIGHTED_STEPS] / step_count


@kernel
def _apply_adagrad(
    state: FloatArray,
    weights: FloatArray,
    gradient: FloatArray,
    indices: IntArray,
    free: BoolArray,
    scale: FloatArray,
    mean: FloatArray,
    intercept: IntArray,
    cumulative_l2: float,
    step: int,
) -> None:
    """Update `state` and `weights` at `indices`, and reset `gradient` there.

    A weight's regularization is divided among its updates, so that the step stays sparse.
    """
    for index in indices:
        if free[index]:
            state[index, _UPDATE_COUNT] += 1
            l2 = cumulative_l2 / state[index, _UPDATE_COUNT]
            slope = gradient[index] / scale[index] - l2 * state[index, _PARAMETER]
            state[index, _SQUARED_GRADIENTS] += slope * slope
            change = slope / (np.sqrt(state[index, _SQUARED_GRADIENTS]) / _RATE + l2)
            state[index, _PARAMETER] += change
            state[index, _WEIGHTED_STEPS] += step * change
            weights[index] += change / scale[index]
            if mean[index] != 0:
                weights[intercept[index]] -= change / scale[index] * mean[index]
        gradient[index] = 0.0
