"""Probabilities of closed formulas, against enumeration and closed forms."""

import itertools
import json
import math

import pandas as pd
import pytest
from click.testing import CliRunner

from mlnqa import Model
from mlnqa.cli.infer import command as infer_command
from mlnqa.errors import UsageError

RULES = "Smokes(person)\nCancer(person)\n1.5 Smokes(x) => Cancer(x)\n-0.5 Cancer(x)\n"
CONJUNCTION = "Smokes(Bob) ^ Cancer(Bob)"
TABLES = {"Smokes": pd.DataFrame({"person": ["Anna", "Bob"], "truth": [True, None]})}


def enumerate_probability(holds):
    """`holds` takes Cancer(Anna), Smokes(Bob) and Cancer(Bob). Smokes(Anna) is true."""
    weights = {
        (anna, smokes, bob): math.exp(1.5 * (anna + (bob or not smokes)) - 0.5 * (anna + bob))
        for anna, smokes, bob in itertools.product((0, 1), repeat=3)
    }
    return sum(weight for state, weight in weights.items() if holds(*state)) / sum(weights.values())


@pytest.fixture
def evidence_path(tmp_path):
    path = tmp_path / "people.db"
    path.write_text("Smokes(Anna)\n?Smokes(Bob)\n")
    return path


@pytest.mark.parametrize("dialect", [None, "alchemy", "tuffy", "pracmln"])
def test_formulas_match_enumeration(dialect):
    conditions = {
        CONJUNCTION: lambda anna, smokes, bob: smokes and bob,
        "Cancer(Anna) v Cancer(Bob)": lambda anna, smokes, bob: anna or bob,
        "!Cancer(Anna)": lambda anna, smokes, bob: not anna,
        "!Smokes(Anna)": lambda anna, smokes, bob: False,
        "FORALL x (Smokes(x) => Cancer(x))": lambda anna, smokes, bob: anna and (bob or not smokes),
        "EXIST x, y (Smokes(x) ^ !Cancer(y))": lambda anna, smokes, bob: not (anna and bob),
    }
    frames = Model(RULES, query=list(conditions), dialect=dialect).predict_proba(TABLES)
    actual = {formula: frame.probability.item() for formula, frame in frames.items()}
    expected = {formula: enumerate_probability(holds) for formula, holds in conditions.items()}
    assert actual == pytest.approx(expected)


def test_formula_beside_a_predicate(evidence_path):
    actual = Model(RULES, query=f"Cancer, {CONJUNCTION}").predict_proba(evidence_path)
    assert list(actual) == ["Cancer", CONJUNCTION]
    assert actual["Cancer"]["Bob",] == pytest.approx(enumerate_probability(lambda a, s, b: b))
    assert actual[CONJUNCTION][()] == pytest.approx(enumerate_probability(lambda a, s, b: s and b))


@pytest.mark.parametrize("output_format", ["text", "db", "csv", "jsonl"])
def test_output_formats(evidence_path, output_format):
    rules_path, output_path = evidence_path.with_suffix(".mln"), evidence_path.with_name("output")
    rules_path.write_text(RULES)
    arguments = [evidence_path, "--rules", rules_path, "--query", CONJUNCTION, "--marginals"]
    arguments += ["--format", output_format, "-o", output_path]
    CliRunner().invoke(infer_command, list(map(str, arguments)), catch_exceptions=False)
    text, expected = output_path.read_text(), enumerate_probability(lambda a, s, b: s and b)
    if output_format == "jsonl":
        assert json.loads(text)["marginals"] == {CONJUNCTION: pytest.approx(expected)}
    elif output_format == "csv":
        assert float(text.splitlines()[1].split(",")[4]) == pytest.approx(expected)
    else:
        assert (
            text.splitlines()[1]
            == "// " * (output_format == "db") + f"{expected:.6f} {CONJUNCTION}"
        )


@pytest.mark.parametrize("dialect", [None, "alchemy"])
def test_trained_model_keeps_its_hidden_predicates(tmp_path, dialect):
    tables = {"Smokes": [["A"], ["B"], ["C"]], "Cancer": [["A"], ["B"], ["D"]]}
    Model(RULES, query="Cancer", dialect=dialect).fit(tables).save(path := tmp_path / "model")
    tables = {"Smokes": pd.DataFrame({"person": ["Anna", "Bob"]})}
    expected = Model.load(path).predict_proba(tables)["Cancer"].probability.prod()
    formula = "FORALL x (Smokes(x) ^ Cancer(x))"
    actual = Model.load(path, query=formula).predict_proba(tables)
    assert list(actual) == [formula]
    assert actual[formula].probability.item() == pytest.approx(expected)


def test_atom_outside_its_where_domain_is_false():
    rules = (
        "item = {A, B}\nobserved Listed(item)\nhidden Sold(x: item) where Listed(x)\n1 Sold(x)\n"
    )
    formula = "Sold(A) ^ !Sold(B)"
    actual = Model(rules, query=formula).predict_proba({"Listed": [["A"]]})
    assert actual[formula].probability.item() == pytest.approx(1 / (1 + math.exp(-1)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Smokes(x) ^ Cancer(Bob)", "free variable x"),
        ("Smokes(Ana) ^ Cancer(Bob)", "has no person Ana(?s:.*)did you mean Anna"),
        ("Smokes(Bob) ^ Canser(Bob)", "did you mean Cancer"),
        ("Smokes(Bob) ^", "unexpected end"),
    ],
)
def test_invalid_formulas(evidence_path, formula, message):
    with pytest.raises(UsageError, match=message):
        Model(RULES, query=formula).predict_proba(evidence_path)
