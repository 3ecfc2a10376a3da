"""MAP inference with CP-SAT: one literal per state, and one per box of equal factor scores."""

import math
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials, get_factor_table
from mlnqa.ground.state_sets import contains_states
from mlnqa.infer.assignment import (
    Assignment,
    compute_score,
    create_assignment,
    get_nodes,
    load_state,
    store_state,
)
from mlnqa.infer.base import Budget, MapResult
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.tolerance import compute_tolerances
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel

_MAX_OBJECTIVE = 2.0**60  # CP-SAT refuses an objective whose terms could overflow 64 bits


class CpSatSolver:
    """Runs CP-SAT on each component until it proves optimality or the deadline expires."""

    def solve_map(
        self, graph: FactorGraph, potentials: LogPotentials, components: range, budget: Budget
    ) -> MapResult:
        unbounded = np.full(len(graph.components.node_starts) - 1, np.inf)
        result = MapResult(np.zeros(len(graph.size), np.int32), -unbounded, unbounded)
        alive, assignment = potentials.unary > -np.inf, create_assignment(graph)
        for component in components:
            if not solve_component(
                graph, potentials, component, budget, alive, math.inf, assignment, result
            ):
                break
        return result


def solve_component(
    graph: FactorGraph,
    potentials: LogPotentials,
    component: int,
    budget: Budget,
    alive: BoolArray,
    work: float,
    assignment: Assignment,
    result: MapResult,
) -> bool:
    """Improve `result` for `component` in place. Return whether its feasibility is decided."""
    [tolerance] = compute_tolerances(graph, potentials, component, component + 1)
    encoding = Encoding(graph, potentials, component, alive, tolerance)
    hint = result.state if result.score[component] > -np.inf else None
    outcome = encoding.solve(budget.deadline, work, budget.seed, hint)
    if outcome.state is not None:
        assignment.state[encoding.nodes] = outcome.state
        _accept_if_better(graph, potentials, assignment, component, result.state, result.score)
    bound = -np.inf if outcome.proved else min(outcome.bound, result.bound[component])
    result.bound[component] = max(bound, result.score[component])
    return outcome.proved or result.score[component] > -np.inf


@kernel
def _accept_if_better(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    component: int,
    best: IntArray,
    score: FloatArray,
) -> None:
    load_state(graph, assignment, get_nodes(graph, component), assignment.state)
    found = compute_score(graph, potentials, assignment, component)
    if found > score[component]:
        score[component] = found
        store_state(assignment, get_nodes(graph, component), best)


@dataclass(frozen=True)
class CpSatResult:
    state: IntArray | None  # of the component's nodes, if a feasible one was found
    bound: float  # -inf if unsatisfiable
    proved: bool


class Encoding:
    def __init__(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        component: int,
        alive: BoolArray,
        tolerance: float,
    ) -> None:
        """`alive` masks the unpruned states; scores within `tolerance` count as equal."""
        self.model = cp_model.CpModel()
        self.objective: dict[int, float] = {}
        self.offset = 0.0
        parts = graph.components
        self.nodes = parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]
        self.literals: dict[int, dict[int, int]] = {}
        for node in self.nodes.tolist():
            start = graph.start[node]
            states = np.flatnonzero(alive[start : graph.start[node + 1]]).tolist()
            self.literals[node] = {
                s: self._add_literal(potentials.unary[start + s]) for s in states
            }
            self.model.proto.constraints.add().exactly_one.literals.extend(
                list(self.literals[node].values())
            )
        for factor in range(parts.factor_starts[component], parts.factor_starts[component + 1]):
            scope, table = get_factor_table(graph, potentials, factor)
            self._add_table(scope.tolist(), table)
        rows = graph.rows
        first_term, last_term = rows.starts[parts.row_starts[component : component + 2]]
        sizes = graph.size[rows.node[first_term:last_term], None]
        membership = contains_states(
            rows.states[first_term:last_term, None], np.arange(sizes.max(initial=0)), sizes
        )
        for row in range(parts.row_starts[component], parts.row_starts[component + 1]):
            terms = []
            for term in range(rows.starts[row], rows.starts[row + 1]):
                literals, coefficient = self.literals[rows.node[term]], int(rows.coefficient[term])
                is_member = membership[term - first_term]
                terms += [(literal, coefficient) for s, literal in literals.items() if is_member[s]]
            self._add_linear(terms, int(rows.lower_bound[row]), cp_model.INT_MAX)

        # CP-SAT rounds a float objective coarsely, so the scores become multiples of `unit`.
        exact = np.array(list(self.objective.values()))
        unit = max(tolerance / max(len(exact), 1), abs(exact).sum() / _MAX_OBJECTIVE)
        self.unit = 2.0 ** math.ceil(math.log2(unit))
        rounding_error = float(abs(exact - np.round(exact / self.unit) * self.unit).sum())
        self.rounding_gap = rounding_error if rounding_error > tolerance else 0.0
        self.model.proto.objective.vars.extend(list(self.objective))
        self.model.proto.objective.coeffs.extend(
            [-round(score / self.unit) for score in self.objective.values()]
        )

    def _add_literal(self, score: float) -> int:
        literal = len(self.model.proto.variables)
        self.model.proto.variables.add().domain.extend([0, 1])
        if score:
            self.objective[literal] = float(score)
        return literal

    def _add_linear(self, terms: list[tuple[int, int]], lower: int, upper: int) -> None:
        linear = self.model.proto.constraints.add().linear
        linear.vars.extend([literal for literal, _ in terms])
        linear.coeffs.extend([coefficient for _, coefficient in terms])
        linear.domain.extend([lower, upper])

    def _add_table(self, scope: list[int], table: FloatArray) -> None:
        """Encode the cells that differ from the table's mode as boxes, with one literal each."""
        literals = [list(self.literals[node].values()) for node in scope]
        table = table[np.ix_(*(list(self.literals[node]) for node in scope))]
        values, counts = np.unique(table[table > -np.inf], return_counts=True)
        if not len(values):
            self._add_linear([], 1, 1)
            return
        typical = values[::-1][counts[::-1].argmax()]
        self.offset += typical
        rewards: dict[tuple[int, ...], list[tuple[int, int]]] = {}  # by side: the boxes with it
        for box, score in _split_into_boxes(table - typical):
            if score == 0:
                continue
            sides = [[own[k] for k in side] for own, side in zip(literals, box, strict=True)]
            sides = [
                side for side, own in zip(sides, literals, strict=True) if len(side) < len(own)
            ]
            inside = [(self._add_literal(score), -1)] if score > -np.inf else []
            if score > 0:
                for side in sides:
                    rewards.setdefault(tuple(side), []).extend(inside)
            else:
                terms = [(literal, 1) for side in sides for literal in side]
                self._add_linear(terms + inside, cp_model.INT_MIN, len(sides) - 1)
        for states in rewards:  # boxes are disjoint, so those within a side share its truth
            within = [b for own, boxes in rewards.items() if set(own) <= set(states) for b in boxes]
            self._add_linear([(literal, 1) for literal in states] + within, 0, cp_model.INT_MAX)

    def solve(
        self, deadline: Deadline, work: float, seed: int, hint: IntArray | None = None
    ) -> CpSatResult:
        """`work` limits CP-SAT's deterministic time, so results are reproducible."""
        if hint is not None:
            for node, literals in self.literals.items():
                self.model.proto.solution_hint.vars.extend(list(literals.values()))
                self.model.proto.solution_hint.values.extend(
                    [int(s == hint[node]) for s in literals]
                )
        solver = self.create_solver(seed)
        solver.parameters.max_deterministic_time = work
        solver.parameters.max_time_in_seconds = deadline.get_remaining_seconds()
        status = deadline.run(lambda _: solver.solve(self.model), "solve", 1, solver.stop_search)
        if status == cp_model.INFEASIBLE:
            return CpSatResult(None, -math.inf, True)
        if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            assert status == cp_model.UNKNOWN, self.model.validate()
            return CpSatResult(None, math.inf, False)
        values = list(solver.response_proto.solution)
        state = [max(own, key=lambda s: values[own[s]]) for own in self.literals.values()]
        bound = self.offset - solver.best_objective_bound * self.unit
        proved = status == cp_model.OPTIMAL and not self.rounding_gap
        return CpSatResult(np.array(state), bound + self.rounding_gap, proved)

    @staticmethod
    def create_solver(seed: int) -> cp_model.CpSolver:
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1  # more would break ties nondeterministically
        solver.parameters.linearization_level = 2
        # On networks, these three cost more time than they save.
        solver.parameters.cp_model_presolve = False
        solver.parameters.cp_model_probing_level = 0
        solver.parameters.symmetry_level = 0
        solver.parameters.random_seed = seed % 2**31
        solver.parameters.catch_sigint_signal = False  # its handler outlives the solve
        return solver


def _split_into_boxes(table: FloatArray) -> list[tuple[list[list[int]], float]]:
    """Split a table into products of sets of indices, on each of which it is constant."""
    if table.min() == table.max():
        return [([list(range(size)) for size in table.shape], float(table.min()))]
    equal: dict[bytes, list[int]] = {}
    for index, part in enumerate(table):
        equal.setdefault(part.tobytes(), []).append(index)
    return [
        ([indices, *box], score)
        for indices in equal.values()
        for box, score in _split_into_boxes(np.asarray(table[indices[0]]))
    ]
