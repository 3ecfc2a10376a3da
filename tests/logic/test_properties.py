"""Property-based tests of formatting, export, CNF conversion and the parsers."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlnqa.errors import MlnqaError
from mlnqa.logic import DIALECTS, Source, parse_evidence, rule_merging
from mlnqa.logic.dialects.clauses import split_into_clauses
from mlnqa.logic.dialects.registry import NATIVE, PRACMLN_PRAC, PRACMLN_STANDARD, TUFFY
from mlnqa.logic.export import export_rule_file
from mlnqa.logic.formatting import format_formula
from mlnqa.logic.parser import grammar
from mlnqa.logic.syntax import conjunction
from mlnqa.logic.weights import RuleWeights, Weights
from tests.logic.helpers import build_task, compute_marginals, load_task, parse_program

HEAD = "t = {1, 2}\nhidden P(t)\nhidden F(t, t)\nobserved Q(t)\n"
LEAVES = ["P(x)", "P(1)", "F(x, y)", "Q(y)", "P(x + 1)", "(P(y) ^ x < y)", "(F(x, y) v x != -1)"]
PREFIXES = ["EXIST x", "FORALL y", "ATMOST 1 x", "EXACTLY 1 x, y", "ATLEAST 2 y"]


def build_formula_strategy(prefixes):
    def grow(parts):
        connective = st.sampled_from(["^", "v", "=>", "<=>", "/* ^ */ v\n"])
        options = [
            st.builds("({} {} {})".format, parts, connective, parts),
            parts.map("!{}".format),
        ]
        if prefixes:
            options.append(st.builds("({} F(x, y) ^ {})".format, st.sampled_from(prefixes), parts))
        return st.one_of(options)

    return st.recursive(st.sampled_from(LEAVES), grow, max_leaves=6)


@given(build_formula_strategy(PREFIXES))
def test_format_formula_round_trips(text):
    (rule,) = parse_program(HEAD + text).rules
    (again,) = parse_program(HEAD + format_formula(rule.formula)).rules
    assert (again.formula, again.types) == (rule.formula, rule.types)


LITERALS = ["P(x)", "!F(x , +y)", 'F("a, ^ b", -1)', "P (?x)", "P|Q(A)", "NOT(x)", "v(v)", "R()"]


@given(
    st.lists(st.sampled_from(LITERALS), min_size=1, max_size=5),
    st.lists(st.sampled_from([" ^ ", "^", " v ", "v\n", "=>", " => "]), min_size=5),
    st.sampled_from([NATIVE, TUFFY, PRACMLN_STANDARD, PRACMLN_PRAC]),
)
def test_literal_chain_fast_path_matches_parser(literals, connectives, dialect):
    text = " " + "".join(map(str.__add__, literals[:-1], connectives, strict=False)) + literals[-1]
    flat = grammar._get_tree_builder(dialect).parse_literal_chain(text, 0, len(text))
    assert flat or any(mark in text for mark in "?|N")
    assert not flat or flat == grammar._get_parser(dialect).parse(text, start="formula")


@given(build_formula_strategy([]))
@settings(max_examples=50)
def test_cnf_is_equivalent_to_formula(tmp_path, text):
    (rule,) = parse_program(HEAD + text.replace(" + 1", "")).rules
    joined = format_formula(conjunction(*split_into_clauses(rule.formula, rule.span)))
    rest = " ^ (P(x) v !P(x)) ^ (P(y) v !P(y))"  # so that both have the same groundings
    whole, parts = (
        compute_marginals(build_task(tmp_path, f"{HEAD}1 ({formula}){rest}", "Q(1)"))
        for formula in (format_formula(rule.formula), joined)
    )
    assert parts == pytest.approx(whole)


@pytest.mark.parametrize(
    ("other", "replaced"),
    [
        ("", True),
        ("0.3 !Has(d, w) ^ Class(d, A)", False),
        ("1 FORALL w Has(d, w) ^ Class(d, A)", False),
    ],
)
def test_export_preserves_marginals(tmp_path, other, replaced):
    text = f"""
        c = {{A, "b"}}
        observed Has(doc, word)
        observed size(doc): real
        hidden Class(d: doc, c!) where EXIST w Has(d, w)
        Has(d, +w) => Class(d, +c)
        size(d) * Class(d, +c) ^ c != A
        Class(d, c) ^ Class(e, c)
        fixed -0.25 Class(d, "b")
        {other}"""
    facts = 'Has(D, "w")\nHas(E, "w")\nHas(E, "a \\" b")\n2 size(D)\n1 size(G)'
    original = build_task(tmp_path, text, facts)
    weights = Weights()
    expected_message = weights.symbols.encode(["w", "A", 'a " b', "b", "unseen", "A"]).reshape(3, 2)
    weights.rules = {
        0: RuleWeights(expected_message, np.array([0.7, 1e-7, 3])),
        1: RuleWeights(expected_message[1:2, 1:], np.array([0.4])),
        2: RuleWeights(np.empty((1, 0), np.int32), np.array([-0.6])),
    }
    exported = export_rule_file(original.program, weights)
    assert ('3.0 Has(d, "unseen") => Class(d, A)' in exported) == replaced
    expected = compute_marginals(original, weights=weights)
    assert compute_marginals(build_task(tmp_path, exported, facts)) == pytest.approx(
        expected, abs=1e-12
    )


WORDS = "P( F( s( f( x y ?x A 1 0.5 1e999 ² 太 v => <=> =/= ... // /* */ --- t real where in"
PHRASES = "hidden |observed |define |each |fixed |EXIST x |ATMOST 1 y |log(|#include |+x"
FRAGMENTS = "P(x)|F(x, y)|P(A)|s(x) * | v | ^ |t = {|d(x) = "
PIECES = [
    *'()[]{},.!?*+-=<>^|:@#$"\\/\n\n  \0',
    *WORDS.split(),
    *f"{PHRASES}|{FRAGMENTS}".split("|"),
]
noise = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
DECLARED = "P(t)\nF(t, t)\nobserved s(t): real\nt f(t)\n"


@pytest.mark.filterwarnings("ignore::mlnqa.errors.MlnqaWarning")
@given(
    noise, build_formula_strategy(PREFIXES), st.integers(0, 60), st.sampled_from([None, *DIALECTS])
)
@settings(max_examples=300)
def test_parse_raises_only_mlnqa_errors(random_text, formula, cut_index, dialect):
    for text, query in (
        (random_text, "P"),
        (f"1 {formula[:cut_index]}{random_text[:3]}{formula[cut_index:]}", "P"),
        ("", random_text),
    ):
        with contextlib.suppress(MlnqaError):
            load_task(Source.from_text(f"{DECLARED}Q(t)\n{text}"), [], [query], dialect)


@given(noise)
@settings(max_examples=400)
def test_parse_evidence_raises_only_mlnqa_errors(random_text):
    with contextlib.suppress(MlnqaError):
        parse_evidence(f"P(A)\n{random_text}", parse_program(DECLARED))


@given(st.lists(st.tuples(st.integers(0, 5), *[st.sampled_from("12")] * 2), min_size=22))
@settings(max_examples=15)
def test_rule_merging_preserves_marginals(tmp_path, monkeypatch, lines):
    monkeypatch.setattr(rule_merging, "MIN_RULES", 0)
    shapes = [
        "Q({0}) => F({1}, c1)",
        "F({0}, {1}) ^ !P(1)",
        "EXIST x F(x, {0}) <=> P({1})",
        "s({0}, x) * (P({1}) v F(x, x))",
        "P(x) ^ x = {0} ^ P({1})",
        "P(1) v !P(2)",
    ]
    rules = [f"{n % 7 / 5 - 0.5} {shapes[k].format(a, b)}" for n, (k, a, b) in enumerate(lines)]
    text = "\n".join([HEAD, "observed s(t, t): real", *rules, "P(+x)"])
    plain = build_task(tmp_path, text, "Q(1)\n0.5 s(1, 2)", "Q(2)\nP(3)\n2 s(2, 3)")
    weights = Weights()
    weights.rules = {
        3: RuleWeights(np.empty((1, 0), np.int32), np.array([1.3])),
        len(rules): RuleWeights(weights.symbols.encode(["2"])[None], np.array([-0.7])),
    }
    fewer, evidence, moved = rule_merging.merge_similar_rules(
        plain.program, plain.evidence, weights
    )
    assert len(fewer.rules) <= len(lines)
    for example in range(2):
        found = compute_marginals(replace(plain, program=fewer, evidence=evidence), example, moved)
        assert found == pytest.approx(compute_marginals(plain, example, weights))
