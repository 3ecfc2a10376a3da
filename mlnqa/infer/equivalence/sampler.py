"""Parallel Markov chains over the partitions of one subproblem."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mlnqa.errors import LimitError
from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import (
    Assignment,
    compute_cell_index,
    create_assignment,
    get_factor_score,
    load_state,
)
from mlnqa.infer.base import Budget
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import DONE, STOP
from mlnqa.infer.equivalence import moves
from mlnqa.infer.equivalence.subproblems import Contraction, Subproblem
from mlnqa.infer.feature_counts import CountBuffer, FeatureCounter, add_cell
from mlnqa.utils.arrays import FloatArray, IntArray, compute_offsets, concatenate_ranges
from mlnqa.utils.jit.compiler import kernel

_SINGLETONS, _ONE_CLUSTER, _GREEDY = range(3)  # initializations, assigned to the chains in turn
_GREEDY_INVERSE_TEMPERATURE = 1e3
_BURN_IN_SWEEPS = 20


class Workspace:
    """The arrays over the whole graph, which the samplers of all subproblems share."""

    def __init__(self, compiled: CompiledNetwork, subproblems: Sequence[Subproblem]) -> None:
        graph, self.compiled = compiled.graph, compiled
        self.assignment = create_assignment(graph)
        self.unused_buffer = FeatureCounter(compiled.network, graph).buffer
        self.link_counts = np.diff(graph.node_edge_starts) + np.diff(graph.circuit.root_starts)
        self.state = np.zeros(len(graph.size), np.int32)
        self.visited = np.zeros(len(graph.size), np.int8)
        self.tally = np.zeros(graph.start[-1])
        self.true_state = np.full(len(graph.size), moves.AUXILIARY)
        for pairs in (subproblem.pairs for subproblem in subproblems):
            states = pairs.true_index - graph.start[pairs.variable]
            self.true_state[pairs.variable] = np.maximum(states, -1)


class PartitionSampler:
    """Keeps the states of `chain_count` chains between calls, in which the weights may change."""

    def __init__(
        self,
        workspace: Workspace,
        subproblem: Subproblem,
        contraction: Contraction,
        chain_count: int,
        budget: Budget,
    ) -> None:
        self._workspace, compiled = workspace, workspace.compiled
        graph, pairs, count = compiled.graph, subproblem.pairs, contraction.item_count
        self._compiled, self._subproblem, self._contraction = compiled, subproblem, contraction
        self._deadline, self._generator = (
            budget.deadline,
            np.random.default_rng(budget.seed % 2**32),
        )
        self.independent = True  # False once a chain had to be restarted from another's state
        self.work = 0

        true_state, link_counts = workspace.true_state, workspace.link_counts
        nodes = subproblem.nodes
        self._nodes = nodes[(link_counts[nodes] > 0) | (nodes >= graph.variable_count)]
        others = nodes[true_state[nodes] == moves.AUXILIARY]
        self._other_states = concatenate_ranges(graph.start[others], graph.size[others])
        coupled = contraction.free & (link_counts[pairs.variable] > 0)
        first, second = contraction.first[coupled], contraction.second[coupled]
        owners = np.concatenate([first, second])
        order = np.argsort(owners, kind="stable")
        self._chain = moves.Chain(
            np.zeros((count, count)),
            compute_offsets(np.bincount(owners, minlength=count)),
            np.concatenate([second, first])[order],
            np.tile(pairs.variable[coupled], 2)[order],
            true_state,
            others[others < graph.variable_count],
            np.zeros(count, np.int64),
            np.zeros(count + 1, np.int64),
            np.zeros(count + 1),
            np.zeros(count, np.int64),
            np.zeros(count),
            np.zeros(count),
            np.zeros(len(others), np.int64),
            workspace.visited,
        )
        self._labels = np.tile(np.arange(count), (chain_count, 1))
        self._states = np.zeros((chain_count, len(self._nodes)), np.int32)
        self._initial_state = budget.initial_state

    def update_weights(self, potentials: LogPotentials) -> None:
        self._potentials = potentials
        self._chain.weights[:] = self._contraction.compute_weights(potentials.unary)[0]

    def burn_in(self) -> None:
        """Start the chains from overdispersed states. Raise `LimitError` if none is feasible."""
        graph, pairs = self._compiled.graph, self._subproblem.pairs
        contraction, auxiliary = self._contraction, self._chain.auxiliary
        indices = np.where(contraction.implied_true, pairs.true_index, pairs.false_index)
        state, pair_states = self._workspace.state, indices - graph.start[pairs.variable]
        _, representatives, blocks = np.unique(contraction.block, True, True)
        feasible = []
        for index in range(len(self._states)):
            # Auxiliary variables start from the given state, from uniform states, or at random.
            values = self._generator.integers(2**30, size=len(auxiliary)) if index > 4 else index
            state[pairs.variable] = pair_states
            state[auxiliary] = values % graph.size[auxiliary]
            if index == 0 and self._initial_state is not None:
                state[auxiliary] = self._initial_state[auxiliary]
            self._states[index] = state[self._nodes]
            if index % 3 == _ONE_CLUSTER:
                self._labels[index] = representatives[blocks]
            if index % 3 == _GREEDY:
                self.run_chain(index, 5, inverse_temperature=_GREEDY_INVERSE_TEMPERATURE)
            for _ in range(10):
                self.run_chain(index, _BURN_IN_SWEEPS)
                if self._is_feasible:
                    feasible.append(index)
                    break
        if not feasible:
            name = self._compiled.network.evidence.examples[self._subproblem.example]
            raise LimitError(
                f"{name}: no partition was found that satisfies the other hard rules",
                hint="check that the hard rules and the evidence are consistent",
            )
        for index in set(range(len(self._states))) - set(feasible):
            self._labels[index] = self._labels[feasible[0]]
            self._states[index] = self._states[feasible[0]]
            self.independent = False

    def run_chain(
        self,
        index: int,
        sweep_count: int,
        probabilities: FloatArray | None = None,
        *,
        inverse_temperature: float = 1.0,
        buffer: CountBuffer | None = None,
        scale: float = 0.0,
    ) -> int:
        """Advance chain `index`, and return the number of sweeps completed before the deadline.

        Write the estimated marginals into `probabilities`, which is by state, and add `scale` times
        the mean counts of non-unary factors to `buffer`.
        """
        graph, chain = self._compiled.graph, self._chain
        workspace, together = self._workspace, np.zeros_like(chain.weights)
        assignment, tally = workspace.assignment, workspace.tally
        tally[self._other_states], assignment.work[0] = 0.0, 0
        workspace.state[self._nodes] = self._states[index]
        chain.label[:] = self._labels[index]
        run = partial(
            _run_sweeps,
            graph,
            self._potentials,
            assignment,
            chain,
            self._nodes,
            self._subproblem.factors,
            workspace.state,
            sweep_count,
            inverse_temperature,
            int(self._generator.integers(2**32)),
            together,
            tally,
            buffer or workspace.unused_buffer,
            scale / sweep_count,
        )
        completed, self._is_feasible = self._deadline.run(run, "sweep", sweep_count)
        self._labels[index], self._states[index] = chain.label, assignment.state[self._nodes]
        self.work += int(assignment.work[0])
        if probabilities is not None:
            probabilities[self._other_states] = tally[self._other_states] / completed
            together = (together + together.T) / (2 * completed)
            self._contraction.scatter_probabilities(together, probabilities)
        return completed


@kernel
def _run_sweeps(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    chain: moves.Chain,
    nodes: IntArray,
    factors: IntArray,
    state: IntArray,
    sweep_count: int,
    inverse_temperature: float,
    seed: int,
    together: FloatArray,
    tally: FloatArray,
    buffer: CountBuffer,
    amount: float,
    signals: IntArray,
) -> tuple[int, bool]:
    """Return the number of sweeps, at least 1, and whether the final state is feasible."""
    np.random.seed(seed)
    item_count, completed = len(chain.label), 0
    load_state(graph, assignment, nodes, state)
    for cluster in range(item_count + 1):
        chain.sizes[cluster] = 0
    for cluster in chain.label:
        chain.sizes[cluster] += 1
    for item in range(item_count):  # makes the coupled variables agree with the labels
        moves.move_item(graph, potentials, assignment, chain, item, chain.label[item])
    while completed < sweep_count and not (completed and signals[STOP]):
        for variable in chain.auxiliary:
            moves.resample_auxiliary(
                graph, potentials, assignment, variable, inverse_temperature, tally
            )
        for _ in range((len(chain.auxiliary) + 7) // 8):
            moves.propose_state_swap(graph, potentials, assignment, chain)
        for item in range(item_count):
            moves.resample_item(
                graph, potentials, assignment, chain, item, inverse_temperature, together
            )
        for _ in range(4 + item_count // 8):
            moves.propose_split_merge(graph, potentials, assignment, chain, inverse_temperature)
        for node in nodes:
            if node >= graph.variable_count:
                tally[graph.start[node] + assignment.state[node]] += 1.0
        for factor in factors if amount else factors[:0]:
            cell = compute_cell_index(graph, assignment.state, factor)
            add_cell(buffer, graph.factor_table[factor], cell, amount)
        completed += 1
        signals[DONE] = completed
    score = 0.0
    for node in nodes:
        score += potentials.unary[graph.start[node] + assignment.state[node]]
    for factor in factors:
        score += get_factor_score(graph, potentials, assignment.state, factor)
    return completed, score > -np.inf
