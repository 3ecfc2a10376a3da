"""Options of the inference entry points. The caller validates them."""

from dataclasses import dataclass

from mlnqa.infer.base import Budget, MapSolver, MarginalEstimator
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.solvers import SOLVERS


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """Options of MAP inference. `solver` is a key of `SOLVERS` or an instance."""

    solver: str | MapSolver = "auto"
    time_limit: float | None = None
    effort: float = 1.0
    seed: int = 0
    progress: bool = False

    def create_solver(self) -> MapSolver:
        solver: MapSolver = SOLVERS.create_instance(self.solver)
        return solver

    def create_budget(self) -> Budget:
        """Return a budget whose `time_limit` starts now."""
        return Budget(Deadline(self.time_limit, self.progress), self.effort, self.seed)


@dataclass(frozen=True, kw_only=True)
class MarginalOptions:
    """Options of marginal inference. `inference` is in `INFERENCE_METHODS`, or an instance."""

    inference: str | MarginalEstimator = "auto"
    samples: int | None = None  # number of sweeps; None samples until convergence
    seed: int = 0
    time_limit: float | None = None
    progress: bool = False
