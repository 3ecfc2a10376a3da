"""The conditional log-likelihood of the labels, and its gradient."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.base import Budget, ExpectationSource
from mlnqa.infer.elimination.plan import build_plan, get_accepted_mask
from mlnqa.infer.equivalence.estimator import PartitionEstimator
from mlnqa.infer.marginals import ESTIMATORS
from mlnqa.learn.label_counts import add_independent_gradient, add_state_counts
from mlnqa.learn.problem import Problem
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray

_EXACT_ESTIMATORS = ("elimination",)
_ALL_ESTIMATORS = (*_EXACT_ESTIMATORS, "sampling")
_MAX_ELIMINATION_CELLS = 1 << 17  # of a component's cliques
_EFFORT = 0.02  # relative to inference, which runs once and not once per step


class ExpectationEstimator(Protocol):
    def create_expectation_source(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        components: Sequence[int],
        budget: Budget,
    ) -> ExpectationSource: ...


class ConditionalLikelihood:
    """The gradient is the expected feature counts with the labels clamped, minus those without.

    It covers the components in the mask `selected` that an estimator accepts. `covered` is the
    mask of their variables.
    """

    def __init__(
        self,
        problem: Problem,
        selected: BoolArray | None = None,
        exact_only: bool = False,
    ) -> None:
        self.problem, self._estimators = (
            problem,
            _EXACT_ESTIMATORS if exact_only else _ALL_ESTIMATORS,
        )
        graph, example_of = problem.graph, problem.compiled.example_of
        problem.compiled.potential_cache.update(problem.prior)
        labelled = problem.mark_components(problem.labelled)
        if selected is not None:
            labelled &= selected
        latent = problem.mark_components(~problem.known)
        node_counts = np.diff(graph.components.node_starts)

        # Rules that are not grounded join the components that the partition source accepts.
        joined = np.zeros(len(labelled), bool)
        self._free_sources: list[ExpectationSource] = []
        if problem.relations:
            self._partitions = PartitionEstimator(problem.relations, problem.compiled)
            unary = problem.compiled.potentials.unary.copy()
            unary[np.flatnonzero(problem.excluded)] = -np.inf
            self._partitions.check_satisfiable(problem.compiled.potentials._replace(unary=unary))
            offered = np.isin(example_of, example_of[labelled])
            self._free_sources.append(
                self._create_source(self._partitions, offered, problem.gold.state)
            )
            joined[self._free_sources[0].components] = True
            latent |= joined & np.isin(example_of, example_of[joined & latent])
        pending = labelled & (node_counts > 1) & ~joined
        sources, declined = self._create_sources(pending, problem.gold.state)
        self._free_sources += sources
        accepted = labelled & ~declined | joined
        self.covered = np.zeros(len(graph.size), bool)
        self.covered[graph.components.nodes] = accepted.repeat(node_counts)
        self.covered = self.covered[: graph.variable_count]
        inferred = pending & ~declined | joined
        self._independent = np.flatnonzero(accepted & ~inferred)
        self._observed = np.flatnonzero(inferred & ~latent)
        self.has_latent_variables = bool((accepted & latent).any())

        # Each sample of the soft labels has its own clamped states, and so its own chains.
        self._clamped: list[tuple[BoolArray, list[ExpectationSource]]] = []
        latent &= inferred
        if latent.any():
            sample_count = None if (latent & problem.mark_components(problem.soft)).any() else 1
            for gold in problem.gold_samples[:sample_count]:
                differs = problem.state_number != gold.state[problem.variable_of]
                excluded = problem.excluded | problem.soft[problem.variable_of] & differs
                sources = self._create_sources(latent & ~joined, gold.state)[0]
                if (latent & joined).any():
                    sources.append(
                        self._create_source(self._partitions, latent & joined, gold.state)
                    )
                self._clamped.append((excluded, sources))
        clamped_sources = [source for _, sources in self._clamped for source in sources]
        self.exact = all(source.exact for source in self._free_sources + clamped_sources)

    def _create_source(
        self, estimator: ExpectationEstimator, offered: BoolArray, state: IntArray
    ) -> ExpectationSource:
        problem = self.problem
        effort = problem.options.search.effort * _EFFORT
        budget = replace(problem.budget, effort=effort, initial_state=state.copy())
        return estimator.create_expectation_source(
            problem.graph, problem.compiled.potentials, np.flatnonzero(offered).tolist(), budget
        )

    def _create_sources(
        self, offered: BoolArray, state: IntArray
    ) -> tuple[list[ExpectationSource], BoolArray]:
        """Return the sources of the components in `offered`, and the mask of declined ones."""
        sources, pending = [], offered.copy()
        for name in self._estimators:
            if pending.any():
                affordable = (
                    self._drop_wide_components(pending) if name in _EXACT_ESTIMATORS else pending
                )
                source = self._create_source(ESTIMATORS.create_instance(name), affordable, state)
                if len(source.components):
                    sources.append(source)
                    pending[source.components] = False
        return sources, pending

    def _drop_wide_components(self, offered: BoolArray) -> BoolArray:
        """Return `offered` without the components that are too costly to eliminate at each step."""
        graph, parts = self.problem.graph, self.problem.graph.components
        edge_counts = np.diff(graph.edge_starts[parts.factor_starts])
        has_cycle = edge_counts >= np.diff(parts.node_starts + parts.factor_starts)
        candidates = offered & (has_cycle | (parts.variable_ends < parts.node_starts[1:]))
        if not candidates.any():
            return offered
        limit = int(_MAX_ELIMINATION_CELLS * self.problem.options.search.effort)
        plan = build_plan(graph, np.flatnonzero(candidates).tolist(), limit, limit)
        return offered & (~candidates | get_accepted_mask(plan))

    def evaluate(self, weights: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-likelihood, which is meaningful if `exact`, and its dense gradient."""
        self.problem.compiled.potential_cache.update(weights)
        value = self.add_gradient(range(len(self.problem.evidence.examples)))
        return value, self.problem.collect_gradient()

    def add_gradient(self, examples: range) -> float:
        """Add the gradient of `examples` to the count buffer; return their log-likelihood.

        Their potentials must be up to date.
        """
        problem, bounds = self.problem, [examples.start, examples.stop]
        graph, potentials = problem.graph, problem.compiled.potentials
        buffer, features = problem.counter.buffer, problem.network.features
        component_bounds = graph.components.example_starts[bounds]
        subset, value = range(*component_bounds), 0.0
        independent, observed = (
            components[slice(*np.searchsorted(components, component_bounds))]
            for components in (self._independent, self._observed)
        )
        if len(independent):
            value += add_independent_gradient(
                graph, potentials, buffer, independent, problem.target, problem.soft
            )
        for gold in problem.gold_samples if len(observed) else ():
            scale = 1 / len(problem.gold_samples)
            value += add_state_counts(
                graph, features, potentials, buffer, observed, gold.state, scale
            )
        for source in self._free_sources:
            value -= source.add_expected_counts(potentials, buffer, -1.0, subset)
        states = slice(*graph.start[problem.variable_starts[bounds]])
        for excluded, sources in self._clamped:
            scale, unclamped = 1 / len(self._clamped), potentials.unary[states].copy()
            potentials.unary[states][excluded[states]] = -np.inf
            for source in sources:
                value += scale * source.add_expected_counts(potentials, buffer, scale, subset)
            potentials.unary[states] = unclamped
        return value
