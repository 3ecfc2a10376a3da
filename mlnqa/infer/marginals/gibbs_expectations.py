"""Expected feature counts from Markov chains that persist between gradient steps."""

import math
from collections.abc import Sequence

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import (
    Assignment,
    compute_cell_index,
    compute_scale,
    compute_score,
    create_assignment,
    get_nodes,
    get_variables,
    load_state,
    run_icm,
    store_state,
)
from mlnqa.infer.base import Budget
from mlnqa.infer.feature_counts import CountBuffer, add_cell, add_gate
from mlnqa.infer.mcmc import (
    BlockBuffers,
    create_block_buffers,
    find_seeds,
    move_blocks,
    run_gibbs_sweep,
)
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel

_CHAIN_COUNT = 2
_DEFAULT_SAMPLES = 10  # per call, over all chains
_BURN_IN = 10  # sweeps after a chain is initialized or repaired


class PersistentChains:
    """An `ExpectationSource` that accepts every component and draws `budget.samples` per call."""

    exact = False

    def __init__(self, graph: FactorGraph, components: Sequence[int], budget: Budget) -> None:
        assert budget.initial_state is not None
        self.components: IntArray = np.sort(np.array(components, np.int64))
        self.sweep_count = math.ceil((budget.samples or _DEFAULT_SAMPLES) / _CHAIN_COUNT)
        self._graph, self._generator = graph, np.random.default_rng(budget.seed % 2**32)
        # The last row keeps the initial state, from which an infeasible chain restarts.
        self._states = np.tile(budget.initial_state.astype(np.int32), (_CHAIN_COUNT + 1, 1))
        self._burn_in = np.full(len(self.components), _BURN_IN)
        self._buffers = create_assignment(graph), create_block_buffers(graph)
        self._tally = np.zeros(graph.start[-1])

    def add_expected_counts(
        self, potentials: LogPotentials, buffer: CountBuffer, scale: float, subset: range
    ) -> float:
        selected = slice(*np.searchsorted(self.components, [subset.start, subset.stop]))
        if selected.start == selected.stop:
            return 0.0
        _add_sampled_counts(
            self._graph,
            potentials,
            *self._buffers,
            buffer,
            self.components[selected],
            self._burn_in[selected],
            self._states,
            self._tally,
            self.sweep_count,
            scale / (self.sweep_count * _CHAIN_COUNT),
            int(self._generator.integers(2**32)),
        )
        return math.nan


@kernel
def _add_sampled_counts(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    blocks: BlockBuffers,
    buffer: CountBuffer,
    components: IntArray,
    burn_in: IntArray,
    states: IntArray,
    tally: FloatArray,
    sweep_count: int,
    amount: float,
    seed: int,
) -> None:
    """Add `amount` per sweep. Unary tables are counted by their conditional distributions."""
    np.random.seed(seed)
    factor_starts = graph.components.factor_starts
    for index, component in enumerate(components):
        nodes, variables = get_nodes(graph, component), get_variables(graph, component)
        seeds = blocks.seeds[: find_seeds(graph, potentials, assignment, blocks, variables)]
        for chain in range(len(states) - 1):
            load_state(graph, assignment, nodes, states[chain])
            if compute_score(graph, potentials, assignment, component) == -np.inf:
                load_state(graph, assignment, nodes, states[-1])
                score_bound = compute_scale(graph, potentials, component)
                run_icm(graph, potentials, assignment, variables, score_bound)
                burn_in[index] = _BURN_IN
            for sweep in range(-burn_in[index], sweep_count):
                move_blocks(graph, potentials, assignment, blocks, seeds, 1.0)
                target = tally[: len(tally) * (sweep >= 0)]
                run_gibbs_sweep(graph, potentials, assignment, variables, 1.0, target)
                if sweep < 0:
                    continue
                for node in nodes[len(variables) :]:
                    gate = node - graph.variable_count
                    add_gate(graph, buffer, gate, assignment.state[node], amount)
                for factor in range(factor_starts[component], factor_starts[component + 1]):
                    cell = compute_cell_index(graph, assignment.state, factor)
                    add_cell(buffer, graph.factor_table[factor], cell, amount)
            store_state(assignment, nodes, states[chain])
        burn_in[index] = 0
        for variable in variables:
            for state in range(graph.size[variable]):
                position = graph.start[variable] + state
                add_cell(buffer, graph.unary_table[variable], state, amount * tally[position])
                tally[position] = 0.0
