"""DataFrame input and output, and the metrics of `evaluate`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import mlnqa
from mlnqa.errors import DataError
from mlnqa.model.evaluation import compute_average_precision
from tests.logic.evidence_format import format_evidence
from tests.logic.helpers import logistic

RULES = """
observed Word(page, word)
hidden Topic(page, topic!)
Word(p, +w) => Topic(p, +t)
"""
WORDS = pd.DataFrame({"page": ["a b", "c"], "word": ["oven", "soil"]})


@pytest.fixture(scope="module")
def model():
    topics = pd.DataFrame({"Topic": [1, 2], "page": ["a b", "c"]})
    return mlnqa.Model(RULES).fit({"Word": WORDS, "Topic": topics})


@pytest.mark.parametrize("words", [WORDS, WORDS[["word", "page"]], WORDS.set_axis([7, 8], axis=1)])
def test_columns_match_by_type_or_position(model, words):
    found = model.predict({"Word": words})["Topic"]
    assert found.to_dict("list") == {"page": ["a b", "c"], "topic": [1, 2]}


def test_result_has_map_state_and_marginals(model):
    found = model.predict({"Word": WORDS}, marginals=True)["Topic"]
    assert found.truth.tolist() == [True, False, False, True] == (found.probability > 0.5).tolist()
    assert found.attrs == {
        "optimal": True,
        "gap": 0,
        "exact": True,
        "converged": True,
        "inference_methods": ["elimination"],
    }


def test_empty_result_merges_with_input():
    model = mlnqa.Model("observed Word(page, word)\nhidden Spam(page)\n-1 Spam(p)")
    assert model.predict({"Word": WORDS})["Spam"].merge(WORDS).empty


def test_columns_allow_reserved_names():
    model = mlnqa.Model("observed size(example): real\nhidden Big(example)\n1 size(e) * Big(e)")
    found = model.predict({"size": pd.DataFrame({"size": [2, -1], "example": [5, 6]})})
    assert found["Big"].to_dict("list") == {"example": [5]}


def test_soft_evidence_in_a_table():
    model = mlnqa.Model("P(t)\n1 P(x)", dialect="tuffy")
    found = model.predict_proba({"P": pd.DataFrame({"t": ["a"], "truth": [logistic(-3)]})})
    assert found["P"].probability[0] == pytest.approx(logistic(-2))


@pytest.mark.parametrize(
    ("tables", "expected_message"),
    [({"word": WORDS}, "did you mean Word"), ({"Word": WORDS.assign(word=[[1], []])}, "explode")],
)
def test_invalid_input_raises_error(model, tables, expected_message):
    with pytest.raises(DataError, match=expected_message):
        model.predict(tables)


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_average_precision_agrees_with_scikit_learn(levels):
    random = np.random.default_rng(levels)
    true, score = random.integers(2, size=50) * 1.0, random.integers(levels, size=50) / levels
    assert compute_average_precision(true, score) == pytest.approx(
        average_precision_score(true, score)
    )


def format_table_evidence(declaration, table):
    """Return the evidence of `table` in .db format."""
    model = mlnqa.Model(f"{declaration}\nhidden H()\n")
    task = model._build_task({"P": table})
    return format_evidence(task.evidence, task.program).strip()


@pytest.mark.parametrize(
    ("declaration", "row", "fact"),
    [
        ("P(user, city)", {"city": "Oslo", "who": "Ann"}, "P(Ann, Oslo)"),
        ("P(user, city)", {"town": "Oslo", "User ID": "Ann"}, "P(Ann, Oslo)"),
        ("P(user, user, kind)", {"kind": "K", "a": "A", "b": "B"}, "P(A, B, K)"),
        ("P(user, user)", {"friend": "A", "user": "B"}, "P(A, B)"),
        ("P(source: page, target: page)", {"target": "B", "source": "A"}, "P(A, B)"),
        ("P(a: page, b: page)", {"b": "B", "c": "C"}, "P(B, C)"),
        ("P(item, value)", {"example": 1, "item": "A", "value": "B"}, "P(A, B)"),
        ("P(item, size)", {"example": 1, "a": "A", "value": "B"}, "P(A, B)"),
        ("P(item, value): real", {"item": "A", "value": 3, "p": 0.5}, "0.5 P(A, 3)"),
        ("P(item)", {"item": "A", "P": False}, "!P(A)"),
    ],
)
def test_named_column_maps_to_argument(declaration, row, fact):
    assert format_table_evidence(f"observed {declaration}", pd.DataFrame([row])) == fact


@pytest.mark.parametrize(
    ("declaration", "table", "facts"),
    [
        ("P(user)", pd.DataFrame({"user": ["A"], "p": [False]}).set_index("user")["p"], "!P(A)"),
        ("P(user, city)", pd.DataFrame({"a": ["A"], "b": ["B"]}).set_index("a"), "P(A, B)"),
        ("P(user)", pd.DataFrame({"row": [7], "who": ["A"]}).set_index("row"), "P(A)"),
        ("P(user, age)", [("A", 3), ("B", 4)], "P(A, 3)\nP(B, 4)"),
        ("P(user)", ["A"], "P(A)"),
        ("P(user)", [], ""),
    ],
)
def test_arguments_in_the_index_and_rows_in_a_list(declaration, table, facts):
    assert format_table_evidence(f"observed {declaration}", table) == facts


def test_labels_in_separate_table(model):
    labels = {"Topic": [("a b", 1), ("c", 2)]}
    assert mlnqa.Model(RULES).fit({"Word": WORDS}, labels).export() == model.export()
    assert model.evaluate({"Word": WORDS}, labels)["predicates"]["Topic"]["f1"] == 1
