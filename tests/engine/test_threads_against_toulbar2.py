import numpy as np
import pytest

from mlnqa.infer.pipeline import SolverOptions, solve_map
from scripts.planted_threads import (
    WEIGHTS,
    Planted,
    paper_spelling,
    plain_spelling,
    score_of,
    toulbar2_problem,
)
from tests.engine.networks import parse_weighted_problem, solve_text

CONTRARY = {"similar": -0.3, "transitive": 0.6, "equivalent": -0.1}  # a far looser relaxation


def scores(answers, weights, spelling=paper_spelling, noise=1.0, **search):
    """The score of our world on tables made without the engine, our gap, and those tables."""
    thread = Planted.draw(answers, np.random.default_rng(answers), noise)
    solution, atoms = solve_text(spelling(**weights), thread.evidence(), **search)
    tables = thread.tables(**weights)
    return score_of(tables, thread.state(atoms)), solution.gap[0], tables


def optimum(tables):
    return score_of(tables, toulbar2_problem(tables).Solve()[0])


@pytest.mark.parametrize("spelling", [paper_spelling, plain_spelling])
@pytest.mark.parametrize(
    ("solver", "answers", "weights"),
    [
        *(("auto", answers, WEIGHTS) for answers in (2, 5, 10, 15, 20)),
        *(("auto", answers, CONTRARY) for answers in (6, 9)),
        ("cpsat", 8, WEIGHTS),
        ("cpsat", 6, CONTRARY),
    ],
)
def test_map_score_matches_toulbar2(spelling, solver, answers, weights):
    score, gap, tables = scores(answers, weights, spelling, solver=solver)
    assert (score, gap) == (pytest.approx(optimum(tables), abs=1e-6), 0)


def test_interrupted_solver_bounds_optimum():
    score, gap, tables = scores(9, CONTRARY, effort=1e-5)
    assert gap > 0
    assert -np.inf < score <= optimum(tables) + 1e-9 <= score + gap


def test_solver_returns_feasible_state_on_timeout():
    score, gap, _ = scores(30, CONTRARY, time_limit=1e-6)
    assert score > -np.inf and 0 < gap < np.inf


def test_map_score_exceeds_planted_baseline():
    thread = Planted.draw(40, np.random.default_rng(40))
    score, _, tables = scores(40, WEIGHTS, effort=0.2)
    answers = thread.answers > 0
    unrelated = [7 * (answers[i] and answers[j]) for i, j in thread.pair_scores]
    assert score > score_of(tables, [*answers.astype(int), *unrelated])


def test_solver_is_deterministic():
    thread = Planted.draw(24, np.random.default_rng(0))
    program, evidence, weights = parse_weighted_problem(
        paper_spelling(**CONTRARY), thread.evidence()
    )
    first, second = (
        solve_map(program, evidence, weights, SolverOptions(effort=0.01)) for _ in "12"
    )
    assert first.gap[0] > 0
    assert first.gap == second.gap and np.array_equal(first.state, second.state)
