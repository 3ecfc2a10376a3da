"""The result types of inference on atoms, and their construction from the engine's arrays."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, repeat
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import MlnqaWarning
from mlnqa.logic.facts import Rows, isin_rows
from mlnqa.logic.lexical import format_atom, format_constant
from mlnqa.logic.semantics import ResolvedTask
from mlnqa.utils.arrays import BoolArray, FloatArray

if TYPE_CHECKING:
    from mlnqa.infer.probability import Marginals

Arguments = tuple[Any, ...]
THRESHOLD_MESSAGE = "too large for MAP inference: atoms with a probability above 0.5 count as true"


class PredictedState(Protocol):
    """A truth value for each hidden atom. `optimal` and `gap` are indexed by example."""

    optimal: BoolArray
    gap: FloatArray

    def get_true_atoms(self, predicate: str) -> Rows: ...


class ThresholdedState:
    """Replaces a MAP state that exceeds the solver's limits. It may violate hard rules."""

    def __init__(self, marginals: Marginals) -> None:
        self.marginals = marginals
        self.optimal: BoolArray = np.zeros(len(marginals.exact), bool)
        self.gap: FloatArray = np.full(len(marginals.exact), np.inf)

    def get_true_atoms(self, predicate: str) -> Rows:
        rows, probabilities = self.marginals.get_probabilities(predicate)
        return rows[probabilities > 0.5]


@dataclass
class Prediction:
    """The MAP state of one example, and its marginals if they were requested."""

    id: str
    atoms: dict[str, list[Arguments]] = field(default_factory=dict)  # true atoms, by predicate
    optimal: bool = True  # whether the MAP state is proved optimal
    gap: float = 0.0  # an upper bound on the optimal score minus the score of `atoms`
    marginals: dict[str, dict[Arguments, float]] | None = None
    exact: bool = True  # whether the marginals are exact
    converged: bool = True  # whether an independent check bounds their error by 0.02
    inference_methods: list[str] = field(default_factory=list)  # that computed the marginals
    thresholded: bool = False  # `atoms` has those of probability above 0.5, not the MAP state

    def to_dict(self) -> dict[str, Any]:
        atoms = [text for name, true in self.atoms.items() for text in format_atoms(name, true)]
        gap = self.gap if math.isfinite(self.gap) else None  # JSON has no infinity
        record = {"id": self.id, "atoms": atoms, "optimal": self.optimal, "gap": gap}
        if self.thresholded:
            record["thresholded"] = True
        if self.marginals is None:
            return record
        marginals: dict[str, float] = {}
        for name, table in self.marginals.items():
            marginals.update(zip(format_atoms(name, table), table.values(), strict=True))
        return record | {
            "marginals": marginals,
            "exact": self.exact,
            "converged": self.converged,
            "inference_methods": self.inference_methods,
        }


class Probabilities(dict[str, dict[Arguments, float]]):
    """`{predicate: {arguments: probability}}` for one example, with its inference status."""

    def __init__(self, prediction: Prediction) -> None:
        super().__init__(prediction.marginals or {})
        self.exact, self.converged = prediction.exact, prediction.converged
        self.inference_methods = prediction.inference_methods

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self.converged else "  # not converged")


@dataclass(frozen=True)
class AtomTable:
    """The queried atoms of one predicate, sorted by example: all if there are marginals, and
    otherwise the true ones."""

    rows: Rows
    is_true: BoolArray  # all False without a MAP state
    probabilities: FloatArray  # all 1 without marginals

    def split_by_example(self, example_count: int) -> Iterator[AtomTable]:
        for start, end in pairwise(self.find_example_offsets(example_count)):
            yield AtomTable(
                self.rows[start:end], self.is_true[start:end], self.probabilities[start:end]
            )

    def find_example_offsets(self, example_count: int) -> list[int]:
        """Return the index of each example's first row, followed by the row count."""
        return np.searchsorted(self.rows[:, 0], np.arange(example_count + 1)).tolist()


def build_atom_table(
    task: ResolvedTask, predicate: str, state: PredictedState | None, marginals: Marginals | None
) -> AtomTable:
    if marginals is None:
        assert state is not None
        rows = state.get_true_atoms(predicate)
        is_true = np.ones(len(rows), bool)
        probabilities: FloatArray = np.ones(len(rows))
    else:
        rows, probabilities = marginals.get_probabilities(predicate)
        is_true = np.zeros(len(rows), bool)
        if state is not None:
            is_true = isin_rows(rows, state.get_true_atoms(predicate))
    indices = np.flatnonzero(task.match_query(predicate, rows))
    indices = indices[np.argsort(rows[indices, 0], kind="stable")]
    return AtomTable(rows[indices], is_true[indices], probabilities[indices])


def create_empty_predictions(
    example_ids: Sequence[str], state: PredictedState | None, marginals: Marginals | None
) -> list[Prediction]:
    """Return a prediction per example that has the status of inference, and no atoms."""
    predictions = list(map(Prediction, example_ids))
    for index, prediction in enumerate(predictions):
        if state is not None:
            prediction.optimal, prediction.gap = bool(state.optimal[index]), float(state.gap[index])
            prediction.thresholded = isinstance(state, ThresholdedState)
            if prediction.thresholded:
                warnings.warn(f"{prediction.id}: {THRESHOLD_MESSAGE}", MlnqaWarning, stacklevel=2)
        if marginals is not None:
            prediction.marginals = {}
            prediction.exact = bool(marginals.exact[index])
            prediction.converged = bool(marginals.converged[index])
            prediction.inference_methods = list(marginals.methods[index])
            if not prediction.converged:
                message = f"{prediction.id}: the probabilities have not converged"
                warnings.warn(message, MlnqaWarning, stacklevel=2)
    return predictions


def decode_arguments(
    rows: Rows, symbol_names: NDArray[np.object_], is_position: Sequence[bool]
) -> Iterator[Arguments]:
    """Return the arguments of `rows`: integers where `is_position`, and otherwise names."""
    columns = [
        codes.tolist() if keep_codes else symbol_names[codes]
        for codes, keep_codes in zip(rows.T[1:], is_position, strict=True)
    ]
    return zip(*columns, strict=True) if columns else repeat((), len(rows))


def format_atoms(predicate: str, atoms: Iterable[Arguments]) -> Iterator[str]:
    """Like `format_atom` for each of `atoms`, but format each distinct constant once."""
    format_argument = cache(lambda argument: format_constant(str(argument)))
    for arguments in atoms:
        if arguments:
            yield f"{predicate}({', '.join(map(format_argument, arguments))})"
        else:
            yield format_atom(predicate, ())


def merge_inference_methods(method_lists: Iterable[Iterable[str]]) -> list[str]:
    """Return the distinct names in `method_lists`, in order of first occurrence."""
    return list(dict.fromkeys(name for methods in method_lists for name in methods))
