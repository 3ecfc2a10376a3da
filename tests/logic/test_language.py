import json
import math

import pytest

import mlnqa
from mlnqa.errors import LimitError, ModelError, RuleError, UsageError
from mlnqa.logic import Source, parse
from mlnqa.logic.syntax import Declaration
from tests.logic.helpers import build_task, compute_marginals, format_rules, logistic, parse_program

PQR = "P(t)\nQ(t)\nR(t)\nF(t, t)\n"


@pytest.mark.parametrize(
    ("written", "bracketed"),
    [
        ("!P(x) ^ Q(x) v R(x)", "((!P(x)) ^ Q(x)) v R(x)"),
        ("P(x) v Q(x) ^ R(x) => P(y)", "(P(x) v (Q(x) ^ R(x))) => P(y)"),
        ("P(x) => Q(x) <=> R(x)", "(P(x) => Q(x)) <=> R(x)"),
        ("P(x) => exist y F(x, y) v Q(y)", "P(x) => (EXIST y (F(x, y) v Q(y)))"),
        ("F(x, y) ^ !x = y", "F(x, y) ^ !(x = y)"),
        ("F(x, y) ^ x + 2 * y < 9", "F(x, y) ^ ((x + (2 * y)) < 9)"),
        ("F(v, y) v P(v) v v = y", "(F(v, y)) v (P(v)) v (v = y)"),
        ("P(x) ^ // and\n /* so\n on */ Q(x)\n\n  => R(x)", "(P(x) ^ Q(x)) => R(x)"),
        ("P(x) v\n Q(x)\n v R(x)", "P(x) v Q(x) v R(x)"),
        ("P（x） ＾ ！F（x、y）", "P(x) ^ !F(x, y)"),
        ("P(x) ^ x in {A, B}", "P(x) ^ (x = A v x = B)"),
        ("F(x, y) ^ greaterThan(x, succ(y))", "F(x, y) ^ x > y + 1"),
        ("P(i) => P(i-1)", "P(i) => P(i - 1)"),
        ("At Most 1 x P(x)", "ATMOST 1 x (P(x))"),
    ],
)
def test_parse_equivalent_syntax(written, bracketed):
    (first,), (second,) = parse_program(PQR + written).rules, parse_program(PQR + bracketed).rules
    assert first.formula == second.formula


def test_parse_weights():
    text = "P(x)\n-1e-7 P(x)\nfixed .5 P(x)\nP(x).\n2(P(x))\n1 < x ^ P(x)\n3\n P(x)"
    assert [(rule.weight, rule.fixed, rule.hard) for rule in parse_program(PQR + text).rules] == [
        (None, False, False),
        (-1e-7, False, False),
        (0.5, True, False),
        (None, False, True),
        (2, False, False),
        (None, False, False),
        (3, False, False),
    ]


def test_weight_applies_to_whole_formula(tmp_path):
    found = compute_marginals(build_task(tmp_path, PQR + "2 P(A) <=> Q(A)", "Q(A)", query=["P"]))
    assert found == {"P(A)": pytest.approx(logistic(2))}


def test_parse_declarations():
    read = parse_program(
        """
        hidden 関係(i: 投稿, j: 投稿, 種類?) where 返信(i) ^ i < j
        種類 = {同義, 矛盾, "no relation"}
        agree: 種類 = {同義}
        n = {-1,...,2, 7}
        observed 返信(投稿)
        observed cosine(投稿, 投稿): real
        hidden Rain
        cosine(i, j) * 関係(i, j, +l) ^ Rain
        """
    )
    relation = read.predicates["関係"]
    assert (relation.exclusive, relation.required, relation.hidden) == ((2,), False, True)
    assert relation.where.text == "返信(i) ^ i < j"
    assert relation.parameters[:2] == ("i", "j")
    assert read.lists["agree"] == ("同義",)
    assert read.lists["n"] == ("-1", "0", "1", "2", "7")
    assert read.constants["種類"] == ("同義", "矛盾", "no relation")
    (rule,) = read.rules
    assert rule.plus == ("l",)
    assert rule.types == {"i": "投稿", "j": "投稿", "l": "種類"}
    assert [factor.predicate for factor in rule.factors] == ["cosine"]


def test_parse_adds_only_atom_constants_to_domains():
    assert parse_program(PQR + "P(A) ^ Q(x) ^ x < 100").constants == {"t": ("A",)}


def test_each_expands_with_separate_variables():
    text = "each link(a) = {P(a), F(a, +y)}\nlink(y) ^ Q(z) => link(z)\neach link(b) += {R(b)}"
    assert format_rules(PQR + text) == [
        "P(y) ^ Q(z) => P(z)",
        "F(y, +y_2) ^ Q(z) => F(z, +y_2)",
        "R(y) ^ Q(z) => R(z)",
    ]


def test_define_avoids_variable_capture():
    text = "define known(x) = EXIST y F(x, y)\nknown(y) => P(y)"
    assert format_rules(PQR + text) == ["(EXIST y_2 (F(y, y_2))) => P(y)"]


def test_rule_label_is_source_text_unless_expanded():
    text = "define d(x) = P(x) ^ Q(x)\neach e(x) = {P(x), Q(x)}\n1 d(x)=>R(x)\ne(x) ^ R(x)"
    labels = [rule.label for rule in parse_program(PQR + text).rules]
    assert labels == ["d(x)=>R(x)", "P(x) ^ R(x)", "Q(x) ^ R(x)"]


def test_star_expands_to_both_signs():
    assert format_rules(PQR + "*P(x) ^ *Q(x)") == [
        "P(x) ^ Q(x)",
        "P(x) ^ !Q(x)",
        "!P(x) ^ Q(x)",
        "!P(x) ^ !Q(x)",
    ]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("ATMOST 1 x P(x).", 1 / 4),
        ("ATLEAST 2 x P(x).", 3 / 4),
        ("EXACTLY 1 x P(x).", 1 / 3),
        ("EXIST x P(x).", 4 / 7),
        ("FORALL x P(x).", 1),
        ("P(x) => P(x + 1).", 1 / 4),
        ("FORALL x P(x) => P(x + 1).", 1 / 4),
        ("EXIST x P(x - 2).", 1),
    ],
)
def test_counting_and_arithmetic(tmp_path, rule, expected):
    found = compute_marginals(build_task(tmp_path, f"t = {{1,...,3}}\nhidden P(t)\n{rule}"))
    assert found["P(1)"] == pytest.approx(expected)


def test_unsatisfiable_comparison_disables_rule(tmp_path):
    (tmp_path / "a.db").write_text("t = {1}")
    model = mlnqa.Model("hidden P(t)\n1 x = 7 => P(x)\n1 P(x + 1)")
    assert model.predict_proba(tmp_path / "a.db") == {"P": {("1",): 0.5}}


def test_functions_are_tabulated_in_the_evidence(tmp_path):
    text = "P(t)\nQ(t)\nt mother(t)\n1 Q(x) => P(mother(mother(x)))"
    found = compute_marginals(
        build_task(tmp_path, text, "Q(A)\nB = mother(A)\nC = mother(B)", query=["P"])
    )
    assert found == pytest.approx({"P(A)": 0.5, "P(B)": 0.5, "P(C)": logistic(1)})


def test_factor_allows_extra_variables(tmp_path):
    text = "hidden P(t)\nobserved s(t, t): real\n2 s(x, y) * P(x)"
    found = compute_marginals(build_task(tmp_path, text, "0.25 s(A, A)\ns(A, B) = 0.5"))
    assert found == pytest.approx({"P(A)": 1 / (1 + math.exp(-1.5)), "P(B)": 0.5})


def test_parse_includes_only_referenced_predicates():
    supplied = [Declaration("near", ("t", "t"), real=True), Declaration("far", ("t",))]
    read = parse_program("hidden P(t)\nnear(x, y) * P(x)", declarations=supplied)
    assert list(read.predicates) == ["P", "near"]
    with pytest.raises(RuleError, match=r"observed near\(t, t\): real"):
        parse_program("observed near(t)", declarations=supplied)


def test_parse_error_has_location_excerpt_and_hint():
    with pytest.raises(RuleError) as caught:
        parse_program("Smokes(person)\n/* ... */\n1 Smokes(x) =>\n  Smoke(x)")
    assert str(caught.value) == (
        "rules.mln:4:3: Smoke is not declared\n      Smoke(x)\n      ^\nhint: did you mean Smokes?"
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("P(x) ^ F(x)", "F takes 2 arguments, not 1"),
        ("G(u)\nP(x) ^ G(x)", "x has type u here, but type t"),
        ("G(u)\nP(x) ^ G(y) ^ x = y", "compares type t with type u"),
        ("P(x) ^ y < z", "the type of y is not known"),
        ("P(x) => Q(x) => R(x)", "ambiguous"),
        ("1 P(x).", "a weight or a period"),
        ("1.5 * P(x)", "a weight takes no *"),
        ("P(x) & Q(x)", "write ^ for and"),
        ("P(x) -> Q(x)", "write => for implies"),
        ("(P(x) ^ Q(x)\nR(x)", "expected )"),
        ("P(x) ^", "unexpected end of statement"),
        ("P('a')", "double quotes"),
        ("/* open", "never closed"),
        ("# note", "comments start with //"),
        ("ATMOST 1 y P(x)", "y does not occur"),
        ("EXIST y F(x, +y)", "cannot take +"),
        ("observed s(t): real\ns(x) => P(x)", "real-valued"),
        ("observed s(t): real\ns(x) * P(x).", "a hard rule has no factors"),
        ("observed s(t): real\nEXIST x s(x) * P(x)", "cannot be quantified"),
        ("observed s(t): real\ns(x) * P(x) v s(y) * P(y)", "one product"),
        ("hidden s(t): real", "is observed"),
        ("hidden H(x: t) where F(x, y)", "y is not an argument of H"),
        ("hidden G(t)\nhidden H(x: t) where G(x)", "G is hidden"),
        ("hidden G(t)\nhidden G(t)", "declared twice"),
        ("c = {Yellow}\nhidden G(c)\nG(Yelow)", "did you mean Yellow?"),
        ("c = {Yellow}\nG(c)\nG(x) ^ x = Yelow", "did you mean Yellow?"),
        ("c = {red}\nG(c)\nG(red) ^ P(x)", 'write "red" for the constant'),
        ("c = {Yellow}\nwarm: c = {Red}", "Red is not in c"),
        ("c = {3,...,1}", "backwards"),
        ("define d(x) = P(x) ^ d(x)\nd(x) ^ Q(x)", "defined recursively"),
        ("each d(x) += {P(x)}", "not defined"),
        ("c = {1..5}", "write {1,...,9}"),
        ("c = {1, …, 5}", "write {1,...,9}"),
        ("P(x) <= Q(x).", "write a => b"),
        ("1,5 P(x)", "decimal point"),
        ("1.5P(x)", "a space after the weight"),
        ("−1.5 P(x)", "plain minus"),
        ("inf P(x)", "ends with a period"),
        ("-nan P(x)", "not a number"),
        ("P(x) => Q(x) 1.5", "weight before the formula"),
    ],
)
def test_invalid_input_raises_error(text, expected_message):
    with pytest.raises(RuleError) as caught:
        parse_program(PQR + text)
    assert expected_message in str(caught.value)
    assert caught.value.span.line > 4


def test_query_rejects_invalid_input():
    with pytest.raises(UsageError, match="did you mean Cancer"):
        parse_program("Cancer(t)", query=["cancer"])
    with pytest.raises(UsageError, match="cannot be queried"):
        parse_program("observed Cancer(t)", query=["Cancer"])
    with pytest.raises(UsageError, match="no query file"):
        parse_program("Cancer(t)", query=["missing.db"])


DOUBLING = "".join(f"define d{n + 1}(x) = d{n}(x) ^ d{n}(x)\n" for n in range(30))


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000 + "P(x)" + ")" * 5000,
        "!" * 5000 + "P(x)",
        " <=> ".join(["P(x)"] * 5000),
        "P(" + " * ".join(["x"] * 5000) + ")",
        " ^ ".join(["*P(x)"] * 13),
        "n = {1,...,100000000000}",
        f"define d0(x) = P(x)\n{DOUBLING}!d30(x)",
    ],
    ids=["brackets", "negations", "chain", "product", "copies", "range", "definitions"],
)
def test_parse_enforces_size_limits(text):
    with pytest.raises(LimitError):
        parse_program(PQR + text)


def test_parse_accepts_long_flat_formula():
    (rule,) = parse_program(PQR + " v ".join(f"P({n})" for n in range(3000))).rules
    assert len(rule.formula.operands) == 3000


def test_source_loads_includes_once_and_serializes_them(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/base.mln").write_text("P(t)\n1 P(x)")
    (tmp_path / "parts/more.mln").write_text('#include "base.mln"\n2 !P(x)')
    top = '\ufeff#include "parts/more.mln"\r\n#include "parts/base.mln" // again\r\n'
    (tmp_path / "top.mln").write_bytes(top.encode())
    stored = json.dumps(Source.load(tmp_path / "top.mln").to_dict())
    for path in tmp_path.rglob("*.mln"):
        path.unlink()
    rules = parse(Source.from_dict(json.loads(stored))).rules
    assert [(rule.weight, rule.span.file[-8:]) for rule in rules] == [
        (1, "base.mln"),
        (2, "more.mln"),
    ]


def test_include_resolves_builtin_name():
    source = Source.from_text('#include "thread"\n')
    assert "mlnqa/rules/thread.mln" in source.files
    assert parse(source).predicates["hasqarelation"].hidden


def test_include_rejects_invalid_target(tmp_path):
    for number in range(40):
        (tmp_path / f"{number}.mln").write_text(f'#include "{number + 1}.mln"')
    with pytest.raises(LimitError):
        Source.load(tmp_path / "0.mln")
    with pytest.raises(RuleError, match=r"39.mln:1:10: there is no rule file 40"):
        Source.load(tmp_path / "38.mln")
    (tmp_path / "40.mln").write_text('#include "39.mln"')
    with pytest.raises(RuleError, match="include each other"):
        parse(Source.load(tmp_path / "38.mln"))


@pytest.mark.parametrize("stored", [None, {}, {"name": "a", "files": {"b": ""}, "includes": {}}])
def test_source_from_dict_rejects_corrupt_data(stored):
    with pytest.raises(ModelError):
        Source.from_dict(stored)
