import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mlnqa.errors import DataError, LimitError, MlnqaWarning, RuleError, UsageError
from tests.logic.helpers import build_task, compute_marginals, format_rules, logistic, parse_program

PQR = "P(t)\nQ(t)\nR(t)\n"


def parse_weighted_rules(text, dialect):
    rules = parse_program(text, dialect=dialect).rules
    return list(
        zip([rule.weight for rule in rules], format_rules(text, dialect=dialect), strict=True)
    )


@pytest.mark.parametrize(
    ("rule", "clauses"),
    [
        ("2 P(x) <=> Q(x)", [(1, "P(x) => Q(x)"), (1, "P(x) v !Q(x)")]),
        ("2 P(x) ^ Q(x)", [(2, "P(x) ^ Q(x)")]),
        ("2 P(x) ^ Q(x) ^ [R(x) v !P(x)]", [(1, "P(x) ^ Q(x)"), (1, "R(x) v !P(x)")]),
        ("3 P(x) => Q(x) => R(x)", [(1.5, "P(x) v R(x)"), (1.5, "Q(x) => R(x)")]),
        ("2 (P(x) v !P(x)) ^ (Q(x) v R(x))", [(2, "Q(x) v R(x)")]),
        ("2 FORALL x EXIST y P(x) v Q(y)", [(2, "EXIST y (P(x) v Q(y))")]),
        ("P(x) <=> Q(x).", [(None, "P(x) <=> Q(x)")]),
    ],
)
def test_alchemy_divides_a_weight_among_clauses(rule, clauses):
    assert parse_weighted_rules(PQR + rule, "alchemy") == clauses


def test_alchemy_grounds_each_clause_over_its_own_variables(tmp_path):
    text = PQR + "2 (P(x) v R(x)) ^ (Q(y) v R(y))"
    found = compute_marginals(
        build_task(tmp_path, text, "!R(A)\n!R(B)", query=["P"], dialect="alchemy")
    )
    assert found["P(A)"] == pytest.approx(logistic(1))


def test_alchemy_rejects_too_many_clauses():
    text = PQR + "1 " + " v ".join(f"(P({n}) ^ Q({n}))" for n in range(40))
    with pytest.raises(LimitError, match="clauses"):
        parse_program(text, dialect="alchemy")
    assert len(parse_program(text).rules) == 1


def test_alchemy_warns_of_unsplit_existential():
    with pytest.warns(MlnqaWarning, match="not converted to CNF"):
        parse_program(PQR + "1 EXIST y P(y) ^ Q(y)", dialect="alchemy")


def test_alchemy_closes_a_predicate_in_the_examples_that_have_evidence_for_it(tmp_path):
    text = "t = {A, B}\n" + PQR + "1 Q(x)\nQ(x) <=> P(x)."
    read = build_task(tmp_path, text, "Q(A)", "R(A)", "?Q(B)", query=["P"], dialect="alchemy")
    assert read.query == ("P",)
    assert [compute_marginals(read, example)["P(B)"] for example in range(3)] == pytest.approx(
        [0, logistic(1), logistic(1)]
    )
    assert compute_marginals(read, 2)["P(A)"] == 0


def test_alchemy_learns_a_unit_clause_for_each_predicate_and_keeps_the_indices(tmp_path):
    options = {"query": ["P"], "dialect": "alchemy"}
    learning = build_task(tmp_path, PQR + "Q(x) => P(x)", "P(A)", training=True, **options)
    later = build_task(tmp_path, PQR + "Q(x) => P(x)", "?Q(A)", trained=True, **options)
    assert [predicate.name for predicate in learning.program.hidden] == ["P"]
    texts = [rule.text for rule in learning.program.rules]
    assert texts == ["Q(x) => P(x)", "P(x1)", "Q(x1)", "R(x1)"]
    assert [rule.text for rule in later.program.rules[:4]] == texts


def test_tuffy_syntax():
    text = """*F(t a, t b!)
        P(t)
        @5 F(x, y), P(x), [x <> y AND NOT (x < 2 OR y < 2)] =>
           P(y) v P("a b")
        [Label] "someone" EXIST y !P(x) v F(x, y).
        |y| !P(x) v F(x, y) <= 1"""
    read = parse_program(text, dialect="tuffy")
    assert read.predicates["F"].exclusive == (1,)
    assert [(rule.fixed, rule.hard) for rule in read.rules] == [(1, 0), (0, 1), (0, 1)]
    assert format_rules(text, dialect="tuffy") == [
        'F(x, y) ^ P(x) ^ (x != y ^ !(x < 2 v y < 2)) => P(y) v P("a b")',
        "EXIST y (P(x) => F(x, y))",
        "ATMOST 1 y (P(x) ^ F(x, y))",
    ]


def test_tuffy_closes_starred_predicates_only(tmp_path):
    read = build_task(tmp_path, "*Q(t)\nP(t)\nR(t)", "Q(a)\nR(a)", query=["P"], dialect="tuffy")
    assert [predicate.name for predicate in read.program.hidden] == ["P", "R"]
    assert read.query == ("P",)


@pytest.mark.parametrize(("star", "unlisted"), [("", 0.5), ("*", 0)])
def test_soft_evidence_is_a_prior(tmp_path, star, unlisted):
    facts = "0.8 Q(A)\n0.9 !Q(B)\n1.0 Q(C)\nP(D)"
    found = compute_marginals(
        build_task(tmp_path, f"{star}Q(t)\nP(t)", facts, query=["P"], dialect="tuffy")
    )
    assert [found[f"Q({name})"] for name in "ABCD"] == pytest.approx([0.8, 0.1, 1, unlisted])


def test_rockit_reads_a_weight_from_a_variable(tmp_path):
    text = "*sim(t, float_)\nP(t)\nw: !sim(x, w) v P(x)"
    found = compute_marginals(
        build_task(tmp_path, text, 'sim("a", 0.7)\nsim("b", -2)', dialect="tuffy")
    )
    assert found == pytest.approx({'P("a")': logistic(0.7), 'P("b")': logistic(-2)})
    with pytest.raises(DataError, match="not a number"):
        build_task(tmp_path, text, "sim(A, High)", dialect="tuffy")


@pytest.mark.parametrize("dialect", ["alchemy", "tuffy", "pracmln"])
def test_closed_predicates_are_false_where_unlisted(tmp_path, dialect):
    def probability(text="Q(t)", **options):
        text += "\nP(t)\nR(t)\n2 !Q(x) v P(x)"
        return compute_marginals(
            build_task(tmp_path, text, "R(A)", query=["P"], dialect=dialect, **options)
        )["P(A)"]

    assert probability() > 0.6
    for found in (
        probability(closed=["Q"]),
        probability(closed=["all"]),
        probability("observed Q(t)"),
    ):
        assert found == pytest.approx(0.5)
    with pytest.raises(UsageError, match="cannot be closed"):
        probability(closed=["P,Q"])


@pytest.mark.parametrize(
    ("dialect", "text", "expected_message"),
    [
        ("tuffy", '1 [contains(x, "a")] => P(x)', r"built-in functions \(contains\)"),
        ("alchemy", "1 P(concat(x, x))", r"built-in functions \(concat\)"),
        ("pracmln", "count(P(x)) <= 2.", "count constraints"),
        ("pracmln", "0 P(?x).", "a weight or a period"),
    ],
)
def test_dialect_reports_unsupported_feature(dialect, text, expected_message):
    with pytest.raises(RuleError, match=expected_message):
        parse_program(f"P(t)\n{text}", dialect=dialect)


def test_include_expands_environment_variable(tmp_path, monkeypatch):
    (tmp_path / "part.mln").write_text("P(t)")
    monkeypatch.setenv("MODELS", str(tmp_path))
    assert format_rules('#include "${MODELS}/part.mln"\n0 P(?x)', dialect="pracmln") == ["P(x)"]


def test_pracmln_has_two_grammars():
    assert parse_weighted_rules(PQR + "1 P(x) ^ Q(x) v R(x)", "pracmln") == [
        (1, "P(x) ^ (Q(x) v R(x))")
    ]
    assert parse_weighted_rules(PQR + "1 P(?x) ^ Q(ja!_) v ?x =/= b", "pracmln") == [
        (1, 'P(x) ^ Q("ja!_") v x != "b"')
    ]
    assert format_rules(PQR + "1 EXIST x (P(x)) ^ Q(x)", dialect="pracmln") == [
        "(EXIST x (P(x))) ^ Q(x_2)"
    ]
    assert format_rules(PQR + "0 P|Q(+?x)", dialect="pracmln") == ["P(+x)", "Q(+x)"]


def test_pracmln_weights():
    text = "log(4)/2 P(x)\n#fixweight\nlogx(0) P(x)\n$w = 1.5\n-$w*2 P(x)\n-float('inf') P(x)"
    rules = parse_program(PQR + text, dialect="pracmln").rules
    assert [rule.weight for rule in rules] == [math.log(2), -100, -3, None]
    assert [rule.fixed for rule in rules] == [False, True, False, False]
    assert (rules[3].hard, rules[3].text) == (True, "!P(x)")


@pytest.mark.parametrize("weight", ["open('x','w')", "(1).__class__", "9**9**9", "log(0)", "1/0"])
def test_pracmln_weights_are_arithmetic_only(weight):
    with pytest.raises(RuleError, match="invalid weight expression"):
        parse_program(f"{PQR}{weight} P(x)", dialect="pracmln")


def test_pracmln_databases_each_have_their_own_domains(tmp_path):
    facts = "---\nQ(A)\n---\n\n---\n0.0 Q(A)\nQ(B)\n---\n"
    read = build_task(tmp_path, "P(t)\nQ(t)\ndomSize(t)/2 P(x)", facts, dialect="pracmln")
    assert [name[-6:] for name in read.evidence.examples] == ["0.db#1", "0.db#2"]
    assert read.evidence.span("Q", 2).line == 7
    assert [compute_marginals(read, n)["P(A)"] for n in (0, 1)] == pytest.approx(
        [logistic(0.5), logistic(1)]
    )


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("*G(t)", "tuffy"),
        ("@2 P(x)", "tuffy"),
        ("1 P(x), Q(x) => R(x)", "tuffy"),
        ("w: !P(w) v Q(w)", "tuffy"),
        ("log(2) P(x)", "pracmln"),
        ("1 P(?x)", "pracmln"),
        ("1 P(x) ^ x =/= A", "pracmln"),
        ("#fixweight\n1 P(x)", "pracmln"),
        ("1 P(x) => Q(x) => R(x)", "alchemy"),
    ],
)
def test_parse_error_suggests_dialect(text, dialect):
    with pytest.raises(RuleError, match=f"--dialect {dialect}"):
        parse_program(PQR + text)
    parse_program(PQR + text, dialect=dialect)


@pytest.mark.parametrize("dialect", [None, "alchemy", "pracmln"])
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("1 P(x) * (Q(x) = 0.3)", "hybrid"),
        ("1 P(x) * -(Q(x) - 0.1)^2", "hybrid"),
        ("1:20 P(x)", "decision-theoretic"),
        (":-1 P(x)", "decision-theoretic"),
        ("#fuzzy\nG(t)", "fuzzy"),
    ],
)
def test_parse_rejects_unsupported_model_types(text, kind, dialect):
    with pytest.raises(RuleError, match=f"{kind} models"):
        parse_program(PQR + text, dialect=dialect)


def test_query_patterns_filter_results(tmp_path):
    (tmp_path / "query.db").write_text("F(A, y) // from A\n//P\nF(x, x)\nF(B, New)\n")
    read = build_task(tmp_path, "F(t, t)\nP(t)", "P(A)\nP(B)", query=[str(tmp_path / "query.db")])
    assert list(read.evidence.facts) == ["P"]
    assert [read.evidence.symbols.names[code] for _, code in read.evidence.members["t"]] == [
        *("A", "B", "New")
    ]
    rows = np.array([(0, a, b) for a in range(3) for b in range(3)], np.int32)
    assert read.match_query("F", rows).tolist() == [1, 1, 1, 0, 1, 1, 0, 0, 1]
    assert not read.match_query("P", rows[:, :2]).any()
    assert build_task(tmp_path, "F(t, t)\nP(t)", query=["F(A, y),P"]).query == ("F", "P")


def test_parse_accepts_public_models(public):
    script = Path(__file__).parents[2] / "scripts/read_public_models.py"
    command = [sys.executable, script, public / "mln"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    counts = [" ".join(line.split()) for line in report.splitlines() if line.startswith(".")]
    assert counts == [
        ".db read 92",
        ".db read alone 12",
        ".db refused 2",
        ".mln malformed 5",
        ".mln read 67",
        ".mln refused 4",
    ]
