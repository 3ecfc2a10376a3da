"""The converged dual bound and the residual search on large grids, against dynamic programming."""

import itertools

import numpy as np
import pytest

from mlnqa.ground import Grounder
from mlnqa.infer.base import Budget, MapResult
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.elimination.factor_tables import FactorTables
from mlnqa.infer.solvers.auto import AutoSolver
from mlnqa.infer.solvers.branch_and_bound import create_workspace, run_branch_and_bound
from mlnqa.infer.solvers.residual import solve_residual
from tests.engine.networks import parse_weighted_problem

WIDTH, HEIGHT, LABEL_COUNT = 4, 500, 3
RULES = """
label = {0, 1, 2}
observed bias(node, label): real
observed edge(node, node): real
observed guarded(node, node)
hidden tag(node, label!)
1 bias(i, l) * tag(i, l)
1 edge(i, j) * (tag(i, l) ^ tag(j, l))
guarded(i, j) => !(tag(i, 0) ^ tag(j, 1)).
"""


def create_grid(seed, repulsive_fraction, hard_fraction):
    """Return a compiled Potts grid."""
    generator, nodes = np.random.default_rng(seed), np.arange(WIDTH * HEIGHT).reshape(-1, WIDTH)
    biases = generator.normal(size=(nodes.size, LABEL_COUNT))
    facts = [f"{bias:.4f} bias({i}, {label})" for (i, label), bias in np.ndenumerate(biases)]
    for line in (*nodes, *nodes.T):
        for edge in itertools.pairwise(line.tolist()):
            sign = -1 if generator.random() < repulsive_fraction else 1
            facts.append(f"{sign * generator.uniform(0.5, 2):.4f} edge{edge}")
            if generator.random() < hard_fraction:
                facts.append(f"guarded{edge}")
    program, evidence, weights = parse_weighted_problem(RULES, "\n".join(facts))
    return CompiledNetwork(Grounder(program, evidence).build_network(), weights)


def compute_optimum(factors):
    """Eliminate the nodes in index order, which is row by row."""
    buckets, optimum = {}, 0.0
    for scope, table in factors:
        buckets.setdefault(min(scope), []).append((scope, table))
    for node in sorted(buckets):
        union, total = sorted({other for scope, _ in buckets[node] for other in scope}), 0.0
        assert len(union) <= WIDTH + 1
        for scope, table in buckets[node]:
            shape = [LABEL_COUNT if other in scope else 1 for other in union]
            total = total + table.transpose(np.argsort(scope)).reshape(shape)
        if len(union) > 1:
            buckets[union[1]].append((union[1:], total.max(0)))
        else:
            optimum += total.max()
    return optimum


def run_search(compiled, work_limit):
    workspace = create_workspace(compiled.graph)
    limits, signals = np.array([work_limit]), np.zeros(2, np.int64)
    run_branch_and_bound(compiled.graph, compiled.potentials, workspace, 0, 1, limits, 0, signals)
    return workspace.dual, MapResult(workspace.best, workspace.score, workspace.bound)


def check_result(compiled, result):
    """Assert that the score is that of the state, and that score and bound enclose the optimum."""
    factors = FactorTables(compiled.graph, compiled.potentials).add(0).factors
    score = sum(table[tuple(result.state[list(scope)])] for scope, table in factors)
    assert result.score[0] == pytest.approx(score, abs=1e-7)
    assert score - 1e-7 <= compute_optimum(factors) <= result.bound[0] + 1e-7


@pytest.mark.parametrize("hard_fraction", [0, 0.1])
@pytest.mark.parametrize("work_limit", [1e6, 1e7, 1e8])
def test_bound_is_valid_at_any_work_limit(hard_fraction, work_limit):
    compiled = create_grid(0, 0.2, hard_fraction)
    check_result(compiled, run_search(compiled, work_limit)[1])


@pytest.mark.parametrize("hard_fraction", [0, 0.1])
def test_residual_search_closes_the_gap_of_a_frustrated_grid(hard_fraction):
    compiled = create_grid(0, 0.03, hard_fraction)
    dual, result = run_search(compiled, 5e7)
    assert result.bound[0] > result.score[0]
    budget = Budget(Deadline())
    solve_residual(compiled.graph, compiled.potentials, dual, 0, budget, AutoSolver(), result)
    assert result.bound[0] == result.score[0]
    check_result(compiled, result)
