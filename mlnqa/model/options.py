"""Options of weight learning and inference."""

import importlib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from mlnqa.errors import RuleError, UsageError
from mlnqa.infer.marginals import INFERENCE_METHODS
from mlnqa.infer.solvers import SOLVERS
from mlnqa.learn import LEARNERS
from mlnqa.utils.time_limit import TimeLimit, get_run_start

if TYPE_CHECKING:
    from mlnqa.infer.pipeline import MarginalOptions, SolverOptions
    from mlnqa.learn.pipeline import TrainingOptions

_LEARNER_OPTION_TYPES = {"method": str, "epochs": int, "l2": float, "rate": float, "balance": float}
_DIRECTIVE = re.compile(r"^[ \t]*//! *train\b(.*)", re.MULTILINE)
_MIN_TIME_LIMIT = 1e-6
_SEARCH_FRACTION = 0.98  # of the remaining time; the rest is for extracting the result
_RANGES: dict[str, tuple[Any, float, float]] = {
    "epochs": (Integral, 1, math.inf),
    "l2": (Real, 0, math.inf),
    "rate": (Real, 1e-12, math.inf),
    "balance": (Real, 0, math.inf),
    "seed": (Integral, 0, 2**32 - 1),
    "time_limit": (Real, _MIN_TIME_LIMIT, math.inf),
    "effort": (Real, 1e-12, math.inf),
    "samples": (Integral, 1, math.inf),
    "jobs": (Integral, 0, math.inf),
}


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """A learner option that is None takes its value from `//! train`, or else from the learner."""

    method: Any = None  # a name in LEARNERS, or a WeightLearner
    epochs: int | None = None
    l2: float | None = None
    rate: float | None = None
    balance: float | None = None
    seed: int = 0
    solver: Any = "auto"  # a name in SOLVERS, or a MapSolver
    time_limit: float | None = None
    effort: float = 1.0
    inference: Any = "auto"  # a name in INFERENCE_METHODS, or a MarginalEstimator
    samples: int | None = None  # None: until the marginals converge
    jobs: int = 1  # 0: one for each core
    scheduler: str | None = None  # the address of a Dask scheduler
    progress: bool = False

    def __post_init__(self) -> None:
        if self.method is not None:
            LEARNERS.validate_choice(self.method, "fit_weights")
        if self.solver is not None:
            SOLVERS.validate_choice(self.solver, "solve_map")
        if self.inference not in INFERENCE_METHODS and not hasattr(
            self.inference, "estimate_marginals"
        ):
            names = ", ".join(INFERENCE_METHODS)
            raise UsageError(f"inference must be one of {names}, not {self.inference!r}")
        for name, (kind, minimum, maximum) in _RANGES.items():
            value = getattr(self, name)
            if value is None or (
                isinstance(value, kind) and math.isfinite(value) and minimum <= value <= maximum
            ):
                continue
            number = "an integer" if kind is Integral else "a number"
            bounds = (
                f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
            )
            raise UsageError(f"{name} must be {number} {bounds}, not {value!r}")

    def create_run_limit(self) -> TimeLimit:
        """Return the limit of an entire run. For a command, it starts with the command."""
        if self.time_limit is not None:  # imports must not use up the run's minimum CPU time
            importlib.import_module("mlnqa.infer.pipeline")
        return TimeLimit(self.time_limit, self.progress, get_run_start())

    def allocate_time(self, limit: TimeLimit, fraction: float = 1.0) -> ModelOptions:
        """Return options whose `time_limit` is `fraction` of the time that remains of `limit`."""
        if limit.seconds is None:
            return self
        seconds = _SEARCH_FRACTION * fraction * limit.get_remaining_seconds()
        return replace(self, time_limit=max(seconds, _MIN_TIME_LIMIT))

    def count_rounds(self, task_count: int) -> int:
        """Return how many of `task_count` tasks each worker runs, and at least 1."""
        return max(-(-task_count // max(self.jobs, 1)), 1)

    def build_solver_options(self) -> SolverOptions:
        from mlnqa.infer.pipeline import SolverOptions

        options: Any = self._get_defined_options(
            "solver", "time_limit", "effort", "seed", "progress"
        )
        return SolverOptions(**options)

    def build_marginal_options(self) -> MarginalOptions:
        from mlnqa.infer.pipeline import MarginalOptions

        return MarginalOptions(
            **self._get_defined_options("inference", "samples", "seed", "time_limit", "progress")
        )

    def build_training_options(self, rule_texts: Iterable[str]) -> TrainingOptions:
        """Fill unset options from the `//! train` lines of `rule_texts`; earlier texts override."""
        from mlnqa.learn.pipeline import TrainingOptions

        options = self._get_defined_options(*_LEARNER_OPTION_TYPES, "seed", "progress")
        for text in rule_texts:
            options = _parse_train_directives(text) | options
        return TrainingOptions(
            **options, search=replace(self.build_solver_options(), progress=False)
        )

    def _get_defined_options(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def _parse_train_directives(text: str) -> dict[str, Any]:
    options = {}
    for entry in " ".join(_DIRECTIVE.findall(text)).split():
        name, _, value = entry.partition("=")
        try:
            options[name] = _LEARNER_OPTION_TYPES[name](value)
            ModelOptions(**options)
        except KeyError, ValueError, UsageError:
            raise RuleError(
                f"cannot use '{entry}' in a '//! train' line",
                hint=f"write NAME=VALUE for {', '.join(_LEARNER_OPTION_TYPES)}",
            ) from None
    return options
