"""`only`: the hidden atoms outside the candidates are false."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest

import mlnqa
from mlnqa.adapters.blocking_check import RemovedGroundingWarning
from mlnqa.errors import RuleError
from mlnqa.logic import Source
from mlnqa.logic.export import export_rule_file
from mlnqa.logic.parser import parse
from mlnqa.logic.weights import Weights

HEADER = """record = {A, B, C, D}
observed Candidate(record, record)
observed score(record, record): real
hidden Big(record)
hidden same(a: record, b: record) """
TRANSITIVITY = "same(a, b) ^ same(b, c) => same(a, c)."
RULES = [
    TRANSITIVITY,
    "same(a, b) ^ same(a, c) => same(b, c).",
    "same(a, b) <=> same(b, a).",
    "0.7 same(a, b) ^ same(b, c) => same(a, c)",
    "-0.6 same(a, b) ^ !same(b, c) ^ Big(c)",
    "0.4 same(a, b) v same(b, c)",
    "0.8 Big(a) => same(a, b)",
    "0.9 Big(a) <=> (same(A, C) v same(B, a))",
    "0.5 Big(a) => FORALL b same(a, b)",
    "0.5 Big(a) ^ ATMOST 1 b (same(a, b) v Big(b))",
    "1.5 EXIST b (same(a, b) v same(b, a))",
    "0.3 same(a, b) v EXIST c (Big(c) ^ !same(b, c))",
]
DOMAINS = ["", "where a != b", "where a < b", "where EXIST c Candidate(a, c)"]


def generate_evidence(seed):
    random = np.random.default_rng(seed)
    pairs = list(itertools.product("ABCD", repeat=2))
    candidates = [pair for pair in pairs if random.random() < 0.6]
    scores = pd.DataFrame(pairs).assign(value=random.normal(size=len(pairs)))
    return {"Candidate": candidates, "score": scores}


def compute_marginals(rules, evidence):
    result = mlnqa.Model(rules).predict_proba(evidence)
    return {
        (name, *row[:-1]): row[-1]
        for name in ("same", "Big")
        for row in result[name].itertuples(index=False)
        if row[-1] > 1e-12
    }


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("rule", RULES)
def test_only_equals_a_hard_rule_against_other_atoms(rule, domain):
    evidence = generate_evidence(RULES.index(rule))
    body = f"\n1 score(a, b) * same(a, b)\n0.2 Big(a)\n{rule}\n"
    dense = f"{HEADER}{domain}{body}same(a, b) => Candidate(a, b).\n"
    sparse = f"{HEADER}{domain} only Candidate(a, b){body}"
    expected = compute_marginals(dense, evidence)
    assert compute_marginals(sparse, evidence) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("rule", RULES)
def test_map_state_equals_that_of_the_dense_model(rule):
    evidence = generate_evidence(RULES.index(rule))
    body = f"\n1 score(a, b) * same(a, b)\n0.23 Big(a)\n{rule}\n"
    sparse, dense = (
        mlnqa.Model(HEADER + rules).predict(evidence)["same"].to_numpy().tolist()
        for rules in (f"only Candidate(a, b){body}", f"{body}same(a, b) => Candidate(a, b).")
    )
    assert sparse == dense


def test_quantified_condition_gives_the_closure_of_each_block():
    clause = "where a < b only EXIST k (Block(a, k) ^ Block(b, k))"
    rules = f"observed Block(record, block)\n{HEADER}{clause}\n1 Candidate(a, b) ^ same(a, b)\n"
    evidence = {
        "Block": [("A", 1), ("B", 1), ("C", 1), ("D", 2)],
        "Candidate": [("A", "B"), ("B", "C"), ("C", "D")],
    }
    result = mlnqa.Model(rules + TRANSITIVITY).predict(evidence)["same"]
    assert (result.a + result.b).tolist() == ["AB", "AC", "BC"]


def test_export_keeps_the_declaration_and_the_rule():
    rules = f"{HEADER}where a < b only Candidate(a, b)\n{TRANSITIVITY}\n"
    exported = export_rule_file(parse(Source.from_text(rules)), Weights())
    assert "where a < b only Candidate(a, b)\n" in exported
    assert exported.endswith(f"\n{TRANSITIVITY}\n")


def test_learning_matches_the_dense_model():
    evidence = generate_evidence(3)
    labels = {"same": evidence["Candidate"][::2], "Big": [("A",)]}
    body = "\nsame(a, b)\nsame(a, b) ^ same(b, c) => same(a, c)\n"
    sparse, dense = (
        mlnqa.Model(HEADER + rules, method="likelihood")
        .fit(evidence, labels)
        .predict_proba(evidence)
        for rules in (f"only Candidate(a, b){body}", f"{body}same(a, b) => Candidate(a, b).")
    )
    expected = dense["same"].probability
    assert sparse["same"].probability.tolist() == pytest.approx(
        expected[expected > 0].tolist(), abs=1e-3
    )


@pytest.mark.parametrize(
    ("clause", "candidates", "atom_count", "warning_count"),
    [
        ("only Candidate(a, b)", ["AB", "BC"], 1, 0),
        ("where Candidate(a, b)", ["AB", "BC"], 2, 1),
        ("where a < b ^ Candidate(a, b)", ["AB", "BC"], 2, 1),
        ("where Candidate(a, b)", ["AB", "BC", "AC"], 3, 0),
        ("where a < b", ["AB"], 6, 0),
    ],
)
def test_where_warns_if_it_removes_a_hard_grounding(clause, candidates, atom_count, warning_count):
    model = mlnqa.Model(f"{HEADER}{clause}\n1 same(a, b)\n{TRANSITIVITY}\n")
    evidence = {"Candidate": list(map(tuple, candidates))}
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert len(model.predict(evidence)["same"]) == atom_count
        codes = [finding.code for finding in model.check(evidence).findings]
    messages = [str(w.message) for w in caught if w.category is RemovedGroundingWarning]
    assert len(messages) == codes.count("removed-grounding") == warning_count
    assert all("such as same(A, C)" in message for message in messages)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("observed P(a: t) only Q(a)", "only a hidden predicate takes `only`"),
        ("hidden P(a: t, t!) only Q(a)", "! or `only`"),
        ("hidden P(a: t) only P(a)", "observed predicates only"),
        ("hidden P(a: t) only Q(b)", "b is not an argument"),
    ],
)
def test_invalid_declaration(declaration, message):
    with pytest.raises(RuleError, match=message):
        parse(Source.from_text(f"observed Q(t)\n{declaration}\n"))


def test_only_is_not_a_reserved_word():
    rules = "observed only(t)\nhidden P(only: t) where only(only) only only(only)\n"
    assert parse(Source.from_text(rules)).predicates["P"].candidates
