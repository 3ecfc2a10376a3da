import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlnqa.errors import UnsatisfiableError
from mlnqa.ground import active_set, tables
from mlnqa.infer.pipeline import (
    MarginalOptions,
    SolverOptions,
    estimate_marginals,
    explain,
    solve_map,
    to_pgmpy,
)
from tests.engine.networks import RandomCase
from tests.engine.oracle import Oracle, get_true_atoms, get_values_by_atom

seeds = st.integers(0, 10**6)


def find_satisfiable_case(seed):
    """Return the first case from `seed` whose examples are satisfiable, and their oracles."""
    while True:
        case = RandomCase(seed)
        oracles = [Oracle(case.program, case.evidence, case.weights, k) for k in range(2)]
        if all(oracle.scores.max() > -np.inf for oracle in oracles):
            return case, oracles
        seed += 10**6


def check_map_state(seed, solver="auto"):
    case = RandomCase(seed)
    problem = case.program, case.evidence, case.weights
    oracles = [Oracle(*problem, example) for example in range(2)]
    if any(oracle.scores.max() == -np.inf for oracle in oracles):
        with pytest.raises(UnsatisfiableError):
            solve_map(*problem, SolverOptions(solver=solver))
        return
    solution = solve_map(*problem, SolverOptions(solver=solver))
    assert solution.optimal.all()
    for example, oracle in enumerate(oracles):
        actual = oracle.score(get_true_atoms(case.program, case.evidence, solution, example))
        assert actual == pytest.approx(oracle.scores.max(), abs=1e-8), case.text


def check_marginals(seed, sampling, tolerance):
    case, oracles = find_satisfiable_case(seed)
    actual = estimate_marginals(case.program, case.evidence, case.weights, sampling)
    for example, oracle in enumerate(oracles):
        probabilities = get_values_by_atom(
            case.program, case.evidence, actual.get_probabilities, example
        )
        assert probabilities == pytest.approx(oracle.marginals(), abs=tolerance), case.text
    return actual


@pytest.mark.parametrize("solver", ["auto", "cpsat"])
@settings(max_examples=120)
@given(seeds)
def test_map_state_matches_brute_force(solver, seed):
    check_map_state(seed, solver)


@settings(max_examples=80)
@given(seeds)
def test_map_state_with_gates_matches_brute_force(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "MAX_CELLS", 0)
        check_map_state(seed)


@settings(max_examples=80)
@given(seeds)
def test_cutting_planes_match_brute_force(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(active_set, "MIN_LAZY_SUBSTITUTIONS", 0)
        patch.setattr(active_set, "_MAX_EAGER_SUBSTITUTIONS", 0)
        check_map_state(seed)


@settings(max_examples=100)
@given(seeds)
def test_elimination_matches_brute_force(seed):
    assert check_marginals(seed, MarginalOptions(), 1e-9).exact.all()


@settings(max_examples=30)
@given(seeds)
def test_gibbs_matches_brute_force(seed):
    assert check_marginals(seed, MarginalOptions(inference="sampling"), 0.02).converged.all()


@settings(max_examples=40)
@given(seeds)
def test_explanation_loss_equals_max_marginal_difference(seed):
    case, [oracle, _] = find_satisfiable_case(seed)
    for atom in oracle.atoms[:: max(len(oracle.atoms) // 2, 1)]:
        actual = explain(case.program, case.evidence.example(0), case.weights, *atom)
        other = oracle.scores[oracle.truth[atom] != actual.value].max()
        assert actual.loss == pytest.approx(oracle.scores.max() - other, abs=1e-8)
        if other > -np.inf:
            assert sum(reason.score for reason in actual.reasons) == pytest.approx(actual.loss)


@settings(max_examples=40)
@given(seeds)
def test_log_odds_sign_matches_map_state(seed):
    case, _ = find_satisfiable_case(seed)
    solution = solve_map(case.program, case.evidence, case.weights)
    true = get_true_atoms(case.program, case.evidence, solution)
    for atom, odds in get_values_by_atom(
        case.program, case.evidence, solution.compute_log_odds
    ).items():
        assert odds >= 0 if atom in true else odds <= 0


@settings(max_examples=15)
@given(seeds)
def test_pgmpy_export_preserves_marginals(seed):
    from pgmpy.inference import VariableElimination

    case, [oracle, _] = find_satisfiable_case(seed)
    inference = VariableElimination(to_pgmpy(case.program, case.evidence.example(0), case.weights))
    for (name, arguments), expected in list(oracle.marginals().items())[::3]:
        mass = inference.query([f"{name}({', '.join(arguments)})"], show_progress=False).values
        assert mass[1] / mass.sum() == pytest.approx(expected, abs=1e-9)
