import json
from pathlib import Path

import pytest

import mlnqa
from mlnqa.errors import RuleError, UnsatisfiableError, UsageError
from tests.commands.shell import run_cli, write_files

pytestmark = pytest.mark.usefixtures("scratch")
ROOT = Path(__file__).parents[2]
RULES = """observed Friends(person, person)
observed Rich(person)
hidden Smokes(person)
hidden Cancer(person)
1.5 Smokes(x) => Cancer(x)
-0.5 Cancer(x)
2 Friends(x, y) ^ Smokes(x) => Smokes(y)
1 Rich(x) => !Cancer(x)
"""
FACTS = "Friends(Anna, Bob)\nSmokes(Anna)\n"
INPUT_ARGUMENTS = ("a.db", "--rules", "a.mln")


def collect_warnings(*arguments):
    report = json.loads(run_cli("check", *arguments, "--json"))
    return [(warning["code"], warning["place"]) for warning in report["warnings"]]


def test_check_needs_no_data_query_or_weights():
    write_files(a_mln="P(t)\nQ(t)\nP(x) => P(y)", b_mln="P(t)\nP(x) => Q(x)")
    assert run_cli("check", "a.mln").splitlines() == [
        "a.mln:2:1: warning: no rule names Q [unused]",
        "2 predicates (0 hidden), 1 rule (0 hard): no errors, 1 warning",
    ]
    assert collect_warnings("a.mln", "--query", "Q")[1] == ("no-effect", "a.mln:3")
    with pytest.raises(RuleError, match=r"b.mln:2:9: Q is not declared"):
        run_cli("check", "b.mln")


def test_check_counts_groundings_and_finds_rules_that_never_fire():
    write_files(a_mln=RULES, a_db=FACTS, b_db="Friends(Cy, Di)\nFriends(Di, Ed)")
    report = json.loads(run_cli("check", "a.mln", "a.db", "b.db", "--json"))
    assert [rule["groundings"] for rule in report["rules"]] == [5, 5, 3, 0]
    assert "a.mln:8:1: warning: `Rich(x) => !Cancer(x)` never fires: Rich is never true" in run_cli(
        "check", "a.mln", "a.db"
    )


def test_check_reports_empty_domain():
    write_files(
        a_mln="observed Has(page)\nhidden Topic(page, kind)\nHas(p) => Topic(p, +k)", a_db="Has(A)"
    )
    assert "never fires: the type kind has no constants" in run_cli("check", "a.mln", "a.db")


def test_check_includes_dialect_open_predicates():
    write_files(a_mln="P(t)\nQ(t)\n*R(t)\n1 Q(x) => P(x)\n1 Q(x)\n" + "1 R(x)\n" * 25)
    options = ("a.mln", "--dialect", "tuffy", "--query", "P")
    assert collect_warnings(*options) == [("no-effect", f"a.mln:{line}") for line in range(6, 31)]
    assert "and 5 more [no-effect]" in run_cli("check", *options)


def test_check_with_data_but_no_query():
    write_files(a_mln=RULES.replace("observed ", "").replace("hidden ", ""), a_db=FACTS)
    assert ("no-facts", "a.mln:8") in collect_warnings("a.mln", "a.db")


def test_check_warns_of_unlisted_constant():
    write_files(a_mln="colour = {Yellow}\nhidden P(colour)\nP(x)", a_db="P(Yelow)")
    assert "adds Yelow to the list colour; did you mean Yellow?" in run_cli(
        "check", "a.mln", "a.db"
    )


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ("1 Smokes(Ana)", "no person Ana; did you mean Anna?"),
        ("1 Smokes(X) => Cancer(X)", "no person X; variables start in lower case"),
        ("1 Smokes(Anna) v Smokes(Gudrun)", ""),
    ],
)
def test_check_warns_of_constant_absent_from_evidence(rule, expected_message):
    write_files(a_mln=RULES + rule, a_db=FACTS)
    found = mlnqa.Model("a.mln").check("a.db").findings
    messages = [each.message for each in found if each.code == "unknown-constant"]
    assert messages == ([f"the data has {expected_message}"] if expected_message else [])


def test_check_continues_after_oversized_rule():
    write_files(a_mln="t = {1,...,2000}\nhidden P(t)\nP(a) ^ P(b) ^ P(c) => P(d)\nP(a)", a_db="")
    report = json.loads(run_cli("check", "a.mln", "a.db", "--json"))
    assert [rule["groundings"] for rule in report["rules"]] == [None, 2000]
    assert [warning["code"] for warning in report["warnings"]] == ["too-large"]


def test_check_reports_hard_rule_conflict():
    write_files(a_mln=RULES + "Smokes(x) => Cancer(x).", a_db=FACTS + "!Cancer(Anna)")
    with pytest.raises(UnsatisfiableError) as caught:
        run_cli("check", "a.mln", "a.db")
    assert all(location in str(caught.value) for location in ("a.mln:9", "a.db:2", "a.db:3"))
    assert "a.db:1" not in str(caught.value)


def test_explain_reports_score_difference():
    write_files(a_mln=RULES, a_db=FACTS)
    assert run_cli("explain", "Smokes(Bob)", *INPUT_ARGUMENTS).splitlines() == [
        "Smokes(Bob) is true. The MAP state with it false scores 1.5 less.",
        "",
        "For true:",
        "        +2  Friends(x, y) ^ Smokes(x) => Smokes(y)  (a.mln:7)",
        "",
        "For false:",
        "      -0.5  Cancer(x)  (a.mln:6)",
        "",
        "With it false, these change too:",
        "  Cancer(Bob) becomes false",
    ]
    assert (
        run_cli("explain", "Smokes(Anna)", *INPUT_ARGUMENTS)
        == "Smokes(Anna) is true: it is given at a.db:2.\n"
    )


def test_explain_reports_forcing_rules():
    write_files(a_mln=RULES + "Smokes(x) => Cancer(x).", a_db=FACTS)
    account = json.loads(run_cli("explain", "Cancer(Anna)", *INPUT_ARGUMENTS, "--json"))
    assert (account["value"], account["loss"]) == (True, None)
    assert all(part in account["forced"] for part in ("a.mln:9", "a.db:2", "!Cancer(Anna)"))


def test_explain_takes_one_example():
    write_files(a_mln=RULES, a_db=FACTS, b_db="Friends(Anna, Bob)\nRich(Bob)")
    model = mlnqa.Model("a.mln")
    assert model.explain("Cancer(Bob)", ["a.db", "b.db"], example="b.db").loss == 1.5
    assert model.explain("Cancer(Bob)", ["a.db", "b.db"], example=0).value
    for example, expected_message in ((None, "several examples"), ("c.db", "no example c.db")):
        with pytest.raises(UsageError, match=expected_message):
            model.explain("Cancer(Bob)", ["a.db", "b.db"], example=example)
    with pytest.raises(UsageError, match="did you mean Cancer"):
        model.explain("cancer(Bob)", "a.db")


def test_explain_agrees_with_infer_on_a_thread():
    corpus = ROOT / "corpora/pc.jsonl"
    thread = json.loads(corpus.read_text(encoding="utf-8").splitlines()[1])
    model = mlnqa.Model.load("default")
    account = model.explain("hasqarelation(0, 1)", corpus, example=thread["id"])
    assert account.value == model.predict(thread).replies[0].is_answer
    assert sum(reason.weight for reason in account.reasons) == pytest.approx(account.loss)


TOPICS = "Has(doc, word)\nTopic(doc, class!)\nHas(d, +w) => Topic(d, +c)\nTopic(d, c) ^ Has(d, w)"
DOCUMENTS = (
    'Has(1, "ball")\nTopic(1, Sport)\nHas(2, "a \\"vote\\"")\nTopic(2, News)\nHas(2, "ball")'
)


def test_weights_lists_largest_weights():
    write_files(a_mln=RULES, b_mln=TOPICS, b_db=DOCUMENTS)
    assert [each.weight for each in mlnqa.Model("a.mln").strongest_weights(3)] == [2, 1.5, 1]
    run_cli("train", "b.db", "--rules", "b.mln", "--query", "Topic", "-o", "model")
    found = json.loads(run_cli("weights", "model", "--match", "VOTE", "--json"))
    assert {each["constants"]["c"]: each["weight"] > 0 for each in found} == {
        "News": True,
        "Sport": False,
    }


@pytest.mark.parametrize("dialect", [(), ("--dialect", "alchemy")])
def test_export_preserves_predictions(dialect):
    write_files(
        a_mln=TOPICS, a_db=DOCUMENTS, b_db='Has(3, "ball")\nHas(4, "a \\"vote\\"")\nHas(5, New)'
    )
    options = ("--query", "Topic", "--method", "pseudolikelihood", *dialect)
    run_cli("train", "a.db", "--rules", "a.mln", *options, "-o", "model")
    run_cli("export", "model", "-o", "out.mln")
    first, second = (
        json.loads(run_cli("infer", "b.db", *choice, "--marginals", "--format", "jsonl"))[
            "marginals"
        ]
        for choice in (("--model", "model"), ("--rules", "out.mln"))
    )
    assert first["Topic(4, News)"] > 0.55
    assert second == pytest.approx(first, abs=1e-9)
    with pytest.raises(UsageError, match="also an input"):
        run_cli("export", "model", "-o", "model")


def test_export_types_comparison_only_variable():
    write_files(a_db="Q(1)\nQ(2)\nQ(3)")
    model = mlnqa.Model("P(t)\nQ(u)\n2 Q(y) ^ (P(A) v y > 1)", dialect="alchemy", query="P")
    for each in (model, mlnqa.Model(model.export())):
        assert each.predict_proba("a.db")["P"] == {("A",): pytest.approx(0.7310585786)}


@pytest.mark.parametrize(
    ("dialect", "rule"), [("tuffy", "w: !P(w) v P(w)"), ("pracmln", "domSize(t) P(x)")]
)
def test_export_rejects_evidence_dependent_weights(dialect, rule):
    with pytest.raises(UsageError, match="takes its weight from the evidence"):
        mlnqa.Model(f"P(t)\n{rule}", dialect=dialect).export()


@pytest.mark.parametrize("query", [(), "P"])
def test_export_preserves_alchemy_open_predicates(query):
    write_files(a_db="R(A)", b_db="R(A)\nQ(B)\n?Q(C)")
    model = mlnqa.Model("P(t)\nQ(t)\nR(t)\n2 Q(x) => P(x)", dialect="alchemy", query=query)
    expected = model.predict_proba(["a.db", "b.db"])
    assert expected[0]["P"]["A",] > 0.6 and expected[1]["P"]["A",] == pytest.approx(0.5)
    assert mlnqa.Model(model.export()).predict_proba(["a.db", "b.db"]) == expected


def test_export_translates_a_dialect():
    write_files(a_mln="*F(t, t)\nP(t)\n@2 F(x, y), P(x) => P(y)")
    assert run_cli("export", "--rules", "a.mln", "--dialect", "tuffy").splitlines() == [
        "observed F(t, t)",
        "hidden P(t)",
        "",
        "fixed 2.0 F(x, y) ^ P(x) => P(y)",
    ]
