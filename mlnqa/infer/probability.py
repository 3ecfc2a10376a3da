"""Marginal probabilities of atoms, combined from a sequence of estimators."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import LimitError
from mlnqa.ground import GroundNetwork
from mlnqa.infer.base import CONVERGED_ERROR, Budget, MarginalEstimator
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.marginals import PARTITION
from mlnqa.infer.solution import reduce_by_value
from mlnqa.utils.arrays import BoolArray, FloatArray, as_int32, concatenate_ranges
from mlnqa.utils.time_limit import TIME_LIMIT_HINT, TimeLimitError, check_deadline


@dataclass(frozen=True)
class Marginals:
    """Arrays and lists are indexed by example."""

    # Maps a predicate to its atoms, as rows (example, *symbols), and their probabilities.
    get_probabilities: Callable[[str], tuple[NDArray[np.int32], FloatArray]]
    exact: BoolArray
    error: FloatArray  # the largest that an independent check leaves possible
    methods: list[list[str]]

    @property
    def converged(self) -> BoolArray:
        return self.error <= CONVERGED_ERROR


def compute_marginals(
    compiled: CompiledNetwork, estimators: Iterable[tuple[str, MarginalEstimator]], budget: Budget
) -> Marginals:
    """Estimate each component with the first of the named `estimators` that accepts it."""
    graph, unary = compiled.graph, compiled.potentials.unary
    example_count = len(compiled.network.infeasible)
    # Unnormalized, and already correct for single-variable components.
    by_state = np.exp(unary - np.repeat(np.maximum.reduceat(unary, graph.start[:-1]), graph.size))
    exact, error = np.ones(example_count, bool), np.zeros(example_count)
    methods: list[list[str]] = [[] for _ in range(example_count)]
    starts = graph.components.node_starts
    sizes = np.diff(starts)
    pending = np.flatnonzero(sizes > 1)
    for name, estimator in estimators:
        check_deadline("computing marginals")
        # Rules that are not grounded may join components that look like single variables.
        offered = np.arange(len(sizes)) if name == PARTITION else pending
        result = estimator.estimate_marginals(graph, compiled.potentials, offered.tolist(), budget)
        done = offered[~np.isnan(result.error[offered])]
        pending = pending[~np.isin(pending, done)]
        nodes = graph.components.nodes[concatenate_ranges(starts[done], sizes[done])]
        states = concatenate_ranges(graph.start[nodes], graph.size[nodes])
        by_state[states] = result.probabilities[states]
        np.maximum.at(error, compiled.example_of[done], result.error[done])
        # The partition estimator sums small relations exactly, and samples the others.
        is_exact = result.exact | ((name == PARTITION) & (result.error[done] == 0))
        exact[compiled.example_of[done[~is_exact]]] = False
        for example in np.unique(compiled.example_of[done]).tolist():
            methods[example].append(name)
        if not len(pending):
            break
    if len(pending) and not budget.deadline.get_remaining_seconds():
        raise TimeLimitError(
            f"the time limit expired before the inference method {name} had a result",
            hint=TIME_LIMIT_HINT,
        )
    if len(pending):
        raise LimitError(
            f"{compiled.network.evidence.examples[compiled.example_of[pending[0]]]}: "
            f"a component exceeds the limits of the inference method {name}",
            hint="omit --inference",
        )
    get_probabilities = partial(_gather_probabilities, compiled.network, by_state)
    return Marginals(get_probabilities, exact, error, [own or ["elimination"] for own in methods])


def _gather_probabilities(
    network: GroundNetwork, by_state: FloatArray, predicate: str
) -> tuple[NDArray[np.int32], FloatArray]:
    rows, mass = reduce_by_value(network, predicate, by_state, np.add, 0.0)
    return as_int32(rows), (mass[:, 1:] / mass.sum(axis=1, keepdims=True)).ravel()
