"""What learning makes of units, soft labels and the constants of its training data."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlnqa
from mlnqa.learn import LEARNERS

PURCHASES = """
observed income(person): real
observed Old(person)
hidden Buys(person)
Buys(x)
Old(x) => Buys(x)
income(y) * Buys(y)
"""
CHOICES = """
observed measure(person, field): real
hidden Choice(person, option!)
Choice(x, +c)
measure(x, +f) * Choice(x, +c)
"""


def fit_probabilities(rules, seed, scale=1.0, offset=0.0, **options):
    generator, people = np.random.default_rng(seed), np.arange(200)
    income, old = generator.normal(size=200), generator.random(200) < 0.5
    buys = generator.logistic(size=200) < income + 2 * old - 1
    values = income * scale + offset
    if rules == PURCHASES:
        data = {"income": pd.DataFrame({"person": people, "value": values})}
        data["Old"] = pd.DataFrame({"person": people[old]})
        labels = {"Buys": pd.DataFrame({"person": people[buys]})}
    else:
        columns = {"person": [*people, *people], "field": ["Income"] * 200 + ["Age"] * 200}
        data = {"measure": pd.DataFrame(columns | {"value": [*values, *(20.0 + 40 * old)]})}
        labels = {"Choice": pd.DataFrame({"person": people, "option": np.where(buys, "A", "B")})}
    [table] = mlnqa.Model(rules, **options).fit(data | labels).predict_proba(data).values()
    return table["probability"].to_numpy()


@pytest.mark.parametrize("rules", [PURCHASES, CHOICES], ids=["binary", "multiclass"])
@pytest.mark.parametrize("method", [None, *LEARNERS])
@settings(max_examples=6)
@given(seed=st.integers(0, 1000), exponent=st.floats(-6, 6))
def test_fit_is_invariant_to_feature_scale(rules, method, seed, exponent):
    expected = fit_probabilities(rules, seed, method=method)
    actual = fit_probabilities(rules, seed, 10**exponent, method=method)
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("rules", [PURCHASES, CHOICES], ids=["binary", "multiclass"])
@pytest.mark.parametrize("offset", [2000, 1.7e7])
def test_fit_is_invariant_to_feature_offset(rules, offset):
    expected = fit_probabilities(rules, 0)
    assert expected.std() > 0.2
    assert fit_probabilities(rules, 0, offset=offset) == pytest.approx(expected, abs=1e-3)


def fit_text(tmp_path, rules, facts, **options):
    (tmp_path / "train.db").write_text(facts)
    return mlnqa.Model(rules, **options).fit(tmp_path / "train.db")


@pytest.mark.parametrize("dialect", ["pracmln", "tuffy"])
def test_soft_labels_give_mean_truth(tmp_path, dialect):
    facts = "Heads(T0)\n" + "".join(f"0.05 Heads(T{index})\n" for index in range(1, 20))
    model = fit_text(tmp_path, "Heads(toss)\n0 Heads(t)", facts, dialect=dialect, l2=0)
    [weight] = model.strongest_weights()
    assert weight.weight == pytest.approx(math.log(0.0975 / 0.9025), abs=1e-3)


def test_soft_labels_of_exclusive_argument_give_their_distribution(tmp_path):
    facts = "0.6 Shows(T, A)\n0.3 Shows(T, B)\n0.1 Shows(T, C)\n"
    rules = "Shows(throw, face!)\n0 Shows(t, +f)"
    model = fit_text(tmp_path, rules, facts, dialect="pracmln", l2=0)
    odds = {weight.constants[0]: math.exp(weight.weight) for weight in model.strongest_weights()}
    actual = [odds[face] / sum(odds.values()) for face in "ABC"]
    assert actual == pytest.approx([0.6, 0.3, 0.1], abs=1e-3)


@pytest.mark.parametrize(
    ("declaration", "variable", "expected"),
    [("prof", "p", False), ("prof!", "p", True), ("prof?", "p", True), ("prof", "+p", True)],
)
def test_model_keeps_constants_of_marked_arguments_only(tmp_path, declaration, variable, expected):
    rules = f"""
    observed Student(student)
    hidden AdvisedBy(student, {declaration})
    Student(s) => AdvisedBy(s, {variable})
    """
    model = fit_text(tmp_path, rules, "Student(S1)\nAdvisedBy(S1, DrSecret)\n!AdvisedBy(S1, DrB)")
    assert ("DrSecret" in model.export()) == expected


def test_saved_model_keeps_closed_predicates(tmp_path):
    rules = "Word(doc, word)\nSpam(doc)\n0 Word(d, +w) => Spam(d)"
    facts = "Word(A, Cash)\nSpam(A)\nWord(B, Lunch)"
    model = fit_text(tmp_path, rules, facts, dialect="pracmln", query="Spam", closed="Word")
    model.save(tmp_path / "model.mlnqa")
    test = tmp_path / "test.db"
    test.write_text("Word(N, Cash)\nWord(M, Lunch)")
    loaded = mlnqa.Model.load(tmp_path / "model.mlnqa")
    assert loaded.predict_proba(test) == model.predict_proba(test)
    assert "Word" in mlnqa.Model.load(tmp_path / "model.mlnqa", query="Word").predict_proba(test)
