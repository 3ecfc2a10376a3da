"""The co-answer graph: users are linked if they answered the same question."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mlnqa.errors import DataError, LimitError, UsageError
from mlnqa.links.activity import DAY, Activity
from mlnqa.utils.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    import networkx

MAX_ANSWERERS = 5_000  # of one question
MAX_CO_ANSWERS = 200_000_000  # pairs of answers to the same question, in one period


@dataclass(frozen=True, eq=False)
class Graph:
    users: NDArray[np.object_]  # sorted names
    weights: csr_array  # symmetric, without a diagonal: how many questions two users share
    activity: Activity | None = None  # required by time-dependent scores

    @classmethod
    def from_activity(cls, activity: Activity) -> Graph:
        return cls.from_first_answers(activity.select_first_answers())

    @classmethod
    def from_first_answers(cls, answers: Activity) -> Graph:
        answers = answers.compact()
        check_co_answer_limits(answers)
        return cls(answers.users, build_co_answer_matrix(answers, np.ones(len(answers))), answers)

    @classmethod
    def from_networkx(cls, graph: networkx.Graph, *, weight: str = "weight") -> Graph:
        """Convert `graph`. User names are `str(node)`; parallel edges sum, loops are dropped."""
        import networkx

        if graph.is_directed():
            raise DataError("a co-answer graph is undirected", hint="pass graph.to_undirected()")
        nodes = sorted(graph, key=str)
        users = np.array([str(node) for node in nodes], dtype=object)
        if not len(users):
            raise DataError("the graph has no nodes")
        if len(duplicates := users[1:][users[1:] == users[:-1]]):
            raise DataError(f"two nodes have the name {duplicates[0]!r}")
        for x, y, count in graph.edges(data=weight, default=1):
            if not (isinstance(count, Real) and 1 <= float(count) < np.inf):
                raise DataError(
                    f"the link of {x!r} and {y!r} has the {weight} {count!r}",
                    hint="a weight counts shared questions, so it must be at least 1",
                )
        weights = networkx.to_scipy_sparse_array(graph, nodes, dtype=float, weight=weight)
        return cls(users, _remove_diagonal(weights))

    def to_networkx(self) -> networkx.Graph:
        import networkx

        graph = networkx.from_scipy_sparse_array(self.weights)
        return networkx.relabel_nodes(graph, dict(enumerate(self.users)))

    @property
    def links(self) -> int:
        return self.weights.nnz // 2

    @cached_property
    def degree(self) -> IntArray:
        return np.diff(self.weights.indptr)

    @cached_property
    def strength(self) -> FloatArray:
        return self.weights @ np.ones(len(self.users))

    def answers(self) -> Activity:
        if self.activity is None:
            raise UsageError(
                "this score needs the times of the answers, which the graph does not have",
                hint="pass the answer data, or choose a score such as 'waa'",
            )
        return self.activity

    def decayed(self, half_life: float | None = None) -> csr_array:
        """Return the link weights with exponential time decay; `half_life` is in days."""
        answers = self.answers()
        ages = answers.time[-1] - answers.time
        days = half_life or compute_default_half_life(ages[len(ages) // 2])
        # The roots multiply to the decay at the mean time of the two answers.
        return build_co_answer_matrix(answers, np.sqrt(compute_decay(ages, days)))


def compute_default_half_life(median_age: IntArray) -> FloatArray:
    """Return a third of `median_age`, in days, with a minimum of one second."""
    return np.maximum(median_age / 3, 1e6) / DAY


def compute_decay(ages: IntArray, half_life: FloatArray | float) -> FloatArray:
    # The cap on the exponent prevents underflow, which would drop links from a sparse product.
    return np.exp2(-np.minimum(ages / DAY / half_life, 200))


def build_co_answer_matrix(answers: Activity, values: FloatArray) -> csr_array:
    """Return `A @ A.T` without its diagonal, where `A[user, question]` holds `values`."""
    shape = len(answers.users), len(answers.question_ids)
    incidence = csr_array((values, (answers.user, answers.question)), shape=shape)
    return _remove_diagonal(incidence @ incidence.T)


def check_co_answer_limits(
    answers: Activity, option: str = "--max-answerers N", max_count: int = 0
) -> None:
    max_count = max_count or MAX_CO_ANSWERS
    sizes = np.bincount(answers.question, minlength=1)
    pairs = int(sizes @ (sizes - 1)) // 2
    hint = f"exclude the questions with the most answerers with {option}"
    if sizes.max() > MAX_ANSWERERS:
        raise LimitError(
            f"question {answers.question_ids[sizes.argmax()]!r} has {sizes.max():,} answerers, "
            f"and the limit is {MAX_ANSWERERS:,}",
            hint=hint,
        )
    if pairs > max_count:
        raise LimitError(
            f"{pairs:,} pairs of answers share a question, and the limit is {max_count:,}",
            hint=hint,
        )


def _remove_diagonal(matrix: csr_array) -> csr_array:
    matrix.sort_indices()
    loops = np.flatnonzero(matrix.diagonal())
    matrix[loops, loops] = 0
    matrix.eliminate_zeros()
    return matrix
