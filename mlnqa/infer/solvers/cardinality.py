"""MAP inference for components dominated by cliques of repulsive pairwise factors.

The pairwise relaxation of a soft or hard "at most one" is loose: setting every literal to 1/2
costs nothing. A clique of n true literals costs `weight * n * (n - 1) / 2`, which is convex in n,
so an LP represents it without that gap (Noessner, Niepert and Stuckenschmidt, 2013).
"""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials, get_factor_table
from mlnqa.infer.assignment import (
    Assignment,
    compute_scale,
    compute_score,
    get_nodes,
    get_variables,
    load_state,
    run_icm,
)
from mlnqa.infer.base import Budget, MapResult
from mlnqa.infer.solvers.cardinality_cliques import (
    Clique,
    Penalties,
    decompose_factors,
    extract_cliques,
)
from mlnqa.infer.tolerance import compute_tolerances
from mlnqa.utils.arrays import FloatArray, IntArray, compute_offsets, concatenate_ranges
from mlnqa.utils.jit.compiler import kernel

if TYPE_CHECKING:
    from mlnqa.infer.solvers.cardinality_program import CountProgram

_MIN_FACTORS = 100  # CP-SAT proves smaller components quickly
_MIN_FACTORS_PER_VARIABLE = 2
_SAMPLE_SIZE = 8  # factors inspected before any work that is linear in the component
_MIN_CLIQUE_SIZE = 4
_MIN_COVERED_FRACTION = 0.5  # see `_compute_coverage`
# Work limits at effort 1.
_MAX_CELLS = 4_000_000
_MAX_PENALTIES = 500_000
_MAX_ROWS = 50_000
_MAX_WORK = 400_000  # over all LPs: a row or a column of each solve is one unit, about 5 us
_WORK_PER_SOLVE = 4_000
_WORK_PER_ITERATION = 10


def solve_with_cardinality(
    graph: FactorGraph,
    potentials: LogPotentials,
    component: int,
    budget: Budget,
    assignment: Assignment,
    result: MapResult,
) -> bool:
    """Improve `result` for `component` in place. Return whether that proved it optimal."""
    if not (
        _is_candidate(graph, potentials, component) and budget.deadline.get_remaining_seconds()
    ):
        return False
    parts = graph.components
    nodes = parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]
    program = _build_program(graph, potentials, component, nodes, budget)
    if program is None:
        return False
    [tolerance] = compute_tolerances(graph, potentials, component, component + 1)
    sizes = graph.size[nodes]
    starts = compute_offsets(sizes)[:-1]

    def update_incumbent(values: FloatArray) -> float:
        assignment.state[nodes] = np.lexsort((-values, np.repeat(starts, sizes)))[starts] - starts
        score = _improve_state(graph, potentials, assignment, component)
        if score > result.score[component]:
            result.score[component], result.state[nodes] = score, assignment.state[nodes]
        return float(result.score[component] + tolerance)

    bound = min(_run_search(program, sizes, budget, update_incumbent), result.bound[component])
    score = result.score[component]
    if bound > -np.inf or score > -np.inf:  # unsatisfiability is left to an exact solver
        result.bound[component] = score if bound <= score + tolerance else bound
    return bool(result.bound[component] == score)


def _run_search(
    program: CountProgram,
    sizes: IntArray,
    budget: Budget,
    update_incumbent: Callable[[FloatArray], float],
) -> float:
    """Run best-first branch and bound; return the largest bound of an unpruned subproblem.

    `update_incumbent` rounds an LP solution, and returns the bound at or below which to prune.
    SciPy's `milp` is unsuitable: its root node has no work limit, and it can print to stdout.
    """
    deadline, remaining_work = budget.deadline, min(_MAX_WORK * budget.effort, 2.0**31)
    node_of_literal = np.repeat(np.arange(len(sizes)), sizes)
    sequence = itertools.count(0, -1)  # the newest subproblem wins a tie
    queue, cutoff = [(-math.inf, next(sequence), program.is_allowed)], -math.inf
    while queue and -queue[0][0] > cutoff:
        negated_bound, _, is_allowed = queue[0]
        if remaining_work <= 0 or not deadline.get_remaining_seconds():
            return -negated_bound
        iteration_limit = math.ceil(remaining_work / _WORK_PER_ITERATION)
        relaxation = program.solve_relaxation(is_allowed, iteration_limit, deadline)
        if relaxation is None:
            return -negated_bound
        heapq.heappop(queue)
        remaining_work -= _WORK_PER_SOLVE + program.row_count + program.column_count
        remaining_work -= _WORK_PER_ITERATION * relaxation.iteration_count
        if relaxation.bound <= cutoff:
            continue
        values, bound = relaxation.values, min(relaxation.bound, -negated_bound)
        cutoff = update_incumbent(values)
        is_allowed = is_allowed & (relaxation.bound - relaxation.reduced_costs > cutoff)
        state_counts = np.bincount(node_of_literal[is_allowed], minlength=len(sizes))
        if bound <= cutoff or not state_counts.all():
            continue
        is_free = is_allowed & (state_counts[node_of_literal] > 1)
        if not is_free.any():  # a single state remains
            cutoff = update_incumbent(is_allowed * 1.0)
            continue
        literal = np.where(is_free, abs(values - 0.5), np.inf).argmin()
        is_literal = np.arange(len(values)) == literal
        is_sibling = (node_of_literal == node_of_literal[literal]) & ~is_literal
        for is_excluded in (is_literal, is_sibling):
            heapq.heappush(queue, (-bound, next(sequence), is_allowed & ~is_excluded))
    return -math.inf


def _is_candidate(graph: FactorGraph, potentials: LogPotentials, component: int) -> bool:
    """Return whether `component` is dense, and most sampled factors are sparse pair penalties."""
    parts = graph.components
    first, last = parts.factor_starts[component : component + 2].tolist()
    variable_count = parts.variable_ends[component] - parts.node_starts[component]
    if last - first < max(_MIN_FACTORS, _MIN_FACTORS_PER_VARIABLE * variable_count):
        return False
    mismatch_count = 0
    for index in range(_SAMPLE_SIZE):
        factor = first + (2 * index + 1) * (last - first) // (2 * _SAMPLE_SIZE)
        table = get_factor_table(graph, potentials, factor)[1]
        penalty_count = np.count_nonzero(table < potentials.highest[graph.factor_table[factor]])
        mismatch_count += int(table.ndim != 2 or penalty_count >= sum(table.shape))
        if mismatch_count > _SAMPLE_SIZE // 2:
            return False
    return True


def _build_program(
    graph: FactorGraph, potentials: LogPotentials, component: int, nodes: IntArray, budget: Budget
) -> CountProgram | None:
    """Return None if `component` exceeds a work limit, or cliques cover too few penalties."""
    factors = np.arange(*graph.components.factor_starts[component : component + 2])
    tables, arities = graph.factor_table[factors], np.diff(graph.edge_starts)[factors]
    cell_counts = (graph.layout_starts[tables + 1] - graph.layout_starts[tables]) // arities
    if cell_counts.sum() > _MAX_CELLS * budget.effort:
        return None
    sizes = graph.size[nodes]
    first_literal = np.zeros(len(graph.size), int)
    first_literal[nodes] = compute_offsets(sizes)[:-1]
    scores = potentials.unary[concatenate_ranges(graph.start[nodes], sizes)]
    pairs, *conjunctions = decompose_factors(graph, potentials, factors, first_literal, scores)
    penalty_count = sum(len(penalties.weights) for penalties in (pairs, *conjunctions))
    if penalty_count > _MAX_PENALTIES * budget.effort:
        return None
    cliques, residual = extract_cliques(pairs, budget.deadline)
    if _compute_coverage(cliques, [pairs, *conjunctions]) < _MIN_COVERED_FRACTION:
        return None
    # Importing SciPy's optimizers takes longer than most solves.
    from mlnqa.infer.solvers.cardinality_program import CountProgram

    program = CountProgram(scores, sizes)
    implications = program.add_gates(graph, component, first_literal)
    for penalties in (residual, *conjunctions):
        program.add_penalties(penalties)
    for clique in cliques:
        implied = set.intersection(*(implications.get(own, set()) for own in clique.literals))
        program.add_clique(clique, min(implied, key=lambda own: (scores[own], own), default=None))
    return program if program.row_count <= _MAX_ROWS * budget.effort else None


def _compute_coverage(cliques: list[Clique], penalties: list[Penalties]) -> float:
    """Return the fraction of the weight of `penalties` that is in large `cliques`.

    A hard penalty counts as the largest soft weight.
    """
    weights = np.concatenate([own.weights for own in penalties])
    max_weight = weights[weights < np.inf].max(initial=0.0) or 1.0
    covered_weight = sum(
        min(clique.weight, max_weight) * math.comb(len(clique.literals), 2)
        for clique in cliques
        if len(clique.literals) >= _MIN_CLIQUE_SIZE
    )
    return float(covered_weight / (weights.clip(max=max_weight).sum() or 1.0))


@kernel
def _improve_state(
    graph: FactorGraph, potentials: LogPotentials, assignment: Assignment, component: int
) -> float:
    """Move the variables' states in `assignment` to a local maximum, and return its score."""
    load_state(graph, assignment, get_nodes(graph, component), assignment.state)
    scale = compute_scale(graph, potentials, component)
    run_icm(graph, potentials, assignment, get_variables(graph, component), scale)
    return compute_score(graph, potentials, assignment, component)
