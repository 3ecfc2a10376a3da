"""The count relaxation of repulsive cliques, against CP-SAT and closed forms."""

import random
from itertools import product

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from mlnqa.infer.assignment import create_assignment
from mlnqa.infer.base import Budget, MapResult
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.pipeline import SolverOptions, solve_map
from mlnqa.infer.solvers import cardinality
from mlnqa.infer.solvers.cpsat import CpSatSolver
from tests.engine.networks import parse_weighted_problem


class CaptureSolver:
    """Returns the zero state, so that a test obtains the network without a search."""

    def solve_map(self, graph, potentials, components, budget):
        scores = np.zeros(len(graph.components.node_starts) - 1)
        return MapResult(np.zeros(len(graph.size), np.int32), scores, scores)


def compile_network(rules, facts=""):
    program, evidence, weights = parse_weighted_problem(rules, facts)
    solution = solve_map(program, evidence, weights, SolverOptions(solver=CaptureSolver()))
    return CompiledNetwork(solution.network, weights)


def run_cardinality(compiled, budget=None):
    """Return whether the only component is proved optimal, its score and its bound."""
    graph = compiled.graph
    assert len(graph.components.node_starts) == 2
    result = MapResult(np.zeros(len(graph.size), np.int32), np.array([-np.inf]), np.array([np.inf]))
    is_proved = cardinality.solve_with_cardinality(
        graph,
        compiled.potentials,
        0,
        budget or Budget(Deadline()),
        create_assignment(graph),
        result,
    )
    return is_proved, result.score[0], result.bound[0]


def get_uniform_score(compiled, state):
    """Return the sum of the unary scores with every variable in `state`."""
    return compiled.potentials.unary[compiled.graph.start[:-1] + state].sum()


def declare_grid(row_count, column_count, argument="col"):
    rows = ", ".join(f"R{index}" for index in range(row_count))
    columns = ", ".join(f"C{index}" for index in range(column_count))
    return f"row = {{{rows}}}\ncol = {{{columns}}}\nhidden on(row, {argument})\n"


def compile_assignment(rewards, constraints, argument="col", sign=""):
    rules = declare_grid(*rewards.shape, argument) + "observed reward(row, col): real\n"
    facts = "\n".join(f"reward(R{r}, C{c}) = {value}" for (r, c), value in np.ndenumerate(rewards))
    return compile_network(f"{rules}1.0 {sign}on(r, c) * reward(r, c)\n{constraints}", facts)


@pytest.mark.parametrize(
    ("constraints", "argument"),
    [
        ("on(r, c) ^ c != d => !on(r, d).\non(r, c) ^ r != s => !on(s, c).", "col"),
        ("-9 on(r, c) ^ on(r, d) ^ c != d\n-9 on(r, c) ^ on(s, c) ^ r != s", "col"),
        ("on(r, c) ^ on(s, c) => r = s.", "col!"),
        ("-9 on(r, c) ^ on(s, c) ^ r != s", "col?"),
    ],
)
def test_assignment_matches_the_hungarian_method(constraints, argument):
    rewards = np.random.default_rng(0).uniform(0.1, 1, (16, 16)).round(4)
    compiled = compile_assignment(rewards, constraints, argument)
    is_proved, score, bound = run_cardinality(compiled)
    offset = get_uniform_score(compiled, 0) if argument == "col" else 0.0
    assert is_proved
    assert score == bound
    assert score - offset == pytest.approx(rewards[linear_sum_assignment(-rewards)].sum())


def test_at_most_one_false_atom_is_a_clique():
    rewards = np.random.default_rng(1).uniform(0.1, 1, (8, 8)).round(4)
    constraints = "-9 !on(r, c) ^ !on(r, d) ^ c != d\n-9 !on(r, c) ^ !on(s, c) ^ r != s"
    compiled = compile_assignment(rewards, constraints, sign="!")
    is_proved, score, _ = run_cardinality(compiled)
    assert is_proved
    assert score - get_uniform_score(compiled, 1) == pytest.approx(
        rewards[linear_sum_assignment(-rewards)].sum()
    )


def compile_random_network(seed):
    generator = random.Random(seed)

    def draw_weight(low, high):
        return f"{generator.uniform(low, high):.3f}"

    is_categorical = seed % 3 == 0
    row_count, column_count = (6, 4) if is_categorical else (2, 8)
    atoms = [f"on(R{r}, C{c})" for r, c in product(range(row_count), range(column_count))]
    clique = "on(r, c) ^ on(s, c) ^ r != s" if is_categorical else "on(r, c) ^ on(r, d) ^ c != d"
    rules = [f"!({clique})." if seed % 4 == 0 else f"{draw_weight(-1, -0.1)} {clique}"]
    rules += [f"{draw_weight(-1, 3)} {atom}" for atom in atoms]
    rules += [f"{draw_weight(-2, 2)} {atoms[0]} ^ {atoms[-1]}"]
    for _ in range(6):
        literals = [generator.choice(["", "!"]) + atom for atom in generator.sample(atoms, 2)]
        rules.append(f"{draw_weight(-3, 3)} {' v '.join(literals)}")
    rules.append(f"{draw_weight(0, 3)} {' v '.join(generator.sample(atoms, 3))}")
    if seed % 2:  # too wide for a table, so these are gates
        rules.append(f"{draw_weight(-4, 1)} EXIST r, c on(r, c)")
        rules.append(f"{draw_weight(-4, 4)} ATMOST 3 r, c on(r, c)")
    argument = "col?" if is_categorical else "col"
    return compile_network(declare_grid(row_count, column_count, argument) + "\n".join(rules))


def test_random_networks_match_cpsat(monkeypatch):
    monkeypatch.setattr(cardinality, "_is_candidate", lambda *_: True)
    monkeypatch.setattr(cardinality, "_MIN_COVERED_FRACTION", 0.0)
    proof_counts = {0.005: 0, 0.3: 0}  # by effort; the lower one allows only the root LP
    monkeypatch.setattr(cardinality, "_MAX_ROWS", np.inf)
    for seed in range(24):
        compiled = compile_random_network(seed)
        [expected] = compiled.run_solver(CpSatSolver(), Budget(Deadline())).score
        for effort in proof_counts:
            is_proved, score, bound = run_cardinality(compiled, Budget(Deadline(), effort))
            assert score - 1e-9 <= expected <= bound + 1e-9 < np.inf, (seed, effort)
            assert is_proved == (score == bound)
            proof_counts[effort] += is_proved
    assert proof_counts[0.005] < proof_counts[0.3] >= 20


def test_attractive_clique_is_declined():
    rules = declare_grid(1, 30) + "0.5 on(r, c) ^ on(r, d) ^ c != d"
    assert run_cardinality(compile_network(rules)) == (False, -np.inf, np.inf)


def test_clique_with_random_signs_is_declined():
    weights = np.random.default_rng(2).uniform(-1, 1, (30, 30)).round(3)
    facts = "\n".join(f"w(C{c}, C{d}) = {w}" for (c, d), w in np.ndenumerate(weights) if c < d)
    rules = "observed w(col, col): real\n1.0 (on(r, c) ^ on(r, d)) * w(c, d)"
    compiled = compile_network(declare_grid(1, 30) + rules, facts)
    assert run_cardinality(compiled) == (False, -np.inf, np.inf)


def test_expired_deadline_leaves_the_result_unchanged():
    compiled = compile_network(declare_grid(1, 30) + "-1 on(r, c) ^ on(r, d) ^ c != d\n5 on(r, c)")
    expected = pytest.approx(get_uniform_score(compiled, 0) + 9)  # max of 5 n - n (n - 1)
    assert run_cardinality(compiled) == (True, expected, expected)
    assert run_cardinality(compiled, Budget(Deadline(0))) == (False, -np.inf, np.inf)
