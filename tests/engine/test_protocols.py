import numpy as np
import pytest

from mlnqa.errors import LimitError
from mlnqa.infer.base import MapResult
from mlnqa.infer.marginals import elimination
from mlnqa.infer.pipeline import MarginalOptions, estimate_marginals
from mlnqa.infer.solvers import SOLVERS
from mlnqa.infer.solvers.auto import AutoSolver
from mlnqa.learn.pipeline import TrainingOptions, learn_weights
from tests.engine.exhaustive_solver import ExhaustiveSolver
from tests.engine.networks import parse_problem, parse_weighted_problem, solve_text

RULES = "hidden P(thing)\nhidden Q(thing)\n2 P(A)\n-1 Q(x)\n3 P(x) => Q(x)"


@pytest.mark.parametrize("solver", ["exhaustive", ExhaustiveSolver(), AutoSolver()])
def test_solver_by_name_or_instance_finds_map_state(monkeypatch, solver):
    monkeypatch.setitem(SOLVERS, "exhaustive", "tests.engine.exhaustive_solver:ExhaustiveSolver")
    for rules, expected in ((RULES, {"P(A)", "Q(A)"}), (RULES + "\n!Q(A).", set())):
        solution, atoms = solve_text(rules, solver=solver)
        assert solution.optimal.all()
        assert atoms == expected


def test_solver_without_feasible_state_raises_limit_error():
    class TimedOutSolver:
        def solve_map(self, graph, potentials, components, budget):
            bound = np.full(len(components), np.inf)
            return MapResult(np.zeros(len(graph.size), np.int32), -bound, bound)

    with pytest.raises(LimitError, match="no feasible assignment"):
        solve_text(RULES, solver=TimedOutSolver())


def test_skipped_component_goes_to_next_estimator(monkeypatch):
    monkeypatch.setattr(elimination, "MAX_CLIQUE_CELLS", 1)
    [methods] = estimate_marginals(*parse_weighted_problem(RULES)).methods
    assert "elimination" not in methods
    with pytest.raises(LimitError, match="elimination"):
        estimate_marginals(*parse_weighted_problem(RULES), MarginalOptions(inference="elimination"))


def test_learner_instance_supplies_weights():
    class ShiftLearner:
        def fit_weights(self, problem):
            return problem.prior + problem.options.rate

    weights = learn_weights(
        *parse_problem("hidden P(thing)\n1 P(x)", "P(A)"),
        TrainingOptions(method=ShiftLearner(), rate=2),
    )
    assert [value for _, _, value in weights.items()] == [3]
