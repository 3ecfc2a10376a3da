"""Common first-use inputs and their error messages."""

import warnings
from collections import Counter
from typing import Optional

import pytest

import mlnqa
from mlnqa.errors import DataError, MlnqaWarning, RuleError, UsageError
from tests.commands.shell import run_cli, write_files
from tests.logic.helpers import logistic

pytestmark = pytest.mark.usefixtures("scratch")
RULES = "Smokes(person)\nCancer(person)\n1 Smokes(x) => Cancer(x)\n"
HIDDEN = "risk = {Low, High}\nobserved Job(person, job)\nhidden Risk(person, risk!)\n"


def test_infer_processes_every_database():
    write_files(a_db="Smokes(A)\n---\nSmokes(B)\n")
    found = mlnqa.Model(RULES, dialect="pracmln", query="Cancer").predict("a.db")
    assert [each.atoms["Cancer"] for each in found] == [[("A",)], [("B",)]]


@pytest.mark.parametrize("query", ["F(_, _)", "F(*, *)", "F(?x, ?y)", "F(x, ?)"])
def test_query_wildcard_adds_no_constant(query):
    write_files(a_db="t = {A, B}")
    found = mlnqa.Model("F(t, t)\n1 F(x, y)", query=query).predict_proba("a.db")
    assert found["F"] == pytest.approx({(a, b): logistic(1) for a in "AB" for b in "AB"})


def test_underscore_is_rejected_in_rules_and_quoted_in_export():
    with pytest.raises(RuleError, match="_ is not a wildcard"):
        mlnqa.Model(RULES + "1 Smokes(_)").check()
    assert '1.0 Smokes("_")' in mlnqa.Model(RULES + '1 Smokes("_")').export()


@pytest.mark.parametrize(
    ("rule", "facts", "expected_message"),
    [
        ("1 Job(p, Pilot) => Risk(p, High)", "Job(A, pilot)", 'no job Pilot; did you mean "pilot"'),
        ("1 Job(X, j) => Risk(X, High)", "Job(A, B)", "variables start in lower case"),
        ("1 Risk(p, Low)", "Risk(A, High)\nRisk(B, HIGH)", "adds HIGH to the list risk"),
        ("1 Job(p, Pilot) => Risk(p, High)", "Job(A, Pilots)\nRisk(B, Higher)", None),
    ],
)
def test_infer_warns_of_constant_typo(rule, facts, expected_message):
    write_files(a_db=facts)
    model = mlnqa.Model(HIDDEN + rule)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict("a.db")
        assert model.check("a.db").findings
    assert [expected_message in str(each.message) for each in caught] == (
        [True] if expected_message else []
    )


def test_query_warns_when_closing_learned_predicate():
    write_files(a_db="Smokes(A)\nCancer(A)\n!Cancer(B)")
    mlnqa.Model(RULES, query="Smokes,Cancer").fit("a.db").save("m")
    with pytest.warns(MlnqaWarning, match="trained to infer Smokes too"):
        mlnqa.Model.load("m", query="Cancer")
    with warnings.catch_warnings(action="error"):
        mlnqa.Model.load("m", query="Cancer(A),Smokes")


def test_cli_accepts_rules_or_model_argument():
    write_files(a_mln=RULES, a_db="Smokes(A)\nCancer(A)")
    run_cli("train", "a.db", "--rules", "a.mln", "--query", "Cancer", "-o", "m")
    assert "1 example: no errors" in run_cli("check", "m", "a.db")
    assert run_cli("weights", "a.mln").split()[0] == "+1"
    assert "1.0 Smokes(x) => Cancer(x)" in run_cli("export", "a.mln")
    with pytest.raises(UsageError, match=r"a\.db is evidence"):
        run_cli("check", "a.db", "a.mln")
    with pytest.raises(UsageError, match=r"Model\.load"):
        mlnqa.Model("m")


def test_builtin_rules_use_builtin_weights():
    assert run_cli("weights", "--rules", "paper", "--top", 1) == run_cli(
        "weights", "paper", "--top", 1
    )


def test_cli_reports_space_in_file_list():
    write_files(a_mln=RULES, a_db="", b_db="")
    with pytest.raises(DataError, match="without a space"):
        run_cli("infer", "a.db,", "b.db", "--rules", "a.mln", "--query", "Cancer")


def test_boolean_values_are_case_insensitive():
    write_files(a_db="Smokes(A) = TRUE\nSmokes(B) = false")
    found = mlnqa.Model(RULES, query="Cancer").predict_proba("a.db")
    assert found["Cancer"] == pytest.approx({("A",): logistic(1), ("B",): 0.5})


@pytest.mark.parametrize(
    ("returned", "rule"),
    [
        (Optional[bool], "f(i) => H(i)"),  # noqa: UP045
        (str | None, "f(i, +w) => H(i)"),
        ("typing.List[str]", "f(i, +w) => H(i)"),
        (frozenset[str], "f(i, +w) => H(i)"),
        (Counter[str], "f(i, +w) * H(i)"),
    ],
)
def test_annotations_declare_a_predicate(returned, rule):
    def f(post: mlnqa.Post) -> returned: ...

    model = mlnqa.Model(f"hidden H(post)\n{rule}", predicates=[f])
    assert model.state.program.predicates["f"].types[0] == "post"


def test_predicate_reports_missing_annotations():
    def f(post): ...

    with pytest.raises(RuleError, match="annotations do not declare it"):
        mlnqa.Model("hidden H(post)\nf(i) => H(i)", predicates=[f]).check()


def test_result_repr_is_readable():
    write_files(a_db="Smokes(A)")
    model = mlnqa.Model(RULES, query="Cancer")
    assert repr(model.strongest_weights()) == "[<+1  Smokes(x) => Cancer(x)  (<rules>:3)>]"
    assert repr(model.explain("Cancer(A)", "a.db")).startswith("Cancer(A) is true.")
    assert repr(model.check()).endswith("no errors, 0 warnings")


def test_declaration_with_period_gets_hint():
    with pytest.raises(RuleError, match="with no period"):
        mlnqa.Model("P(t).\n1 P(x)").check()
