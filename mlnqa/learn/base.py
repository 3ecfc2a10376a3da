"""The interface of weight learners."""

from dataclasses import dataclass
from typing import Protocol

from mlnqa.learn.problem import LearnerOptions, Problem
from mlnqa.utils.arrays import FloatArray


class WeightLearner(Protocol):
    def fit_weights(self, problem: Problem) -> FloatArray:
        """Return a weight vector that equals `problem.prior` wherever `problem.free` is False."""


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(LearnerOptions):
    """`method` is a key of `LEARNERS` or an instance; None selects a learner for the problem."""

    method: str | WeightLearner | None = None
