"""Inference over partitions, against enumeration of the grounded rules and closed forms."""

import itertools
import math

import numpy as np
import pytest

from mlnqa.errors import UnsatisfiableError
from mlnqa.ground import Grounder
from mlnqa.infer.base import Budget
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.equivalence import detection
from mlnqa.infer.equivalence.estimator import PartitionEstimator
from mlnqa.infer.feature_counts import FeatureCounter
from mlnqa.infer.pipeline import MarginalOptions, estimate_marginals
from tests.engine.networks import parse_problem, parse_weighted_problem
from tests.engine.oracle import Oracle, get_values_by_atom

HEADER = "observed score(item, item): real\nobserved near(item, item)\n"
DECLARATION = "hidden same(a: item, b: item)"
TRANSITIVE = "same(a, b) ^ same(b, c) => same(a, c).\n"
SYMMETRIC = "same(a, b) => same(b, a).\n"
ORDERED = f"""{DECLARATION} where a < b
{TRANSITIVE}same(a, b) ^ same(a, c) => same(b, c).
same(a, c) ^ same(b, c) => same(a, b).
"""
SCORE_RULE = "1 score(a, b) * same(a, b)\n"
SPELLINGS = {
    "three rules": ORDERED,
    "descending": ORDERED.replace("a < b", "b < a"),
    "clauses": f"""{DECLARATION} where a < b
!same(x, y) v !same(y, z) v same(x, z).
!same(x, y) v same(y, z) v !same(x, z).
same(x, y) v !same(y, z) v !same(x, z).
""",
    "one rule": f"""{DECLARATION} where a < b
(same(a, b) => (same(b, c) <=> same(a, c))) ^ !(same(a, c) ^ same(b, c) ^ !same(a, b)).
""",
    "distinct": f"{DECLARATION} where a != b\n{TRANSITIVE}{SYMMETRIC}",
    "reflexive": f"{DECLARATION}\n{TRANSITIVE}{SYMMETRIC}same(a, a).\n",
    "partial": f"{DECLARATION}\n{TRANSITIVE}{SYMMETRIC}",
    "euclidean": f"{DECLARATION}\nsame(a, b) ^ same(a, c) => same(b, c).\nsame(a, a).\n",
    "free diagonal": f"{DECLARATION}\na != c ^ {TRANSITIVE}{SYMMETRIC}",
    "quantified": f"""{DECLARATION} where a != b
(EXIST b (same(a, b) ^ same(b, c))) => same(a, c).
FORALL a, b (same(a, b) <=> same(b, a)).
""",
}
ATTACHED_RULES = {
    "pair factors": "0.7 same(a, b) ^ same(b, c)\n",
    "gates": "1.5 EXIST b same(a, b)\n",
    "hard size limit": "ATMOST 1 b same(a, b).\n",
    "soft attribute": "hidden on(item)\n1 same(a, b) ^ on(a) => on(b)\n-0.4 on(a)\n",
    "hard attribute": "hidden on(item)\nsame(a, b) => (on(a) <=> on(b)).\n0.4 on(a)\n",
}


@pytest.fixture
def small_domains(monkeypatch):
    """Use partitions even on the domains that the oracle can enumerate."""
    monkeypatch.setattr(detection, "_MAX_GROUNDED_OBJECTS", 0)


def format_scores(object_count, seed=0):
    generator = np.random.default_rng(seed)
    pairs = itertools.product(range(object_count), repeat=2)
    return "".join(f"score({a}, {b}) {generator.normal():.3f}\n" for a, b in pairs)


def check_marginals(rules, facts, tolerance, **options):
    program, evidence, weights = parse_weighted_problem(HEADER + rules + SCORE_RULE, facts)
    result = estimate_marginals(program, evidence, weights, MarginalOptions(**options))
    actual = get_values_by_atom(program, evidence, result.get_probabilities)
    assert actual == pytest.approx(Oracle(program, evidence, weights).marginals(), abs=tolerance)
    assert "partition" in result.methods[0]
    assert result.converged.all()
    return result


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_matches_enumeration(small_domains, spelling):
    assert check_marginals(SPELLINGS[spelling], format_scores(4), 1e-9).exact.all()
    result = check_marginals(SPELLINGS[spelling], format_scores(4), 0.02, inference="sampling")
    assert not result.exact.any()


@pytest.mark.parametrize("name", ATTACHED_RULES)
def test_attached_rules_match_enumeration(small_domains, name):
    check_marginals(ORDERED + ATTACHED_RULES[name], format_scores(5, seed=1), 0.02)


@pytest.mark.parametrize(
    "rules",
    [
        SPELLINGS["partial"] + ATTACHED_RULES["gates"],
        ORDERED + ORDERED.replace("same", "alike") + "1.2 same(a, b) => alike(a, b)\n",
    ],
    ids=["partial relation", "two relations"],
)
def test_coupled_relations_match_enumeration(small_domains, rules):
    check_marginals(rules, format_scores(4, seed=2), 0.02)


@pytest.mark.parametrize("inference", ["auto", "sampling"])
@pytest.mark.parametrize(
    ("rules", "facts", "object_count"),
    [
        (ORDERED, "same(0, 1)\nsame(1, 3)\n!same(2, 3)\n", 6),
        (ORDERED + "near(a, b) => !same(a, b).\n", "near(0, 2)\nsame(2, 4)\n", 5),
        (ORDERED + ATTACHED_RULES["hard attribute"], "same(0, 1)\non(1)\n!on(4)\n", 5),
        (SPELLINGS["partial"], "same(0, 1)\n!same(2, 2)\n", 4),
        (
            ORDERED.replace("a < b", "a < b ^ near(a, b)"),
            "near(0, 1)\nnear(0, 2)\nnear(1, 2)\nnear(3, 4)\n",
            5,
        ),
    ],
    ids=["pairs", "hard rule", "attributes", "partial", "blocks"],
)
def test_evidence_matches_enumeration(small_domains, rules, facts, object_count, inference):
    tolerance = 1e-9 if inference == "auto" and "on(" not in rules else 0.02
    check_marginals(rules, facts + format_scores(object_count), tolerance, inference=inference)


@pytest.mark.parametrize(
    "rules",
    [
        f"{DECLARATION} where a < b\n{TRANSITIVE}",
        f"{DECLARATION}\n{TRANSITIVE}same(a, a).\n",
        f"{DECLARATION} where a != b\n1 {TRANSITIVE[:-2]}\n{SYMMETRIC}",
        f"{DECLARATION} where a != b\nnear(a, b) ^ {TRANSITIVE}{SYMMETRIC}",
        ORDERED.replace("a < b", "a < b ^ near(a, b)"),
        ORDERED.replace("a < b", "a < b ^ b < a + 3"),
        ORDERED + "hidden alike(item, item)\nsame(a, b) => alike(a, b).\n",
    ],
    ids=["ordered", "preorder", "soft", "guarded", "blocked", "banded", "merged variables"],
)
def test_other_rules_are_grounded(rules):
    facts = format_scores(8) + "".join(f"near({a}, {a + 1})\n" for a in range(7))
    assert detection.find_equivalence_relations(*parse_problem(HEADER + rules, facts)) == []


def test_only_implied_rules_of_large_domains_are_skipped():
    rules = HEADER + ORDERED + "!(same(a, b) ^ same(b, c)).\n" + SCORE_RULE
    [relation] = detection.find_equivalence_relations(*parse_problem(rules, format_scores(7)))
    assert relation.rule_indices == (0, 1, 2)
    assert detection.find_equivalence_relations(*parse_problem(rules, format_scores(6))) == []


def test_conflict_names_its_atoms():
    facts = format_scores(8) + "same(0, 5)\nsame(2, 5)\nsame(2, 7)\nsame(3, 4)\n!same(0, 7)\n"
    message = r"same\(0, 7\) is false and follows from same\(0, 5\), same\(2, 5\), same\(2, 7\)$"
    with pytest.raises(UnsatisfiableError, match=message):
        estimate_marginals(*parse_weighted_problem(HEADER + ORDERED + SCORE_RULE, facts))


@pytest.mark.parametrize(("size", "cohesion", "total"), [(10, 5, 1), (25, 1, -2), (50, 0.5, 0.5)])
def test_two_clusters_merge_with_the_sigmoid_of_their_total(size, cohesion, total):
    facts = "".join(
        f"score({a}, {b}) {cohesion if a // size == b // size else total / size**2:.8f}\n"
        for a, b in itertools.combinations(range(2 * size), 2)
    )
    program, evidence, weights = parse_weighted_problem(HEADER + ORDERED + SCORE_RULE, facts)
    result = estimate_marginals(program, evidence, weights)
    actual = get_values_by_atom(program, evidence, result.get_probabilities)
    assert actual["same", ("0", str(size))] == pytest.approx(1 / (1 + math.exp(-total)), abs=0.02)
    assert result.converged.all()


@pytest.mark.parametrize("attached", ["", *ATTACHED_RULES.values()], ids=["none", *ATTACHED_RULES])
def test_expected_counts_give_the_gradient_of_the_log_likelihood(small_domains, attached):
    def compute_log_probability(weight):
        rules = f"{HEADER}{weight} score(a, b) * same(a, b)\n{ORDERED}{attached}"
        problem = parse_weighted_problem(rules, format_scores(5))
        return math.log(Oracle(*problem).marginals()["same", ("0", "1")])

    rules = HEADER + SCORE_RULE + ORDERED + attached
    program, evidence, weights = parse_weighted_problem(rules, format_scores(5))
    [relation] = detection.find_equivalence_relations(program, evidence)
    network = Grounder(program, evidence).build_network(relation.rule_indices)
    compiled = CompiledNetwork(network, weights)
    graph, potentials = compiled.graph, compiled.potentials
    components, counter = range(len(compiled.example_of)), FeatureCounter(network, graph)
    source = PartitionEstimator([relation], compiled).create_expectation_source(
        graph, potentials, components, Budget(Deadline())
    )
    assert source.exact == (not attached)
    call_count = 1 if source.exact else 200

    def estimate_count():
        for _ in range(call_count):
            value = source.add_expected_counts(
                potentials, counter.buffer, 1 / call_count, components
            )
        return value, dict(zip(*counter.collect_counts(), strict=True))[0]

    free_value, free_count = estimate_count()
    potentials.unary[0] = -np.inf  # the false state of same(0, 1)
    clamped_value, clamped_count = estimate_count()
    slope = (compute_log_probability(1.001) - compute_log_probability(0.999)) / 0.002
    assert clamped_count - free_count == pytest.approx(slope, abs=1e-5 if source.exact else 0.1)
    if source.exact:
        assert clamped_value - free_value == pytest.approx(compute_log_probability(1))
