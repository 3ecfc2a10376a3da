"""Temperature scaling of weights that were trained for their MAP states alone."""

from functools import cache

import numpy as np

from mlnqa.learn.conditional import ConditionalLikelihood
from mlnqa.learn.problem import Problem
from mlnqa.learn.pseudolikelihood import create_composite_objective
from mlnqa.utils.arrays import FloatArray

_MAX_SAMPLE_CELLS = 3e6
_MAX_DOUBLINGS = 12
_LOG_TOLERANCE = 0.002


def fit_weight_scale(problem: Problem, weights: FloatArray) -> float:
    """Return the positive multiplier of `weights` with the highest posterior probability.

    The Gaussian prior keeps it finite on separable data. It is 1 if a weight outside `problem.free`
    sets the scale, since any other multiplier would then change MAP states.
    """
    from scipy.optimize import brentq

    rules = zip(problem.network.rules, problem.network.weight_keys, strict=True)
    anchored = any(
        rule.weight and not rule.hard and (rule.fixed or not len(keys)) for rule, keys in rules
    )
    direction = np.where(problem.free, weights, 0.0)
    if anchored or not direction.any() or not problem.deadline.get_remaining_seconds():
        return 1.0
    examples = np.random.default_rng(problem.options.seed).permutation(problem.examples)
    cell_counts = np.cumsum(problem.count_cells()[examples])
    sample_size = min(int(np.searchsorted(cell_counts, _MAX_SAMPLE_CELLS)) + 1, len(examples))
    sampled = np.isin(problem.network.variables.example, examples[:sample_size])
    likelihood = ConditionalLikelihood(problem, problem.mark_components(sampled), exact_only=True)
    objective = create_composite_objective(problem, likelihood, sampled & problem.known)
    l2 = objective.l2 * cell_counts[sample_size - 1] / cell_counts[-1]
    standardized = problem.scaler.standardize_weights(direction)
    prior = problem.scaler.standardize_weights(np.where(problem.free, problem.prior, 0.0))
    squared_norm, prior_product = standardized @ standardized, standardized @ prior

    @cache
    def compute_slope(log_scale: float) -> float:
        """Return the derivative of the log posterior with respect to the multiplier."""
        scale = 2.0**log_scale
        scaled = np.where(problem.free, scale * direction, weights)
        for example in examples[:sample_size].tolist():
            problem.compiled.potential_cache.update(scaled, example)
        likelihood.add_gradient(range(len(problem.evidence.examples)))
        indices, counts = problem.counter.collect_counts()
        slope = counts @ direction[indices]
        for term in objective.terms:
            if term is not likelihood:
                slope += term.evaluate(scaled)[1] @ direction
        return float(slope - l2 * (scale * squared_norm - prior_product))

    # Start where the largest standardized weight is 1, and bracket the root of the slope.
    current = -float(np.log2(abs(standardized).max()))
    increment = 1.0 if compute_slope(current) > 0 else -1.0
    for _ in range(_MAX_DOUBLINGS):
        if compute_slope(current + increment) * increment <= 0:
            current = brentq(compute_slope, current, current + increment, xtol=_LOG_TOLERANCE)
            break
        current += increment
    return float(2.0**current)
