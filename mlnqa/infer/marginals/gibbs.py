"""Marginals by Gibbs sampling, with more expensive moves for chains that do not mix."""

import math
from collections.abc import Sequence

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import create_assignment
from mlnqa.infer.base import CONVERGED_ERROR, Budget, MarginalResult
from mlnqa.infer.marginals.counting_classes import ClassFinder
from mlnqa.infer.marginals.gibbs_chains import BURN_IN, ChainEnsemble, Workspace
from mlnqa.infer.marginals.gibbs_expectations import PersistentChains
from mlnqa.infer.mcmc import create_block_buffers
from mlnqa.utils.arrays import FloatArray

_MAX_WORK = 1e10  # per example; one unit is about a nanosecond
_INITIAL_SWEEPS = 40  # per chain
# The predicted sweeps per chain above which the next stage starts. Independent samples need 1,000.
_MODE_MOVE_SWEEPS, _TEMPERING_SWEEPS = 7_000, 100_000
_MIN_TEMPERING_BUDGET = 5_000  # untempered sweeps per chain that the work limit must still allow


class GibbsEstimator:
    """Resets the seed and the work limit per example, so results are independent of batching."""

    def create_expectation_source(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        components: Sequence[int],
        budget: Budget,
    ) -> PersistentChains:
        return PersistentChains(graph, components, budget)

    def estimate_marginals(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        components: Sequence[int],
        budget: Budget,
    ) -> MarginalResult:
        starts, indices = graph.components.example_starts, np.array(components, int)
        result = MarginalResult(np.zeros(graph.start[-1]), np.full(starts[-1], np.inf), False)
        workspace = Workspace(
            graph,
            potentials,
            create_assignment(graph),
            create_block_buffers(graph),
            np.zeros(graph.start[-1]),
            ClassFinder(graph, potentials),
        )
        work, examples = workspace.assignment.work, np.searchsorted(starts, indices, side="right")
        sizes = np.diff(graph.components.node_starts) + np.diff(graph.components.factor_starts)
        for example in np.unique(examples):
            pending, work[0] = indices[examples == example], 0
            pending = pending[np.argsort(sizes[pending], kind="stable")]
            for position, component in enumerate(pending.tolist()):
                # Small components come first, and their unused work goes to the larger ones.
                share = (_MAX_WORK * budget.effort - work[0]) / (len(pending) - position)
                work_limit = work[0] + share
                ensemble = ChainEnsemble(workspace, component, budget, _MAX_WORK * budget.effort)
                estimate = _run_chains(ensemble, workspace, work_limit, budget)
                result.probabilities[ensemble.states], result.error[component] = estimate
        return result


def _run_chains(
    ensemble: ChainEnsemble, workspace: Workspace, work_limit: float, budget: Budget
) -> tuple[FloatArray, float]:
    """Sample until convergence or `work_limit`, or for `budget.samples` sweeps if that is set."""
    work, stage, step = workspace.assignment.work, 0, _INITIAL_SWEEPS
    if not budget.samples:
        step = int(np.clip(ensemble.affordable_sweeps - BURN_IN, 1, step))
    remaining = math.ceil(budget.samples / ensemble.chain_count) if budget.samples else step
    while True:
        step, previous_work = min(step, remaining), int(work[0])
        ensemble.advance_chains(step)
        probabilities, error = ensemble.estimate_probabilities()
        step_work, completed = (work[0] - previous_work) / step, ensemble.sweep_count
        remaining = remaining - step if budget.samples else int((work_limit - work[0]) / step_work)
        is_done = error <= CONVERGED_ERROR and not budget.samples
        if is_done or remaining < 1 or not budget.deadline.get_remaining_seconds():
            return probabilities, error
        if error == math.inf and not budget.samples and completed >= _MODE_MOVE_SWEEPS:
            return probabilities, error
        required = completed * (min(error, 1.0) / CONVERGED_ERROR) ** 2
        if stage == 0 and required > _MODE_MOVE_SWEEPS and remaining > completed:
            ensemble.enable_mode_moves()
            ensemble.enable_permutations(step_work / ensemble.chain_count)
            stage, step = 1, _INITIAL_SWEEPS
        elif stage == 1 and required > _TEMPERING_SWEEPS and remaining > _MIN_TEMPERING_BUDGET:
            ensemble.enable_tempering()
            stage, step = 2, _INITIAL_SWEEPS
        else:
            step = int(np.clip(required - completed, completed // 4 + 1, completed))
