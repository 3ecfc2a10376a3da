"""Counting and sampling match closed forms on networks with well-separated modes."""

import numpy as np
import pytest

from mlnqa.ground import tables
from mlnqa.infer.pipeline import MarginalOptions, estimate_marginals
from scripts.benchmark_closed_forms import MAX_ERROR, measure_error
from scripts.closed_forms import FAMILIES, build_network
from tests.engine.networks import parse_weighted_problem
from tests.engine.oracle import Oracle, get_values_by_atom


def estimate_by_atom(problem, **options):
    result = estimate_marginals(*problem, MarginalOptions(**options))
    return get_values_by_atom(*problem[:2], result.get_probabilities), result


def declare_people(count):
    return f"person = {{{', '.join(f'P{index}' for index in range(count))}}}\n"


@pytest.mark.parametrize("spread", [0.0, 0.5])
@pytest.mark.parametrize("family", FAMILIES)
def test_default_marginals_match_closed_form(tmp_path, family, spread):
    size = 10 if family == "bijection" else 26
    error, result = measure_error(build_network(family, size, spread, 0), tmp_path / "evidence.db")
    assert error <= (1e-6 if result.exact else MAX_ERROR)
    assert result.converged


@pytest.mark.parametrize(
    ("family", "size"),
    [("ferromagnet", 20), ("potts", 20), ("third-order", 12), ("weighted-forall", 40)],
)
def test_sampling_weighs_modes(tmp_path, family, size):
    network = build_network(family, size, 0.5, 1)
    error, result = measure_error(network, tmp_path / "evidence.db", inference="sampling")
    assert error <= MAX_ERROR and result.converged


def test_sampling_finds_mode_that_is_not_uniform():
    rules = f"person = {set(range(60))}\nhidden S(person)\n"
    rules += "27.5 FORALL x (x < 20 => S(x)) ^ (x >= 40 => !S(x))\n0.001 S(x) ^ S(30)"
    actual, result = estimate_by_atom(parse_weighted_problem(rules), inference="sampling")
    expected, _ = estimate_by_atom(parse_weighted_problem(rules), inference="counting")
    assert 0.6 < max(expected.values()) < 0.9
    assert actual == pytest.approx(expected, abs=MAX_ERROR) and result.converged.all()


@pytest.mark.parametrize(
    ("rules", "expected"),
    [("0.5 S(x) ^ S(y) => S(z)\n0.5 S(x)", 1.0), ("1.1 S(x) => S(y)\n0.02 S(x)", 0.6457)],
)
def test_dense_symmetric_network_is_exact(rules, expected):
    problem = parse_weighted_problem(f"{declare_people(30)}hidden S(person)\n{rules}")
    actual, result = estimate_by_atom(problem)
    assert list(actual.values()) == pytest.approx([expected] * 30, abs=1e-4)
    assert result.exact.all()


COUNTING_RULES = [
    "hidden S(person)\n{} S(x) ^ S(y) => S(z)\n{} S(P0)\n{} S(P1) v S(x)",
    "hidden S(person)\n{} S(x) ^ S(y) ^ x < P2\n{} S(x) ^ S(y) ^ x < y\n{} S(P3)\nS(P4).",
    "hidden S(person)\n{} ATLEAST 3 x S(x)\n{} S(x) ^ x < P3\n{} S(P0) ^ S(P1)\nATMOST 4 x S(x).",
    "hidden S(person, label!)\n{} S(x, c) ^ S(y, c)\n{} S(P0, A)\n{} S(x, B) => S(y, C)"
    "\n!S(P1, C).",
    "hidden S(person, label!)\n{} S(x, B)\n{} S(P2, C)\n{} S(P0, A)\nS(x, A) ^ S(y, A) => x = y.",
]


@pytest.mark.parametrize("max_cells", [tables.MAX_CELLS, 0])
@pytest.mark.parametrize("index", range(len(COUNTING_RULES)))
def test_counting_matches_brute_force(monkeypatch, index, max_cells):
    monkeypatch.setattr(tables, "MAX_CELLS", max_cells)
    rules = COUNTING_RULES[index].format(*np.random.default_rng(index).normal(0, 0.4, 3).round(3))
    problem = parse_weighted_problem(f"{declare_people(5)}label = {{A, B, C}}\n{rules}")
    actual, _ = estimate_by_atom(problem, inference="counting")
    assert actual == pytest.approx(Oracle(*problem, 0).marginals(), abs=1e-9)


@pytest.mark.parametrize("max_cells", [tables.MAX_CELLS, 0])
@pytest.mark.parametrize(
    "constraint",
    [
        "EXACTLY 1 x S(x, y).",
        "EXIST x S(x, y).",
        "S(x, y) ^ S(z, y) => x = z.\n!S(P1, P1).",
        "ATMOST 2 x S(x, y).",
    ],
)
def test_sampling_of_assignments_matches_counting(monkeypatch, constraint, max_cells):
    monkeypatch.setattr(tables, "MAX_CELLS", max_cells)
    rules = f"hidden S(person, person!)\n{constraint}\n0.7 S(x, y) ^ x < y"
    problem = parse_weighted_problem(declare_people(5) + rules)
    actual, result = estimate_by_atom(problem, inference="sampling")
    expected, _ = estimate_by_atom(problem, inference="counting")
    assert actual == pytest.approx(expected, abs=MAX_ERROR) and result.converged.all()
