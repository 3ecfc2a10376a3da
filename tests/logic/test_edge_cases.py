"""Inputs that must give the right result, or a message that names the cause."""

import warnings
from pathlib import Path

import pandas as pd
import pytest

import mlnqa
from mlnqa.errors import DataError, MlnqaWarning, RuleError

pytestmark = pytest.mark.usefixtures("scratch")


def write_file(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def infer_tuffy(rules, facts, query="Q"):
    """Return the marginals of `query`, after checking that the export gives the same."""
    model = mlnqa.Model(rules, dialect="tuffy", query=query)
    marginals = model.predict_proba(write_file("e.db", facts))[query]
    assert mlnqa.Model(model.export()).predict_proba("e.db")[query] == pytest.approx(marginals)
    return {" ".join(atom): round(value, 3) for atom, value in marginals.items()}


def test_tuffy_plus_marks_a_positive_literal():
    assert infer_tuffy("*P(t)\nQ(t)\n2 +P(x) => +Q(x)", "P(A)") == {"A": 0.881}


def test_tuffy_modulo_has_the_precedence_of_addition():
    rules = "*N(t, n)\nQ(t)\n2 N(x, n), [n + 1 % 2 = 0] => Q(x)"
    assert infer_tuffy(rules, "N(A, 5)\nN(B, 6)") == {"A": 0.881, "B": 0.5}


SCOPED = "*C(r, b)\n*S(b, b)\nQ(r, b)\n1 S(a, b), Q(r, a) => Q(r, b)\n"


@pytest.mark.parametrize(
    ("scoping_rules", "expected"),
    [
        ("Q(r, b) := C(r, b).", {"R B2": 0.731}),
        ("Q(r, b) := C(r, b).\nQ(u, w) := C(u, a), S(a, w).", {"R B2": 0.731, "R B3": 0.731}),
        ("Q(r, B1) := C(r, b).\nQ(r, B3) := C(r, b), [b != B1].", {"R B3": 0.731}),
    ],
)
def test_tuffy_scoping_rules_select_the_atoms(scoping_rules, expected):
    facts = "C(R, B1)\nC(R, B2)\nS(B1, B2)\nS(B1, B3)\nQ(R, B1)"
    assert infer_tuffy(SCOPED + scoping_rules, facts) == {"R B1": 1} | expected


def test_tuffy_scoping_rule_rejects_an_open_body():
    with pytest.raises(RuleError, match="P is open"):
        infer_tuffy("P(t)\nQ(t)\nQ(x) := P(x).", "P(A)")


SMOKERS = "observed Friends(p, p)\nhidden Smokes(p)\nhidden Cancer(p)\n1 Smokes(x) => Cancer(x)"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("query.db", "Cancer(x)"),
        ("Query.db", "Cancer(Anna)"),
        ("test_queries.db", "// all\nCancer\nSmokes(person)"),
        ("q.db", "Cancer(x)\nSmokes(y)"),
    ],
)
def test_query_file_in_a_directory_is_not_an_example(name, text):
    write_file("data/evidence.db", "Smokes(Anna)")
    write_file(f"data/{name}", text)
    with pytest.warns(MlnqaWarning, match=f"{name}: skipped"):
        [result] = mlnqa.Model(SMOKERS).predict("data")
    assert result.atoms["Cancer"] == [("Anna",)]


def test_evidence_that_resembles_a_query_is_kept():
    write_file("data/query1.db", "Friends(x, y)")
    write_file("data/other.db", "Smokes(anna)")
    assert len(mlnqa.Model(SMOKERS).predict("data")) == 2


def test_explicit_query_file_is_not_evidence():
    files = [write_file("e.db", "Smokes(Anna)"), write_file("query.db", "Cancer(x)")]
    for data in (files, [",".join(files)]):
        with pytest.warns(MlnqaWarning, match="skipped"):
            assert [result.id for result in mlnqa.Model(SMOKERS).predict(data)] == ["e.db"]


def write_topics(example_count, mark):
    for index in range(example_count):
        write_file(f"data/{index}.db", f"Word(D{index}, Same)\nTopic(D{index}, T{index % 10})")
    return f"observed Word(doc, word)\nhidden Topic(doc, topic{mark})\n1 Word(d, w) ^ Topic(d, t)"


@pytest.mark.parametrize("mark", ["!", "?", ""])
def test_labels_do_not_select_the_candidates(mark):
    scores = mlnqa.Model(write_topics(20, mark)).evaluate("data")["predicates"]["Topic"]
    assert scores["atoms"] == 200
    assert scores["auc_pr"] == pytest.approx(0.1, abs=0.05)
    assert scores["f1"] < 0.3


def test_evaluation_rejects_a_label_that_is_the_only_candidate():
    with pytest.raises(DataError, match="constants of type topic"):
        mlnqa.Model(write_topics(1, "!")).evaluate("data")


def test_constant_that_only_a_true_label_names_is_a_false_negative():
    model = mlnqa.Model("observed P(t)\nhidden Q(t)\n1 Q(x)")
    scores = model.evaluate(write_file("e.db", "P(A)\nQ(A)\nQ(B)"))
    assert scores["predicates"]["Q"]["recall"] == 0.5


def test_fit_names_each_rule_without_groundings():
    rules = """observed Size(t, size)
observed Empty(t)
observed Before(t, t)
hidden Q(a: t, b: t) where Before(a, b)
Size(a, Long) => Q(a, b)
1.5 Empty(a) => Q(a, b)
Before(b, a) => Q(a, b)
Empty(a) => !Q(a, b).
Size(a, "long") => Q(a, b)
"""
    facts = "Size(A, long)\nBefore(A, B)\nBefore(A, C)\nQ(A, B)"
    with warnings.catch_warnings(record=True, action="always") as caught:
        mlnqa.Model(rules).fit(write_file("e.db", facts))
    messages = [str(each.message) for each in caught if "never fires" in str(each.message)]
    assert [message.partition("never fires: ")[2] for message in messages] == [
        'Size is never true of Long; did you mean "long"?',
        "Empty is never true",
        "check the argument order; it would fire with Before(a, b)",
        "Empty is never true",
    ]


@pytest.mark.parametrize(
    ("rules", "expected_targets"),
    [
        ('#include "proximity"\n', ["hasqarelation"]),
        ('#include "default"\n#include "proximity"\n', ["hasqarelation"]),
        ('#include "proximity"\nhidden related(post, post)\n', ["related"]),
        ('#include "proximity"\nhidden R(post, post)\ndefine related(i, j) = R(i, j)\n', ["R"]),
    ],
)
def test_proximity_has_a_default_target(rules, expected_targets):
    program = mlnqa.Model(rules).state.program
    formulas = [rule.formula for rule in program.rules if rule.text.startswith("proximity_cn(")]
    assert [formula.predicate for formula in formulas] == expected_targets


@pytest.mark.parametrize(
    ("atom", "expected_file"),
    [
        ("hasqarelation(i, j)", "thread"),
        ("aarelation(i, j, l)", "default-relations"),
        ("samene(i, j)", "paper-observed"),
        ("proximity_cn_bin(i, j, b)", "thread"),
    ],
)
def test_undeclared_built_in_predicate_names_its_file(atom, expected_file):
    with pytest.raises(RuleError, match=f'#include "{expected_file}"'):
        mlnqa.Model(f"1 {atom}\n").check()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("sim(a, b, +f) * same(a, b)", 'sim(a, b, "title") * same(a, b)'),
        ("sim(a, b, f) * !same(a, b)", "sim(a, b, f) * !same(a, b)"),
        ("sim(+a, b, f) * same(a, b)", 'sim(a, b, f) * (a = "A" => same(a, b))'),
    ],
)
def test_export_writes_factors_without_placeholders(rule, expected):
    model = mlnqa.Model(f"observed sim(r, r, field): real\nhidden same(r, r)\n{rule}")
    model.fit(write_file("e.db", "0.9 sim(A, B, title)\n0.1 sim(A, C, title)\nsame(A, B)"))
    assert model.export().splitlines()[-1].partition(" ")[2] == expected
    test = write_file("t.db", "0.7 sim(A, D, title)\n0.7 sim(D, A, year)")
    exported = mlnqa.Model(model.export()).predict_proba(test)["same"]
    assert exported == pytest.approx(model.predict_proba(test)["same"])


@pytest.mark.parametrize("given", [{}, {"same": []}, {"same": [("A", "B")]}])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("a: r, b: r", ["a", "b"]), ("a: r, r", ["a", "r"]), ("r, r", ["r1", "r2"])],
)
def test_result_table_has_the_declared_argument_names(given, arguments, expected):
    model = mlnqa.Model(f"observed near(r, r)\nhidden same({arguments})\n1 near(x, y) ^ same(x, y)")
    tables = {"near": pd.DataFrame({"r1": ["A"], "r2": ["B"]}), **given}
    assert list(model.predict(tables)["same"].columns) == expected
