"""Standardization of real-valued features, so that learning does not depend on their units."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from mlnqa.ground import GroundNetwork
from mlnqa.ground.hash_index import HashIndex
from mlnqa.logic.syntax import Comparison, Gate, Rule, Variable, find_free_variables, substitute
from mlnqa.utils.arrays import FloatArray, IntArray

_MIN_DENSITY = 0.5  # centering a sparser feature would give its rare values a weak prior
_MIN_RELATIVE_DEVIATION = 1e-9  # below this, a feature is constant up to rounding


@dataclass(frozen=True)
class FeatureScaler:
    """The linear map between weights and the weights of standardized features.

    A real-valued feature is divided by `scale`. If it is dense, and a rule with the same formula
    and no real factor serves as its intercept, `mean` is subtracted first. All arrays are indexed
    by weight; `intercept` is arbitrary where `mean` is 0.
    """

    root_mean_square: FloatArray  # over the nonzero values of the feature; 1 if it is Boolean
    scale: FloatArray
    mean: FloatArray
    intercept: IntArray

    def to_weights(self, standardized: FloatArray) -> FloatArray:
        weights = standardized / self.scale
        centered = np.flatnonzero(self.mean)
        np.subtract.at(weights, self.intercept[centered], weights[centered] * self.mean[centered])
        return weights

    def standardize_weights(self, weights: FloatArray) -> FloatArray:
        """Apply the inverse of `to_weights`."""
        offsets = np.bincount(self.intercept, weights * self.mean, len(weights))
        return (weights + offsets) * self.scale

    def standardize_gradient(self, gradient: FloatArray) -> FloatArray:
        """Apply the transpose of `to_weights`."""
        return (gradient - self.mean * gradient[self.intercept]) / self.scale


def fit_scaler(network: GroundNetwork) -> FeatureScaler:
    weight_count = int(network.weight_starts[-1])
    if not any(rule.factors and not rule.fixed for rule in network.rules):
        ones = np.ones(weight_count)
        return FeatureScaler(ones, ones, np.zeros(weight_count), np.zeros(weight_count, np.int64))
    count, mean, variance = _compute_moments(network)
    root_mean_square = np.sqrt(variance + mean**2)
    root_mean_square[root_mean_square == 0] = 1.0
    intercept = _find_intercepts(network)
    density = np.minimum(count / np.maximum(count[intercept], 1), 1.0) * (intercept >= 0)
    deviation = np.sqrt(density * variance + density * (1 - density) * mean**2)
    centered = (density >= _MIN_DENSITY) & (deviation > _MIN_RELATIVE_DEVIATION * abs(mean))
    return FeatureScaler(
        root_mean_square,
        np.where(centered, deviation, root_mean_square),
        np.where(centered, density * mean, 0.0),
        np.where(centered, intercept, np.arange(weight_count)),
    )


def _compute_moments(network: GroundNetwork) -> tuple[FloatArray, FloatArray, FloatArray]:
    """By weight: the number of its open groundings, and the mean and variance of their values."""
    feature_table, weight_count = network.features, int(network.weight_starts[-1])
    uses = np.repeat(network.feature_use_counts, np.diff(feature_table.starts))

    def sum_by_weight(values: FloatArray | float) -> FloatArray:
        return np.bincount(feature_table.entry_weight, uses * values, weight_count)

    count = sum_by_weight(feature_table.entry_value != 0)
    mean = sum_by_weight(feature_table.entry_value) / np.maximum(count, 1)
    residual = np.where(
        feature_table.entry_value != 0,
        feature_table.entry_value - mean[feature_table.entry_weight],
        0.0,
    )
    variance = sum_by_weight(residual**2) / np.maximum(count, 1)
    # An entry names the first of a run of weights, one for each label.
    first = np.zeros(weight_count, np.int64)
    first[feature_table.entry_weight] = feature_table.entry_weight
    first = np.maximum.accumulate(first)
    return count[first], mean[first], variance[first]


def _find_intercepts(network: GroundNetwork) -> IntArray:
    """By weight: the weight of the same formula and constants without real factors, or -1."""
    starts, intercepts = network.weight_starts, np.full(network.weight_starts[-1], -1)
    free = [
        (index, *_canonicalize_rule(rule))
        for index, rule in enumerate(network.rules)
        if not (rule.hard or rule.fixed)
    ]
    candidates: dict[Hashable, list[tuple[int, list[str]]]] = {}
    for index, formula, plus in free:
        if not network.rules[index].factors:
            candidates.setdefault(formula, []).append((index, plus))
    for index, formula, plus in free:
        for other, other_plus in candidates.get(formula, ()):
            if network.rules[index].factors and set(other_plus) == set(plus) - {""}:
                keys = network.weight_keys[index][:, [plus.index(name) for name in other_plus]]
                found = HashIndex(network.weight_keys[other]).find(keys)
                own = slice(starts[index], starts[index + 1])
                intercepts[own] = np.where(found >= 0, found + starts[other], -1)
    return intercepts


def _canonicalize_rule(rule: Rule) -> tuple[Hashable, list[str]]:
    """Return the formula and the + variables, renamed by position; "" if not in the formula."""
    formula = rule.formula
    if isinstance(formula, Gate) and (formula.min_count, formula.max_count) == (
        1,
        len(formula.operands),
    ):
        # The parser appends `v x != x` for each variable that only a real factor names.
        first, *rest = formula.operands
        if all(isinstance(part, Comparison) and part.left == part.right for part in rest):
            formula = first
    names = {name: str(position) for position, name in enumerate(find_free_variables(formula))}
    formula = substitute(formula, {name: Variable(new) for name, new in names.items()})
    return formula, [names.get(name, "") for name in rule.plus]
