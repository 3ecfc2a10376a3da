"""The scikit-learn protocol, the docstring examples and the version."""

import doctest
import inspect
from importlib.metadata import version

import pytest
from sklearn.base import clone

import mlnqa
from mlnqa import estimator


def test_docstring_examples_pass():
    results = doctest.testmod(estimator)
    assert results.attempted and not results.failed


def test_get_params_matches_constructor():
    assert set(mlnqa.Model("default").get_params()) == set(
        inspect.signature(mlnqa.Model).parameters
    )


def test_clone_keeps_parameters_and_discards_weights():
    model = mlnqa.Model.load("default", seed=7)
    cloned = clone(model)
    assert cloned.get_params() == model.get_params()
    assert model.trained and not cloned.trained


def test_set_params_discards_weights_only_if_rules_change():
    model = mlnqa.Model.load("default")
    assert model.set_params(effort=2).trained
    assert not model.set_params(rules="paper").trained


@pytest.mark.parametrize("name", ["solver", "method", "unknown"])
def test_set_params_rejects_invalid_value(name):
    with pytest.raises(mlnqa.MlnqaError, match=name):
        mlnqa.Model("default").set_params(**{name: "invalid"})


def test_version_matches_package_metadata():
    assert mlnqa.__version__ == version("mlnqa")
