import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from mlnqa.utils.logistic import fit_logistic_regression


def test_fit_intercept_only_equals_weighted_log_odds():
    coefficients = fit_logistic_regression(
        np.ones((2, 1)),
        np.array([True, False]),
        prior_precision=0.0,
        sample_weights=np.array([3.0, 1.0]),
    )
    assert coefficients == pytest.approx([np.log(3)], abs=1e-3)


@pytest.mark.parametrize("sample_count", [0, 60])
def test_fit_multinomial_matches_scipy(sample_count):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(sample_count, 3, 4)) * 5
    targets = rng.dirichlet(np.ones(3), sample_count)
    mean, precision = rng.normal(size=4), np.eye(4) + 0.5

    def compute_loss(coefficients):
        penalty = (coefficients - mean) @ precision @ (coefficients - mean) / 2
        return penalty - (targets * log_softmax(features @ coefficients, axis=1)).sum()

    actual = fit_logistic_regression(features, targets, prior_precision=precision, prior_mean=mean)
    assert actual == pytest.approx(minimize(compute_loss, mean).x, abs=1e-4)
