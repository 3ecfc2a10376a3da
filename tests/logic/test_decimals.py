"""Floating-point arithmetic and comparisons."""

import pytest

import mlnqa
from mlnqa.errors import RuleError


@pytest.mark.parametrize(
    ("type_name", "condition", "matching", "other"),
    [
        ("num", "n / 2 > 2", "5", "4"),
        ("num", "10 / n > 2", "4", "5"),
        ("num", "n / 2 = 2.5", "5", "4"),
        ("num", "n * 0.5 > -0.25", "0", "-1"),
        ("float_ score", "n > 0.5", "0.9", "0.1"),
        ("float_", "n = 0.5", "0.50", "0.4"),
        ("float_", "n = 1", "1.0", "1.5"),
        ("double_", "n + 1 < 1.01", "1e-3", "1"),
    ],
)
def test_tuffy_condition_and_its_export(tmp_path, type_name, condition, matching, other):
    (path := tmp_path / "e.db").write_text(f"N(A, {matching})\nN(B, {other})")
    rules = f"*N(t, {type_name})\nQ(t)\n2 N(x, n), [{condition}] => Q(x)"
    model = mlnqa.Model(rules, dialect="tuffy", query="Q")
    for each in (model, mlnqa.Model(model.export())):
        marginals = each.predict_proba(path)["Q"]
        assert marginals == pytest.approx({("A",): 0.881, ("B",): 0.5}, abs=1e-3)


def test_integer_division_rejects_a_fraction(tmp_path):
    (path := tmp_path / "e.db").write_text("N(0.5)")
    with pytest.raises(RuleError, match="integer division"):
        mlnqa.Model("observed N(n)\nhidden Q(n)\n1 N(n) ^ n / 2 > 0 => Q(n)").predict(path)
