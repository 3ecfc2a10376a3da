"""The Markov chains of one component, and the error bound that their disagreement gives."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import Assignment, compute_score, get_nodes, get_variables, load_state
from mlnqa.infer.base import Budget
from mlnqa.infer.deadline import DONE, STOP
from mlnqa.infer.marginals.counting_classes import ClassFinder
from mlnqa.infer.marginals.gibbs_bijection import draw_bijection, is_bijection
from mlnqa.infer.marginals.gibbs_moves import (
    Mixture,
    accept_move,
    flip_cluster,
    jump_between_modes,
    permute_class,
    swap_neighbors,
)
from mlnqa.infer.marginals.gibbs_starts import MAP_START, initialize_chain, plan_starts
from mlnqa.infer.mcmc import BlockBuffers, find_seeds, move_blocks, run_gibbs_sweep
from mlnqa.utils.arrays import FloatArray, IntArray, compute_offsets, concatenate_ranges
from mlnqa.utils.jit.compiler import kernel, subroutine
from mlnqa.utils.jit.records import record

# Short on purpose: by reversibility, a mode that a chain leaves this quickly and that no chain
# enters again has a small probability. A slower exit shows as disagreement between the chains.
BURN_IN = 5
_STANDARD_ERRORS = 4.5  # Student's t with 15 degrees of freedom exceeds this once in 2,400
_HOT_SWEEPS = 20
_MIN_INDEPENDENT_STARTS = 2
_JUMPS_PER_SWEEP = 4
_EXCHANGE_WORK = 25
_SWEEP_WORK_PER_EDGE = 25  # an upper estimate, which includes block moves
_INITIALIZATION_FRACTION = 0.2  # of the work limit, for repair and again for hot sweeps
_MAX_WORK_AFTER_STOP = 5e7
_MAX_CLASSES = 8
_MAX_PERMUTATIONS = 2000  # per sweep
_INVERSE_TEMPERATURES = 0.8 ** np.arange(10)


@record
class _Chains(NamedTuple):
    component: int
    states: IntArray  # by chain, temperature and variable of the component
    inverse_temperatures: FloatArray
    tallies: FloatArray  # by chain and state of the component
    tally_states: IntArray  # the index of each of those states in the graph
    class_starts: IntArray
    class_variables: IntArray
    permutation_count: int  # rounds of exchanges between interchangeable variables per sweep
    is_bijection: bool  # if True, those exchanges are the only moves


class Workspace(NamedTuple):
    """What all components of a graph share."""

    graph: FactorGraph
    potentials: LogPotentials
    assignment: Assignment
    blocks: BlockBuffers
    tally: FloatArray  # by state; zero between calls
    class_finder: ClassFinder


class ChainEnsemble:
    def __init__(
        self, workspace: Workspace, component: int, budget: Budget, max_work: float
    ) -> None:
        """`max_work` is the work limit of the component's example."""
        graph, parts = workspace.graph, workspace.graph.components
        self._workspace, self._budget = workspace, budget
        self._generator = np.random.default_rng(budget.seed % 2**32)
        self.variables = parts.nodes[parts.node_starts[component] : parts.variable_ends[component]]
        self._sizes = graph.size[self.variables]
        self.states = concatenate_ranges(graph.start[self.variables], self._sizes)
        kinds = plan_starts(int(self._sizes.max()))
        self.chain_count, self.sweep_count = len(kinds), 0
        self._mixture = Mixture(np.zeros((0, 0)), np.zeros((0, 0)))
        self._chains = _Chains(
            component,
            np.zeros((len(kinds), 1, len(self.variables)), np.int32),
            np.ones(1),
            np.zeros((len(kinds), len(self.states))),
            self.states,
            np.zeros(1, np.int64),
            self.variables[:0],
            0,
            is_bijection(graph, workspace.potentials, workspace.class_finder, component),
        )
        degrees = (
            graph.node_edge_starts[self.variables + 1] - graph.node_edge_starts[self.variables]
        )
        sweep_work = _SWEEP_WORK_PER_EDGE * (int(degrees.sum()) + 1)
        self.affordable_sweeps = max_work / (self.chain_count * sweep_work)  # per chain
        self._is_dispersed = self._initialize_states(kinds, _INITIALIZATION_FRACTION * max_work)

    def _initialize_states(self, kinds: IntArray, max_repair_work: float) -> bool:
        """Return whether the initial states can reveal regions that the moves do not connect."""
        graph, potentials, assignment = self._workspace[:3]
        chains, budget = self._chains, self._budget
        assert budget.initial_state is not None
        chains.states[:] = budget.initial_state[self.variables]
        if chains.is_bijection:
            unary = potentials.unary[self.states].reshape(len(self.variables), -1)
            for states in chains.states[2:]:
                states[:] = draw_bijection(unary, self._generator)
            self._use_classes([self.variables], 2 * len(self.variables))
            return True
        first_seed = int(self._generator.integers(2**31))
        indices = np.flatnonzero(kinds != MAP_START)
        work_limit = assignment.work[0] + max_repair_work
        failed: list[int] = []

        def initialize_chains(signals: IntArray) -> None:
            arguments = graph, potentials, assignment, chains.component
            for index in indices.tolist():
                is_affordable = assignment.work[0] <= work_limit and not signals[STOP]
                if is_affordable and initialize_chain(
                    *arguments, kinds[index], first_seed + index, signals
                ):
                    chains.states[index] = assignment.state[self.variables]
                else:
                    failed.append(index)
                signals[DONE] += 1

        budget.deadline.run(initialize_chains, "chain", len(indices))
        if not failed:
            return True
        is_affordable = _INITIALIZATION_FRACTION * self.affordable_sweeps >= _HOT_SWEEPS
        if not (is_affordable and budget.deadline.get_remaining_seconds()):
            return len(indices) - len(failed) >= _MIN_INDEPENDENT_STARTS
        # The remaining chains move away from the MAP state at a high temperature.
        hot = chains._replace(states=chains.states[failed], inverse_temperatures=np.full(1, 1e-3))
        self._run_kernel(hot, _HOT_SWEEPS, 0)
        chains.states[failed] = hot.states
        is_feasible = potentials.unary[self.states] > -np.inf
        is_free = np.add.reduceat(is_feasible, compute_offsets(self._sizes)[:-1], dtype=int) > 1
        is_frozen = is_free & (chains.states == chains.states[0]).all(axis=(0, 1))
        return len(indices) - len(failed) >= _MIN_INDEPENDENT_STARTS or not is_frozen.any()

    def _run_kernel(self, chains: _Chains, burn_in: int, sweep_count: int) -> None:
        seed = int(self._generator.integers(2**32))
        arguments = *self._workspace[:5], chains, self._mixture, burn_in, sweep_count, seed
        self._budget.deadline.run(partial(_advance_chains, *arguments), "sweep", sweep_count)

    def advance_chains(self, sweep_count: int) -> None:
        self._run_kernel(self._chains, 0 if self.sweep_count else BURN_IN, sweep_count)
        self.sweep_count += sweep_count

    def _compute_chain_means(self) -> FloatArray:
        tallies = self._chains.tallies
        tallies = tallies[tallies.any(axis=1)]  # a timeout may leave chains without samples
        totals = np.add.reduceat(tallies, compute_offsets(self._sizes)[:-1], axis=1)
        return tallies / np.repeat(totals, self._sizes, axis=1)

    def estimate_probabilities(self) -> tuple[FloatArray, float]:
        """Return the probabilities of `states`, and the bound on their error."""
        means = self._compute_chain_means()
        if not (self._is_dispersed and self._budget.deadline.get_remaining_seconds()):
            return means.mean(axis=0), math.inf
        deviation = float(means.std(axis=0, ddof=1).max())
        error = _STANDARD_ERRORS * deviation / math.sqrt(self.chain_count)
        error = max(error, 2 * BURN_IN / (self.chain_count * self.sweep_count))
        return means.mean(axis=0), error

    def enable_permutations(self, sweep_work: float) -> None:
        """Spend about `sweep_work` per sweep on exchanges within classes, if classes exist."""
        classes = self._workspace.class_finder.find_classes(self._chains.component, _MAX_CLASSES)
        if classes and not self._chains.is_bijection:
            count = int(sweep_work / _EXCHANGE_WORK / len(self.variables)) + 1
            self._use_classes(classes, min(count, _MAX_PERMUTATIONS))

    def _use_classes(self, classes: list[IntArray], permutation_count: int) -> None:
        self._chains = self._chains._replace(
            class_starts=compute_offsets(np.array([len(variables) for variables in classes])),
            class_variables=np.concatenate(classes),
            permutation_count=permutation_count,
        )

    def enable_mode_moves(self) -> None:
        """Fit one product distribution to each chain, and discard the samples so far."""
        allowed = self._workspace.potentials.unary[self.states] > -np.inf
        smoothed = self._compute_chain_means() + allowed * 0.1 / len(self.states) + 1e-300
        totals = np.add.reduceat(smoothed, compute_offsets(self._sizes)[:-1], axis=1)
        smoothed /= np.repeat(totals, self._sizes, axis=1)
        self._mixture = Mixture(smoothed, np.log(smoothed))
        self._discard_samples()

    def enable_tempering(self) -> None:
        """Give each chain its own replicas at higher temperatures, and discard the samples."""
        states = np.repeat(self._chains.states, len(_INVERSE_TEMPERATURES), axis=1)
        self._chains = self._chains._replace(
            states=states, inverse_temperatures=_INVERSE_TEMPERATURES
        )
        self._discard_samples()

    def _discard_samples(self) -> None:
        self._chains.tallies[:] = self.sweep_count = 0


@subroutine
def _run_sweep(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    blocks: BlockBuffers,
    chains: _Chains,
    seeds: IntArray,
    has_mode_moves: bool,
    inverse_temperature: float,
    tally: FloatArray,
) -> None:
    nodes, variables = get_nodes(graph, chains.component), get_variables(graph, chains.component)
    has_mode_moves = has_mode_moves and not chains.is_bijection
    if has_mode_moves:
        flip_cluster(graph, potentials, assignment, blocks, variables, inverse_temperature)
    if has_mode_moves or inverse_temperature < 1:
        swap_neighbors(graph, potentials, assignment, seeds, inverse_temperature)
    if not chains.is_bijection:
        move_blocks(graph, potentials, assignment, blocks, seeds, inverse_temperature)
        run_gibbs_sweep(graph, potentials, assignment, variables, inverse_temperature, tally)
    if chains.permutation_count:
        for label in range(len(chains.class_starts) - 1):
            members = chains.class_variables[
                chains.class_starts[label] : chains.class_starts[label + 1]
            ]
            for _ in range(chains.permutation_count):
                permute_class(
                    graph, potentials, assignment.state, members, inverse_temperature, tally
                )
        if not chains.is_bijection:  # otherwise the gates are constant
            load_state(graph, assignment, nodes, assignment.state)
        assignment.work[0] += _EXCHANGE_WORK * chains.permutation_count * len(variables)


@kernel
def _advance_chains(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    blocks: BlockBuffers,
    tally: FloatArray,
    chains: _Chains,
    mixture: Mixture,
    burn_in: int,
    sweep_count: int,
    seed: int,
    signals: IntArray,
) -> None:
    """Advance every chain by `burn_in + sweep_count` sweeps, or by one if it is stopped.

    After a stop, the chains beyond `_MAX_WORK_AFTER_STOP` are skipped.
    """
    np.random.seed(seed)
    component, states, betas = chains.component, chains.states, chains.inverse_temperatures
    nodes, variables = get_nodes(graph, component), get_variables(graph, component)
    seeds = blocks.seeds[: find_seeds(graph, potentials, assignment, blocks, variables)]
    scores, has_mode_moves = np.zeros(len(betas)), len(mixture.probabilities) > 0
    work_limit = np.inf
    for chain in range(len(states)):
        if assignment.work[0] > work_limit:
            break
        for sweep in range(-burn_in, sweep_count):
            is_stopped = signals[STOP] != 0
            if is_stopped:
                work_limit = min(work_limit, assignment.work[0] + _MAX_WORK_AFTER_STOP)
            for level in range(1 if is_stopped else len(betas)):
                if len(betas) > 1 or sweep == -burn_in:
                    for index, variable in enumerate(variables):
                        assignment.state[variable] = states[chain, level, index]
                    load_state(graph, assignment, nodes, assignment.state)
                if has_mode_moves and level == 0 and not chains.is_bijection:
                    jump_between_modes(
                        graph, potentials, assignment, blocks, mixture, component, _JUMPS_PER_SWEEP
                    )
                is_tallied = level == 0 and sweep_count > 0 and (sweep >= 0 or is_stopped)
                target = tally[: len(tally) * is_tallied]
                _run_sweep(
                    graph,
                    potentials,
                    assignment,
                    blocks,
                    chains,
                    seeds,
                    has_mode_moves,
                    betas[level],
                    target,
                )
                for index, variable in enumerate(variables):
                    states[chain, level, index] = assignment.state[variable]
                if len(betas) > 1:
                    scores[level] = compute_score(graph, potentials, assignment, component)
            if is_stopped:
                break
            for level in range(sweep % 2, len(betas) - 1, 2):
                if accept_move(
                    (betas[level] - betas[level + 1]) * (scores[level + 1] - scores[level])
                ):
                    for index in range(len(variables)):
                        colder = states[chain, level, index]
                        states[chain, level, index] = states[chain, level + 1, index]
                        states[chain, level + 1, index] = colder
        for index, state in enumerate(chains.tally_states):
            chains.tallies[chain, index] += tally[state]
            tally[state] = 0.0
        signals[DONE] = (chain + 1) * sweep_count // len(states)
