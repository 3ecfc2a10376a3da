"""Expected feature counts over partitions, for likelihood learning."""

from collections.abc import Sequence

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.network import FeatureTable
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.base import Budget
from mlnqa.infer.equivalence.sampler import PartitionSampler, Workspace
from mlnqa.infer.equivalence.subproblems import Contraction, Subproblem
from mlnqa.infer.equivalence.subsets import is_exactly_solvable, sum_partitions
from mlnqa.infer.feature_counts import CountBuffer, add_cell, add_gate
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel

_CHAIN_COUNT = 3
_SWEEP_COUNT = 5  # per chain and call


class PartitionExpectations:
    """An `ExpectationSource` with separate persistent chains for each set of clamped states."""

    def __init__(
        self, workspace: Workspace, subproblems: Sequence[Subproblem], budget: Budget
    ) -> None:
        self._workspace, self._budget = workspace, budget
        self._subproblems = sorted(subproblems, key=lambda own: own.components[0])
        self._first_components = np.array([own.components[0] for own in self._subproblems], int)
        self.components: IntArray = np.sort(
            np.concatenate([np.empty(0, np.int64), *(own.components for own in subproblems)])
        )
        self.exact = all(is_exactly_solvable(own, len(own.block)) for own in subproblems)
        self._contractions: dict[tuple[int, bytes], Contraction] = {}
        self._samplers: dict[tuple[int, bytes], PartitionSampler] = {}
        self._probabilities = np.zeros(workspace.compiled.graph.start[-1])

    def add_expected_counts(
        self, potentials: LogPotentials, buffer: CountBuffer, scale: float, subset: range
    ) -> float:
        indices = range(*np.searchsorted(self._first_components, [subset.start, subset.stop]))
        return sum(self._add_subproblem_counts(i, potentials, buffer, scale) for i in indices)

    def _add_subproblem_counts(
        self, index: int, potentials: LogPotentials, buffer: CountBuffer, scale: float
    ) -> float:
        compiled, subproblem = self._workspace.compiled, self._subproblems[index]
        key = index, np.packbits(np.isinf(potentials.unary[subproblem.states])).tobytes()
        if key not in self._contractions:
            self._contractions[key] = Contraction(subproblem, compiled, potentials.unary)
        contraction, probabilities = self._contractions[key], self._probabilities
        arguments = compiled.graph, compiled.network.features, buffer, subproblem.nodes
        if is_exactly_solvable(subproblem, contraction.item_count):
            weights, constant = contraction.compute_weights(potentials.unary)
            together, log_partition = sum_partitions(weights)
            contraction.scatter_probabilities(together, probabilities)
            _add_node_counts(*arguments, probabilities, float(scale))
            return constant + log_partition
        sampler = self._samplers.get(key) or PartitionSampler(
            self._workspace, subproblem, contraction, _CHAIN_COUNT, self._budget
        )
        sampler.update_weights(potentials)
        if key not in self._samplers:
            sampler.burn_in()
            self._samplers[key] = sampler
        scale /= _CHAIN_COUNT
        for chain in range(_CHAIN_COUNT):
            sampler.run_chain(chain, _SWEEP_COUNT, probabilities, buffer=buffer, scale=scale)
            _add_node_counts(*arguments, probabilities, scale)
        return np.nan


@kernel
def _add_node_counts(
    graph: FactorGraph,
    feature_table: FeatureTable,
    buffer: CountBuffer,
    nodes: IntArray,
    probabilities: FloatArray,
    scale: float,
) -> None:
    for node in nodes:
        for state in range(graph.size[node]):
            amount = scale * probabilities[graph.start[node] + state]
            add_cell(buffer, graph.unary_table[node], state, amount)
            if node >= graph.variable_count:
                add_gate(graph, buffer, node - graph.variable_count, state, amount)
