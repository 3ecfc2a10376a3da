"""Binary and multinomial logistic regression with a Gaussian prior.

The solver is Newton's method in NumPy, because importing `scipy.optimize` or scikit-learn takes
longer than these small fits.
"""

import numpy as np

from mlnqa.utils.arrays import BoolArray, FloatArray

_MAX_ITERATIONS = 50
_TOLERANCE = 1e-8  # on the squared Newton decrement


def fit_logistic_regression(
    features: FloatArray,
    targets: FloatArray | BoolArray,
    *,
    prior_precision: FloatArray | float,
    prior_mean: FloatArray | float = 0.0,
    sample_weights: FloatArray | float = 1.0,
) -> FloatArray:
    """Return the maximum a posteriori coefficients, of shape (feature,). No intercept is added.

    Binary: `features` has shape (sample, feature), and `targets` has shape (sample,) with values
    in [0, 1]. Multinomial (conditional logit): `features` has shape (sample, class, feature), and
    each row of `targets`, of shape (sample, class), sums to 1.

    The penalty is `d @ prior_precision @ d / 2`, where `d = coefficients - prior_mean`.
    `prior_precision` is a scalar, a diagonal or a symmetric matrix.
    """
    # Class 0 is the reference class: its logit is 0, so it is omitted from both arrays.
    if features.ndim == 2:
        features, targets = features[:, None], targets[:, None]
    else:
        features, targets = features[:, 1:] - features[:, :1], targets[:, 1:]
    sample_count, _, feature_count = features.shape
    design = features.reshape(-1, feature_count)
    weights = np.broadcast_to(sample_weights, sample_count)[:, None]
    precision = np.asarray(prior_precision)
    if precision.ndim < 2:
        precision = precision * np.eye(feature_count)

    def evaluate_loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        """Return the penalised loss and the class probabilities."""
        logits = (design @ coefficients).reshape(targets.shape)
        log_partition = np.logaddexp(0, np.logaddexp.reduce(logits, axis=1, keepdims=True))
        deviation = coefficients - prior_mean
        loss = (weights * log_partition).sum() - (weights * targets * logits).sum()
        return loss + deviation @ precision @ deviation / 2, np.exp(logits - log_partition)

    coefficients = np.zeros(feature_count) + prior_mean
    loss, probabilities = evaluate_loss(coefficients)
    for _ in range(_MAX_ITERATIONS):
        residuals = weights * (probabilities - targets)
        gradient = residuals.ravel() @ design + precision @ (coefficients - prior_mean)
        means = np.einsum("sc,scf->sf", probabilities, features)
        second_moment = (design.T * (weights * probabilities).ravel()) @ design
        step = np.linalg.solve(second_moment - (weights * means).T @ means + precision, gradient)
        if gradient @ step < _TOLERANCE:
            break
        while (candidate := evaluate_loss(coefficients - step))[0] > loss:
            step /= 2
        coefficients = coefficients - step
        loss, probabilities = candidate
    return coefficients
