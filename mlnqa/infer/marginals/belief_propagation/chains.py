"""Short Gibbs chains from dispersed states, which measure the bias of beliefs."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import (
    Assignment,
    compute_scale,
    compute_score,
    create_assignment,
    get_nodes,
    get_variables,
    load_state,
    run_icm,
)
from mlnqa.infer.base import Budget
from mlnqa.infer.deadline import DONE, STOP
from mlnqa.infer.mcmc import run_gibbs_sweep
from mlnqa.utils.arrays import FloatArray, IntArray, compute_offsets, concatenate_ranges
from mlnqa.utils.jit.compiler import kernel

_UPDATE_COUNT = 150_000  # variable updates per chain, at effort 1
_MIN_SWEEPS, _MAX_SWEEPS = 50, 400
_MAX_CONSTANT_STATES = 16


class ChainMeans(NamedTuple):
    means: FloatArray  # by chain and state, without the chains that found no feasible state
    complete: bool  # whether every chain was feasible and finished before the deadline


class ChainRunner:
    """Runs chains on one component. Arrays by state cover only its variables, in order."""

    def __init__(
        self, graph: FactorGraph, potentials: LogPotentials, component: int, budget: Budget
    ) -> None:
        parts = graph.components
        self._variables = parts.nodes[parts.node_starts[component] : parts.variable_ends[component]]
        self.sizes = graph.size[self._variables]
        self.offsets = compute_offsets(self.sizes)[:-1]
        self.states = concatenate_ranges(graph.start[self._variables], self.sizes)
        self._graph, self._budget = graph, budget
        self._allowed = potentials.unary[self.states] > -np.inf
        self._local_states = concatenate_ranges(np.zeros_like(self.offsets), self.sizes)
        self._generator = np.random.default_rng(budget.seed % 2**32)
        self._assignment = create_assignment(graph)
        self._run_chain = partial(_run_chain, graph, potentials, self._assignment, component)

    def get_work(self) -> int:
        return int(self._assignment.work[0])

    def has_timed_out(self) -> bool:
        return self._budget.deadline.get_remaining_seconds() == 0

    def create_typical_states(self, beliefs: FloatArray) -> list[IntArray]:
        """Return a uniform sample, then six samples of `beliefs`, then the initial MAP state."""
        assert self._budget.initial_state is not None
        log_beliefs = np.log(beliefs + 1e-300)
        return [
            *(
                self._select_best_states(scores + self._generator.gumbel(size=len(beliefs)))
                for scores in [np.zeros_like(beliefs), *[log_beliefs] * 6]
            ),
            self._budget.initial_state[self._variables],
        ]

    def create_extreme_states(self, beliefs: FloatArray) -> list[IntArray]:
        """Return the least probable state under `beliefs`, and the constant states."""
        constants = range(min(int(self.sizes.max()), _MAX_CONSTANT_STATES))
        scores = [-beliefs, *(beliefs + (self._local_states == state) for state in constants)]
        return list(map(self._select_best_states, scores))

    def run_chains(self, initial_states: list[IntArray]) -> ChainMeans:
        """Return the mean conditional distributions of a chain from each of `initial_states`."""
        sweep_count = min(max(_UPDATE_COUNT // len(self.sizes), _MIN_SWEEPS), _MAX_SWEEPS)
        sweep_count = math.ceil(sweep_count * self._budget.effort)
        state = np.zeros(len(self._graph.size), np.int32)
        means, complete = [], True
        for initial_state in initial_states:
            state[self._variables], totals = initial_state, np.zeros(self._graph.start[-1])
            run = partial(
                self._run_chain, state, totals, sweep_count, self._generator.integers(2**32)
            )
            completed_count = self._budget.deadline.run(run, "sweep", sweep_count)
            complete &= completed_count == sweep_count
            if completed_count:
                means.append(totals[self.states] / completed_count)
        return ChainMeans(np.reshape(means, (-1, len(self.states))), complete)

    def _select_best_states(self, scores: FloatArray) -> IntArray:
        scores = np.where(self._allowed, scores, -np.inf)
        is_best = scores == np.repeat(np.maximum.reduceat(scores, self.offsets), self.sizes)
        return np.maximum.reduceat(self._local_states * is_best, self.offsets)


@kernel
def _run_chain(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    component: int,
    state: IntArray,
    totals: FloatArray,
    sweep_count: int,
    seed: int,
    signals: IntArray,
) -> int:
    """Add the conditionals of `sweep_count` sweeps to `totals`. Return the number completed."""
    np.random.seed(seed)
    variables = get_variables(graph, component)
    load_state(graph, assignment, get_nodes(graph, component), state)
    if compute_score(graph, potentials, assignment, component) == -np.inf:
        run_icm(
            graph, potentials, assignment, variables, compute_scale(graph, potentials, component)
        )
        if compute_score(graph, potentials, assignment, component) == -np.inf:
            return 0
    for sweep in range(-sweep_count // 4, sweep_count):  # negative during burn-in
        if signals[STOP]:
            return max(sweep, 0)
        tally = totals if sweep >= 0 else totals[:0]
        run_gibbs_sweep(graph, potentials, assignment, variables, 1.0, tally)
        signals[DONE] += sweep >= 0
    return sweep_count
