"""The interfaces of MAP solvers and marginal estimators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.feature_counts import CountBuffer
from mlnqa.utils.arrays import FloatArray, IntArray

CONVERGED_ERROR = 0.02  # the largest error of a probability in a converged result


@dataclass(frozen=True)
class Budget:
    """The resources and initial conditions of one call to a solver or an estimator."""

    deadline: Deadline
    effort: float = 1.0  # multiplies the algorithm's deterministic work limit
    seed: int = 0
    prove: bool = True  # if False, a MAP solver may skip the proof of optimality
    samples: int | None = None  # number of sweeps; None samples until convergence
    initial_state: IntArray | None = None  # by node, feasible; always given to estimators
    forced: bool = False  # the user chose this estimator, so it declines only what it cannot do


class MapResult(NamedTuple):
    """Arrays over the whole graph, of which only the requested components are meaningful."""

    state: IntArray  # int32 by node, including gate nodes
    score: FloatArray  # by component; -inf if no feasible state was found
    bound: FloatArray  # by component; equals `score` if optimal, -inf if unsatisfiable


class MarginalResult(NamedTuple):
    """Arrays over the whole graph, of which only the requested components are meaningful."""

    probabilities: FloatArray  # by state
    # By component: NaN if the estimator declines it; otherwise the largest error of a probability
    # that an independent check leaves possible, which is inf without such a check.
    error: FloatArray
    exact: bool


class MapSolver(Protocol):
    def solve_map(
        self, graph: FactorGraph, potentials: LogPotentials, components: range, budget: Budget
    ) -> MapResult:
        """Maximize the score of `components`. The next call on `graph` may overwrite the result."""


class MarginalEstimator(Protocol):
    def estimate_marginals(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        components: Sequence[int],
        budget: Budget,
    ) -> MarginalResult:
        """Return the marginal distribution of each variable in `components`."""


class ExpectationSource(Protocol):
    """The expected feature counts of some components, under potentials that change in learning.

    An estimator creates one by `create_expectation_source(graph, potentials, components, budget)`.
    It may keep an elimination order, messages or Markov chains between calls.
    """

    components: IntArray  # those that it accepted
    exact: bool

    def add_expected_counts(
        self, potentials: LogPotentials, buffer: CountBuffer, scale: float, subset: range
    ) -> float:
        """Add `scale` times the expected counts of its components in `subset` to `buffer`.

        Return the sum of their log partition functions, or NaN if the method has no estimate.
        """
