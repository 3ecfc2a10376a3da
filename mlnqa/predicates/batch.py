"""What a predicate in batch form is given, and what it returns."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mlnqa.logic.evidence import Evidence
from mlnqa.logic.lexical import disable_gc
from mlnqa.logic.syntax import Program
from mlnqa.predicates.fit_steps import CrossFitted, FitStateStore, Learned
from mlnqa.utils.arrays import concatenate_ranges

Indices = NDArray[np.intp]


class Items:
    """The objects of one type in all the examples of a batch, end to end.

    An object's constant in the rules is its position in its own example.
    """

    def __init__(self, groups: Sequence[Sequence[Any]]) -> None:
        self.objects: list[Any] = list(chain.from_iterable(groups))
        self.counts: Indices = np.fromiter(map(len, groups), np.intp, len(groups))  # by example
        self.starts: Indices = np.cumsum(self.counts) - self.counts  # by example
        self.example: Indices = np.repeat(np.arange(len(groups)), self.counts)  # by object
        self.position: Indices = np.arange(len(self.objects)) - self.starts[self.example]

    def __len__(self) -> int:
        return len(self.objects)

    def pairs(self) -> tuple[Indices, Indices]:
        """Each object with each later one of its example, in order, as indices into `objects`."""
        all_posts = np.arange(len(self))
        later = self.counts[self.example] - 1 - self.position
        return np.repeat(all_posts, later), concatenate_ranges(all_posts + 1, later)

    def pair_index(self, earlier: Indices, later: Indices) -> Indices:
        """Where these pairs stand in `pairs()`."""
        followers = self.counts[self.example] - 1 - self.position
        return (np.cumsum(followers) - followers)[earlier] + (later - earlier - 1)


@dataclass(frozen=True)
class Names:
    """A column of constants, as indices into a list of names."""

    codes: NDArray[np.integer]
    names: Sequence[str]


class Atoms:
    """The atoms of one predicate in a batch, as a column for each argument.

    A column of objects holds indices into `Items.objects`. Any other holds strings, integers or
    `Names`. `values` is a mask, or the values of a real-valued predicate. `example` says whose each
    atom is, where no column of objects does. Atoms may repeat; real values then add up.
    """

    def __init__(
        self,
        *columns: ArrayLike | Names,
        values: ArrayLike | None = None,
        example: ArrayLike | None = None,
    ) -> None:
        self.columns, self.values, self.example = columns, values, example


class Batch:
    """Examples without their labels, and the work that their predicates share."""

    def __init__(
        self,
        examples: Sequence[Any],
        objects: Mapping[str, Callable[[Any], Iterable[Any]]],
        *,
        program: Program | None = None,
        memory: FitStateStore | None = None,
        resources: Mapping[str, Any] | None = None,
        labelled: Sequence[Any] | None = None,
        seed: int = 0,
        progress: bool = False,
        named: bool = False,
        map: Callable[..., Iterable[Any]] = map,
    ) -> None:
        self.examples = examples
        self.objects = objects  # for each type of object, how to get them from an example
        self.program = program or Program({}, ())
        self.resources = resources or {}
        self.seed, self.progress = seed, progress
        self.named = named  # the objects are strings, and their own constants
        self.map = map  # like the built-in; in training with several jobs, on the workers
        self.usable = np.ones(len(examples), bool)  # the examples to learn weights on
        self.evidence = Evidence([])  # the facts so far, set by `evaluate_predicates`
        self._memory = memory or FitStateStore()
        self._labelled = labelled
        self._held_out: dict[str, Any] = {}
        self._shared: dict[Hashable, Any] = {}

    @property
    def training(self) -> bool:
        return self._labelled is not None

    def items(self, type_name: str) -> Items:
        return self.shared(_items, type_name)

    def release_items(self) -> None:
        """Free the cached objects of each type, which `items` rebuilds on demand."""
        for type_name in self.objects:
            self._shared.pop((_items, type_name), None)

    def shared[T](self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(batch, *arguments)`, computed once for all the predicates that ask for it."""
        key = (function, *arguments)
        if key not in self._shared:
            self._shared[key] = function(self, *arguments)
        return self._shared[key]

    def state(self, step: Learned) -> Any:
        """The result of a fit step. In training, the first request runs the step."""
        self._fit(step)
        return self._memory.get_state(step)

    def held_out(self, step: Learned) -> Any:
        """What a cross-fitted step holds for its own training set; None on any other batch."""
        self._fit(step)
        return self._held_out.get(step.name)

    def _fit(self, step: Learned) -> None:
        if not self.training or step.name in self._held_out:
            return
        if step.resumes:
            result = step.fit(self, self._labelled, previous=self._memory.states.get(step.name))
        elif step.name in self._memory.states:
            return
        else:
            result = step.fit(self, self._labelled)
        if not isinstance(result, CrossFitted):
            result = CrossFitted(result, None)
        self._memory.store(step, result.state)
        self._held_out[step.name] = result.held_out
        if result.usable is not None:
            self.usable &= result.usable


@disable_gc()
def _items(batch: Batch, type_name: str) -> Items:
    return Items([list(batch.objects[type_name](example)) for example in batch.examples])
