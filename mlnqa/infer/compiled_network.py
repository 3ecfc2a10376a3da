"""A ground network with its factor graph and log-potentials, independent of any algorithm."""

import numpy as np

from mlnqa.errors import LimitError
from mlnqa.ground import GroundNetwork
from mlnqa.ground.factor_graph import build_graph
from mlnqa.ground.potentials import PotentialCache
from mlnqa.infer.base import Budget, MapResult, MapSolver
from mlnqa.infer.tolerance import compute_tolerances
from mlnqa.logic.weights import Weights
from mlnqa.utils.arrays import FloatArray, IntArray

_MAX_PROOF_TOLERANCE = 1e-4  # larger rounding errors are reported as a gap


class CompiledNetwork:
    """`potential_cache.update` recomputes `potentials` in place for another weight vector."""

    def __init__(self, network: GroundNetwork, weights: Weights | None = None) -> None:
        self.network, self.graph = network, build_graph(network)
        self.potential_cache = PotentialCache(network, self.graph)
        self.potentials = self.potential_cache.scores
        counts = np.diff(self.graph.components.example_starts)
        self.example_of = np.repeat(np.arange(len(counts)), counts)  # by component
        if weights is not None:
            self.potential_cache.update(network.flatten_weights(weights))

    def run_solver(
        self, solver: MapSolver, budget: Budget, example: int | None = None
    ) -> MapResult:
        """Solve `example`, or all examples. Raise `LimitError` if feasibility stays undecided."""
        starts = self.graph.components.example_starts
        first, last = (0, starts[-1]) if example is None else starts[example : example + 2].tolist()
        result = solver.solve_map(self.graph, self.potentials, range(first, last), budget)
        for component in first + np.flatnonzero(result.score[first:last] == -np.inf):
            if result.bound[component] > -np.inf:
                name = self.network.evidence.examples[self.example_of[component]]
                raise LimitError(
                    f"{name}: no feasible assignment found within the time limit",
                    hint="increase --time-limit",
                )
        return result

    def find_unsatisfiable(self, result: MapResult) -> IntArray:
        """Return the indices of the examples that have no feasible assignment."""
        infeasible_examples = self.example_of[result.bound == -np.inf]
        return np.union1d(infeasible_examples, np.flatnonzero(self.network.infeasible))

    def sum_by_example(self, result: MapResult) -> tuple[FloatArray, FloatArray]:
        """Return each example's score, up to a constant, and its optimality gap."""
        count, gaps = len(self.network.infeasible), result.bound - result.score
        tolerances = compute_tolerances(self.graph, self.potentials, 0, len(gaps))
        gaps += np.where(tolerances > _MAX_PROOF_TOLERANCE, tolerances, 0.0)
        scores = np.bincount(self.example_of, result.score, count)
        return scores * 1.0, np.bincount(self.example_of, gaps, count) * 1.0
