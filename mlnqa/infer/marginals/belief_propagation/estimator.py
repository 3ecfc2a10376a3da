"""Marginals and expected counts by loopy belief propagation."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.base import CONVERGED_ERROR, Budget, MarginalResult
from mlnqa.infer.marginals.belief_propagation.chains import ChainRunner
from mlnqa.infer.marginals.belief_propagation.messages import (
    MAX_ITERATIONS,
    Messages,
    count_gate_cells,
    create_messages,
    propagate_beliefs,
)
from mlnqa.utils.arrays import FloatArray, IntArray, compute_offsets

MIN_VARIABLES = 1000
MAX_MEAN_DEGREE = 20
# The edge counts at which any other component is accepted. Below them, the sampler can converge
# within its work limit; above them, the check by chains would cost over half of that limit.
MIN_DENSE_EDGES, MAX_DENSE_EDGES = 100_000, 1_000_000
_MAX_GATE_CELLS = 10**7
_TOLERANCE, _FORCED_TOLERANCE = 1e-3, 1e-7  # of log-messages
_STANDARD_ERRORS = 4.0  # half-width of the confidence interval of a chain mean
# Limits on the chains' variance and the beliefs' squared bias, relative to the variance of one
# independent sample, summed over the component.
_MAX_CHAIN_VARIANCE, _MAX_SQUARED_BIAS = 0.5, 0.05
_DENSE_LIMIT_SCALE = 0.1  # multiplies both limits for a component that is not large and sparse
_MAX_SAMPLER_WORK = 2e9  # a component that converges with less is left to the sampler


class BeliefPropagationEstimator:
    """Accepts large components on which Markov chains find no gross bias."""

    def estimate_marginals(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        components: Sequence[int],
        budget: Budget,
    ) -> MarginalResult:
        error = np.full(len(graph.components.variable_ends), np.nan)
        accepted, limit_scales = _select_components(graph, components, budget)
        if not len(accepted):
            return MarginalResult(np.zeros(graph.start[-1]), error, False)
        messages = create_messages(graph, _MAX_GATE_CELLS)
        _propagate_until_deadline(graph, potentials, messages, accepted, budget)
        for component in accepted.tolist():
            runner = ChainRunner(graph, potentials, component, budget)
            messages.beliefs[runner.states], error[component] = _check_beliefs(
                runner, messages.beliefs[runner.states], budget.forced, limit_scales[component]
            )
        return MarginalResult(messages.beliefs, error, False)


def _select_components(
    graph: FactorGraph, components: Sequence[int], budget: Budget
) -> tuple[IntArray, FloatArray]:
    """Return the accepted `components`, and each component's `limit_scale` for its check."""
    parts, indices = graph.components, np.array(components, np.int64)

    def sum_by_component(by_node: IntArray) -> IntArray:
        return np.diff(compute_offsets(by_node[parts.nodes])[parts.node_starts])

    is_oversized = np.pad(count_gate_cells(graph) > _MAX_GATE_CELLS, (graph.variable_count, 0))
    is_accepted = sum_by_component(is_oversized.astype(int)) == 0
    variable_counts = parts.variable_ends - parts.node_starts[:-1]
    edge_counts = sum_by_component(np.diff(graph.node_edge_starts + graph.circuit.root_starts))
    is_sparse = variable_counts >= MIN_VARIABLES
    is_sparse &= edge_counts <= MAX_MEAN_DEGREE * variable_counts
    if not budget.forced:
        is_dense = (edge_counts >= MIN_DENSE_EDGES) & (edge_counts <= MAX_DENSE_EDGES)
        is_accepted &= (is_sparse | is_dense) & (budget.samples is None)
    return indices[is_accepted[indices]], np.where(is_sparse, 1.0, _DENSE_LIMIT_SCALE)


def _propagate_until_deadline(
    graph: FactorGraph,
    potentials: LogPotentials,
    messages: Messages,
    components: IntArray,
    budget: Budget,
) -> None:
    tolerance = _FORCED_TOLERANCE if budget.forced else _TOLERANCE
    run = partial(propagate_beliefs, graph, potentials, messages, components, tolerance)
    budget.deadline.run(run, "iteration", MAX_ITERATIONS * len(components))


def _check_beliefs(
    runner: ChainRunner, beliefs: FloatArray, forced: bool, limit_scale: float
) -> tuple[FloatArray, float]:
    """Return the estimate and its error, which is NaN to decline. `forced` keeps the beliefs."""
    means, complete = runner.run_chains(runner.create_typical_states(beliefs))
    if not complete:
        return beliefs, np.inf if forced or runner.has_timed_out() else np.nan
    # The chain from a uniform sample has the longest transient, so it only serves as a check.
    estimate = beliefs if forced else _correct_beliefs(runner, beliefs, means[1:])
    error = _bound_error(estimate, means)
    if error <= CONVERGED_ERROR:  # the chains may all have missed a mode
        extreme = runner.run_chains(runner.create_extreme_states(beliefs))
        all_means = np.concatenate([means, extreme.means])
        error = max(error, _bound_error(estimate, all_means)) if extreme.complete else np.inf
        is_accepted = forced or error <= CONVERGED_ERROR or runner.has_timed_out()
        return estimate, error if is_accepted else np.nan
    if forced:
        return estimate, error
    mean, variance = means.mean(axis=0), means.var(axis=0, ddof=1)
    sample_variance = (mean * (1 - mean)).sum()
    squared_bias = ((beliefs - mean) ** 2 - variance / len(means)).sum()
    sampler_work = runner.get_work() * (_bound_error(mean, means) / CONVERGED_ERROR) ** 2
    is_declined = (
        variance.sum() > limit_scale * _MAX_CHAIN_VARIANCE * sample_variance
        or squared_bias > limit_scale * _MAX_SQUARED_BIAS * sample_variance
        or sampler_work < _MAX_SAMPLER_WORK
    )
    return estimate, np.nan if is_declined else error


def _correct_beliefs(runner: ChainRunner, beliefs: FloatArray, means: FloatArray) -> FloatArray:
    """Move each variable's belief toward the chain mean by positive-part James-Stein shrinkage."""
    difference = means.mean(axis=0) - beliefs
    noise = np.add.reduceat(means.var(axis=0, ddof=1) / len(means), runner.offsets)
    distance = np.add.reduceat(difference**2, runner.offsets)
    step = (distance - noise).clip(0) / (distance + 1e-300)
    corrected: FloatArray = beliefs + np.repeat(step, runner.sizes) * difference
    return corrected


def _bound_error(estimate: FloatArray, means: FloatArray) -> float:
    """Return the largest distance from `estimate` to an end of the chains' confidence interval."""
    standard_error = means.std(axis=0, ddof=1) / np.sqrt(len(means))
    distance = abs(estimate - means.mean(axis=0)) + _STANDARD_ERRORS * standard_error
    return min(float(distance.max()), 1.0)
