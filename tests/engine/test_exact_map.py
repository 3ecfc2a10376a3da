"""Minimum cut against elimination, and the default solver's choice of exact methods."""

import numpy as np
import pytest

from mlnqa.ground.potentials import get_factor_table
from mlnqa.infer.base import Budget
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.elimination.map import EliminationSolver
from mlnqa.infer.solvers.auto import AutoSolver
from mlnqa.infer.solvers.min_cut import MinCutSolver
from tests.engine.networks import parse_weighted_problem
from tests.engine.test_elimination import compile_network, enumerate_scores, list_components

BUDGET = Budget(Deadline())
GRID_RULES = """
observed Field(pixel): real
observed Coupling(pixel, pixel): real
observed Implies(pixel, pixel)
observed Excludes(pixel, pixel)
observed Covers(pixel, pixel)
hidden On(pixel)
1 Field(p) * On(p)
1 Coupling(p, q) * (On(p) <=> On(q))
Implies(p, q) ^ On(p) => On(q).
Excludes(p, q) => !(On(p) ^ On(q)).
Covers(p, q) => On(p) v On(q).
"""


def compile_grid(seed, height, width, hard_fraction=0.0, frustrated=False):
    """Unless `frustrated`, the grid is attractive after flipping a random half of its pixels."""
    random = np.random.default_rng(seed)
    pixels = np.arange(height * width).reshape(height, width)
    signs = random.choice([-1, 1], pixels.size)
    # Odd seeds have integer scores, so that ties and zero capacities occur.
    fields = random.normal(size=pixels.size).round(0 if seed % 2 else 6)
    facts = [f"Field({pixel}) {field:f}" for pixel, field in enumerate(fields)]
    clamped = pixels[random.random(pixels.shape) < hard_fraction / 3]
    facts += [f"{random.choice(['', '!'])}On({pixel})" for pixel in clamped]
    tails, heads = np.append(pixels[:-1], pixels[:, :-1]), np.append(pixels[1:], pixels[:, 1:])
    for tail, head in zip(tails, heads, strict=True):
        sign = random.choice([-1, 1]) if frustrated else signs[tail] * signs[head]
        coupling = round(sign * random.exponential(), 0 if seed % 2 else 6)
        facts.append(f"Coupling({tail}, {head}) {coupling:f}")
        for scope in (f"{tail}, {head}", f"{head}, {tail}"):
            if random.random() < hard_fraction / 2:
                name = "Implies" if sign > 0 else random.choice(["Excludes", "Covers"])
                facts.append(f"{name}({scope})")
    return compile_network(*parse_weighted_problem(GRID_RULES, "\n".join(facts)))


def run_solver(solver, compiled, budget=BUDGET):
    return solver.solve_map(compiled.graph, compiled.potentials, list_components(compiled), budget)


@pytest.mark.parametrize("hard_fraction", [0.0, 0.2, 0.5])
def test_min_cut_matches_elimination_on_flipped_attractive_grids(hard_fraction):
    for seed in range(8):
        compiled = compile_grid(seed, 5, 20, hard_fraction)
        expected = run_solver(EliminationSolver(), compiled)
        actual = run_solver(MinCutSolver(), compiled)
        assert (expected.bound == expected.score).all()
        assert actual.score == pytest.approx(expected.score, abs=1e-9)
        feasible = expected.score > -np.inf
        assert (actual.bound == actual.score)[feasible].all()


def test_min_cut_is_exact_or_declines_on_random_tables():
    """Nodes have one to three feasible states; pairwise and ternary tables have hard cells."""
    rules = """
    label = {A, B, C}
    observed Pair(node, node): real
    observed Triple(node, node, node)
    hidden Tag(node, label!)
    1 Pair(p, q) * (Tag(p, a) ^ Tag(q, a))
    1 Triple(p, q, r) ^ Tag(p, a) ^ Tag(q, a) => Tag(r, a)
    """
    facts = [f"Pair({node}, {(node + 1) % 5}) {node + 1}" for node in range(5)]
    compiled = compile_network(
        *parse_weighted_problem(rules, "\n".join([*facts, "Triple(0, 2, 3)"]))
    )
    random, potentials = np.random.default_rng(0), compiled.potentials
    solved_count = declined_count = 0
    for _ in range(1000):
        for scores in (potentials.unary, potentials.layouts):
            scores[:] = random.integers(-3, 4, len(scores))
        potentials.layouts[random.random(len(potentials.layouts)) < 0.2] = -np.inf
        for scores in potentials.unary.reshape(-1, 3):
            scores[random.permutation(3)[: random.choice(3, p=[0.02, 0.7, 0.28])]] = -np.inf
        result = run_solver(MinCutSolver(), compiled)
        for component in list_components(compiled):
            if result.bound[component] == np.inf:
                declined_count += 1
                continue
            states, scores = enumerate_scores(compiled, component)
            selected = np.all([row == result.state[node] for node, row in states.items()], axis=0)
            assert result.score[component] == pytest.approx(scores.max())
            assert scores.max() > -np.inf
            assert scores[selected] == pytest.approx([scores.max()])
            solved_count += 1
    assert solved_count > 200
    assert declined_count > 200


def test_min_cut_declines_a_frustrated_grid():
    result = run_solver(MinCutSolver(), compile_grid(0, 6, 6, frustrated=True))
    assert (result.score.tolist(), result.bound.tolist()) == ([-np.inf], [np.inf])


def test_default_solver_proves_a_wide_attractive_grid():
    compiled = compile_grid(0, 50, 50)
    result = run_solver(AutoSolver(), compiled, Budget(Deadline(), effort=0.01, prove=False))
    assert result.bound.tolist() == result.score.tolist()


def test_default_solver_proves_a_long_frustrated_grid():
    compiled = compile_grid(0, 4, 500, frustrated=True)
    result = run_solver(AutoSolver(), compiled, Budget(Deadline(), prove=False))
    assert result.bound.tolist() == result.score.tolist()
    assert result.score == pytest.approx(run_solver(EliminationSolver(), compiled).score)


def test_expired_deadline_leaves_a_feasible_state():
    result = run_solver(AutoSolver(), compile_grid(0, 75, 75), Budget(Deadline(0)))
    assert np.isfinite(result.score).all()
    assert (result.bound > result.score).any()


def test_default_solver_matches_viterbi_on_a_chain_with_sparse_evidence():
    rules = """
    observed Next(step, step)
    observed Press(step)
    observed Release(step)
    hidden On(step)
    3 Next(t, u) => (On(t) <=> On(u))
    2 Press(t) => On(t)
    2 Release(t) => !On(t)
    """
    events = np.random.default_rng(0).choice(["", "Press", "Release"], 3000, p=[0.9, 0.05, 0.05])
    facts = [f"Next({step}, {step + 1})" for step in range(len(events) - 1)]
    facts += [f"{event}({step})" for step, event in enumerate(events) if event]
    compiled = compile_network(*parse_weighted_problem(rules, "\n".join(facts)))
    result = run_solver(AutoSolver(), compiled)

    costs = np.zeros(2)  # the minimum violated weight, by the state of the last step
    for event in events:
        costs = np.minimum(costs, costs[::-1] + 3) + 2 * (event == np.array(["Press", "Release"]))
    assert result.bound.tolist() == result.score.tolist()
    assert result.score.tolist() == [-costs.min()]


def test_default_solver_returns_a_consistent_state_after_every_stage():
    """A frustrated grid with hard factors, too wide for elimination."""
    compiled = compile_grid(0, 30, 30, hard_fraction=0.05, frustrated=True)
    result = run_solver(AutoSolver(), compiled, Budget(Deadline(), effort=0.05, prove=False))
    graph, potentials = compiled.graph, compiled.potentials
    expected = potentials.unary[graph.start[:-1] + result.state].sum()
    for factor in range(len(graph.factor_table)):
        scope, table = get_factor_table(graph, potentials, factor)
        expected += table[tuple(result.state[scope])]
    assert np.isfinite(expected)
    assert result.score.sum() == pytest.approx(expected)
    assert result.bound.sum() > result.score.sum()


def test_default_solver_proves_a_wide_grid_with_few_frustrated_edges():
    compiled = compile_grid(0, 40, 40)
    graph, potentials = compiled.graph, compiled.potentials
    for factor in range(0, len(graph.factor_table), 97):
        first, last = graph.layout_starts[graph.factor_table[factor] :][:2]
        potentials.layouts[first:last] = potentials.layouts[first:last].reshape(-1, 2)[:, ::-1].flat
    assert run_solver(MinCutSolver(), compiled).bound.max() == np.inf
    result = run_solver(AutoSolver(), compiled)
    assert result.bound.tolist() == result.score.tolist()
