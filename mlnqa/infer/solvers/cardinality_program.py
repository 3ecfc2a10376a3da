"""The linear program of a component, with one convex count term per clique."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import csr_array

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.state_sets import contains_states
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.solvers.cardinality_cliques import Clique, Penalties
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges

_INFEASIBLE = 2  # a status of `linprog`
_MAX_COST = 1e6  # the objective is scaled to this, so HiGHS's absolute tolerances are negligible


class Relaxation(NamedTuple):
    values: FloatArray  # by literal
    bound: float  # -inf if the LP is infeasible
    reduced_costs: FloatArray  # by literal: where it is true, the score is this far below `bound`
    iteration_count: int


class CountProgram:
    """Maximizes `objective @ x` over x in [0, 1]. The first columns are the literals.

    The first rows are equalities, one per node; the others are upper bounds.
    """

    def __init__(self, scores: FloatArray, sizes: IntArray) -> None:
        """`scores` is by literal, -inf for an infeasible one; `sizes` is by node."""
        self.is_allowed = scores > -np.inf
        self.node_count, self.column_count, self.row_count = len(sizes), 0, 0
        self._scores: list[FloatArray] = []
        self._limits: list[FloatArray] = []
        self._entries: list[tuple[IntArray, IntArray, FloatArray]] = []
        literals = self._add_columns(np.where(self.is_allowed, scores, 0.0))
        self._add_entries(np.repeat(self._add_rows(np.ones(len(sizes))), sizes), literals, 1.0)

    def _add_rows(self, limits: FloatArray) -> IntArray:
        self._limits.append(limits)
        self.row_count += len(limits)
        return np.arange(self.row_count - len(limits), self.row_count)

    def _add_columns(self, scores: FloatArray) -> IntArray:
        self._scores.append(scores)
        self.column_count += len(scores)
        return np.arange(self.column_count - len(scores), self.column_count)

    def _add_entries(
        self, rows: IntArray, columns: IntArray | int, values: FloatArray | float
    ) -> None:
        entries = [array.ravel() for array in np.broadcast_arrays(rows, columns, values)]
        self._entries.append((entries[0], entries[1], entries[2]))

    def add_penalties(self, penalties: Penalties) -> None:
        """Add a row per conjunction, with a slack column at the cost of its weight if soft."""
        count, arity = penalties.literals.shape
        rows, is_soft = self._add_rows(np.full(count, arity - 1.0)), penalties.weights < np.inf
        self._add_entries(rows[:, None], penalties.literals, 1.0)
        self._add_entries(rows[is_soft], self._add_columns(-penalties.weights[is_soft]), -1.0)

    def add_clique(self, clique: Clique, indicator: int | None) -> None:
        """Add the cost of the count: the true literal after k others costs k times the weight.

        `indicator` is a literal that each literal of `clique` implies. It bounds each increment
        of the count (a perspective formulation), which tightens the relaxation.
        """
        increment_count = len(clique.literals) if clique.weight < math.inf else 1
        costs = np.append(0.0, -clique.weight * np.arange(1, increment_count))
        row, increments = self._add_rows(np.zeros(1)), self._add_columns(costs)
        self._add_entries(row, np.array(clique.literals), 1.0)
        self._add_entries(row, increments, -1.0)
        if indicator is not None:
            rows = self._add_rows(np.zeros(increment_count))
            self._add_entries(rows, increments, 1.0)
            self._add_entries(rows, indicator, -1.0)

    def add_gates(
        self, graph: FactorGraph, component: int, first_literal: IntArray
    ) -> dict[int, set[int]]:
        """Add the constraints of the gates of `component`. `first_literal` is indexed by node.

        Return, by literal, the literals that these constraints make it imply.
        """
        source = graph.rows
        first, last = graph.components.row_starts[component : component + 2]
        term_counts = np.diff(source.starts[first : last + 1])
        rows = np.repeat(self._add_rows(-1.0 * source.lower_bound[first:last]), term_counts)
        is_binary_clause = (term_counts == 2) & (source.lower_bound[first:last] == 1)
        terms = np.arange(source.starts[first], source.starts[last])
        sizes = graph.size[source.node[terms]]
        states = concatenate_ranges(np.zeros_like(sizes), sizes)
        rows, terms, is_binary_clause, sizes = (
            np.repeat(values, sizes)
            for values in (rows, terms, np.repeat(is_binary_clause, term_counts), sizes)
        )
        is_member = contains_states(source.states[terms], states, sizes)
        literals = first_literal[source.node[terms]] + states
        coefficients = -1.0 * source.coefficient[terms]
        self._add_entries(rows[is_member], literals[is_member], coefficients[is_member])

        # A constraint's last term is one state of its gate.
        is_gate_term = terms + 1 == source.starts[first + 1 + rows - rows[:1]]
        gate_literal = np.zeros(self.row_count, int)
        gate_literal[rows[is_gate_term & is_member]] = literals[is_gate_term & is_member]
        is_premise = is_binary_clause & ~is_gate_term & ~is_member
        implications: dict[int, set[int]] = {}
        for premise, conclusion in zip(
            literals[is_premise].tolist(), gate_literal[rows[is_premise]].tolist(), strict=True
        ):
            implications.setdefault(premise, set()).add(conclusion)
        return implications

    @cached_property
    def _arrays(self) -> tuple[FloatArray, csr_array, FloatArray, float]:
        """The objective, the matrix, the row limits, and the score of one unit of HiGHS's cost."""
        rows, columns, values = map(np.concatenate, zip(*self._entries, strict=True))
        matrix = csr_array((values, (rows, columns)), (self.row_count, self.column_count))
        objective = np.concatenate(self._scores)
        unit = 2.0 ** math.frexp(abs(objective).max() / _MAX_COST)[1]
        return objective, matrix, np.concatenate(self._limits), unit

    def solve_relaxation(
        self, is_allowed: BoolArray, iteration_limit: int, deadline: Deadline
    ) -> Relaxation | None:
        """Solve the LP over the literals in `is_allowed`. Return None if it reaches a limit."""
        objective, matrix, limits, unit = self._arrays
        literal_count, split = len(is_allowed), self.node_count
        upper_bounds = np.append(is_allowed, np.ones(self.column_count - literal_count))
        solve = partial(
            linprog,
            -objective / unit,
            matrix[split:],
            limits[split:],
            matrix[:split],
            limits[:split],
            np.column_stack([np.zeros(self.column_count), upper_bounds]),
            method="highs-ds",
            options={"maxiter": iteration_limit, "time_limit": deadline.get_remaining_seconds()},
        )
        outcome = deadline.run(lambda _: solve(), "solve", 1)
        if outcome.status == _INFEASIBLE:
            return Relaxation(np.empty(0), -math.inf, np.empty(0), outcome.nit)
        if not outcome.success:
            return None
        # By weak duality this bound holds for any multipliers, whatever the solver's accuracy.
        duals = -unit * np.append(outcome.eqlin.marginals, outcome.ineqlin.marginals.clip(max=0))
        reduced = objective - matrix.T @ duals
        bound = math.fsum(np.append(duals * limits, reduced.clip(min=0) * upper_bounds))
        # A literal's being true makes the other literals of its node false.
        reduced = np.where(is_allowed, reduced[:literal_count], -np.inf)
        starts = matrix.indptr[: split + 1]
        totals = np.repeat(np.add.reduceat(reduced.clip(min=0), starts[:-1]), np.diff(starts))
        return Relaxation(outcome.x[:literal_count], bound, totals - reduced, outcome.nit)
