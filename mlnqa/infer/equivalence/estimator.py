"""Marginals of the components that contain a variable of an equivalence relation."""

from collections.abc import Sequence

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.base import Budget, ExpectationSource, MarginalResult
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.equivalence.detection import EquivalenceRelation
from mlnqa.infer.equivalence.expectations import PartitionExpectations
from mlnqa.infer.equivalence.sampler import PartitionSampler, Workspace
from mlnqa.infer.equivalence.subproblems import Contraction, Subproblem, build_subproblems
from mlnqa.infer.equivalence.subsets import is_exactly_solvable, sum_partitions
from mlnqa.utils.arrays import FloatArray, IntArray

_CHAIN_COUNT = 9
_INITIAL_SWEEPS = 100  # per chain
_STANDARD_ERRORS = 3.4  # the two-sided 99% quantile of Student's t with 8 degrees of freedom
_TARGET_ERROR = 0.012
_MAX_WORK = 4e9  # per subproblem


class PartitionEstimator:
    """`compiled` must be grounded without the `rule_indices` of `relations`."""

    def __init__(self, relations: Sequence[EquivalenceRelation], compiled: CompiledNetwork) -> None:
        self._compiled, self._subproblems = compiled, build_subproblems(relations, compiled)
        self._workspace = Workspace(compiled, self._subproblems)

    def check_satisfiable(self, potentials: LogPotentials) -> None:
        """Raise `UnsatisfiableError` if the pairs that `potentials` clamps fit no partition."""
        for subproblem in self._subproblems:
            Contraction(subproblem, self._compiled, potentials.unary)

    def estimate_marginals(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        components: Sequence[int],
        budget: Budget,
    ) -> MarginalResult:
        probabilities, exact = np.zeros(graph.start[-1]), True
        error = np.full(graph.components.example_starts[-1], np.nan)
        for subproblem in self._select_subproblems(components):
            contraction = Contraction(subproblem, self._compiled, potentials.unary)
            if not budget.forced and is_exactly_solvable(subproblem, contraction.item_count):
                together, _ = sum_partitions(contraction.compute_weights(potentials.unary)[0])
                contraction.scatter_probabilities(together, probabilities)
                error[subproblem.components] = 0.0
                continue
            sampler = PartitionSampler(
                self._workspace, subproblem, contraction, _CHAIN_COUNT, budget
            )
            sampler.update_weights(potentials)
            error[subproblem.components], exact = (
                _sample_marginals(subproblem.states, sampler, budget, probabilities),
                False,
            )
        return MarginalResult(probabilities, error, exact)

    def create_expectation_source(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        components: Sequence[int],
        budget: Budget,
    ) -> ExpectationSource:
        """`components` must include the single-variable ones, which relations connect."""
        return PartitionExpectations(self._workspace, self._select_subproblems(components), budget)

    def _select_subproblems(self, components: Sequence[int]) -> list[Subproblem]:
        offered = np.zeros(len(self._compiled.example_of), bool)
        offered[np.asarray(components, int)] = True
        return [own for own in self._subproblems if offered[own.components].any()]


def _sample_marginals(
    states: IntArray,
    sampler: PartitionSampler,
    budget: Budget,
    probabilities: FloatArray,
) -> float:
    """Write the mean of the chains into `probabilities`; return its largest confidence radius."""
    sums, counts = np.zeros((_CHAIN_COUNT, len(states))), np.zeros((_CHAIN_COUNT, 1))
    sampler.burn_in()
    max_work = _MAX_WORK * budget.effort
    sweep_count = -(-budget.samples // _CHAIN_COUNT) if budget.samples else _INITIAL_SWEEPS
    while True:
        previous_work = sampler.work
        for index in range(_CHAIN_COUNT):
            completed = sampler.run_chain(index, sweep_count, probabilities)
            sums[index] += completed * probabilities[states]
            counts[index] += completed
        means = sums / counts
        error = _STANDARD_ERRORS * means.std(axis=0, ddof=1).max() / np.sqrt(_CHAIN_COUNT)
        affordable = sweep_count * (max_work - sampler.work) / (sampler.work - previous_work)
        sweep_count = int(min(counts[0, 0], affordable))
        if (
            budget.samples
            or error <= _TARGET_ERROR
            or sweep_count < counts[0, 0] / 4
            or not budget.deadline.get_remaining_seconds()
        ):
            probabilities[states] = means.mean(axis=0)
            is_checked = sampler.independent and counts.min() >= _INITIAL_SWEEPS
            return float(error) if is_checked else np.inf
