"""What predicates learn in training, in a form that is stored without pickle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from mlnqa.errors import ModelError
from mlnqa.predicates.signatures import get_signature

State = Any  # None, booleans, numbers, strings and numeric arrays, in lists and dictionaries


@dataclass(frozen=True)
class CrossFitted:
    """The result of a fit step that would flatter its own training set.

    `held_out` is whatever stands in for `state` on that set. The model does not keep it. If it
    does so for some examples only, the mask `usable` says which: weights are learned on those.
    """

    state: State
    held_out: Any
    usable: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Learned:
    """A fit step. Any number of predicates read its result through `Batch.state`."""

    name: str
    fit: Callable[..., State]
    load: Callable[[State], Any] | None = None

    @property
    def resumes(self) -> bool:
        """Whether the step can go on from the state of the model that training starts from."""
        return "previous" in get_signature(self.fit).parameters


@overload
def learned(fit: Callable[..., State], /) -> Learned: ...
@overload
def learned(
    *, name: str = "", load: Callable[[State], Any] | None = None
) -> Callable[[Callable[..., State]], Learned]: ...
def learned(
    fit: Callable[..., State] | None = None,
    /,
    *,
    name: str = "",
    load: Callable[[State], Any] | None = None,
) -> Learned | Callable[[Callable[..., State]], Learned]:
    """Make `fit(batch, labelled)` a step of training whose result the model keeps.

    `labelled` is the batch's examples with their labels, which predicates never see. `load` turns
    the stored result into something quicker to use, once for each model. Training that starts
    from another model keeps that model's result, unless `fit` has a parameter `previous`, which
    is then given it (and None otherwise).
    """

    def decorate(function: Callable[..., State]) -> Learned:
        return Learned(name or function.__name__, function, load)

    return decorate(fit) if fit else decorate


def validate_state(state: State, owner: str) -> State:
    """The state as a model file gives it back, so that saving a model changes nothing."""
    if state is None or type(state) in (str, int, float, bool):
        return state
    if isinstance(state, np.generic):
        return validate_state(state.item(), owner)
    if isinstance(state, np.ndarray) and state.dtype.kind in "biuf":
        return state
    if isinstance(state, list | tuple):
        return [validate_state(part, owner) for part in state]
    if isinstance(state, Mapping) and all(isinstance(key, str) for key in state):
        return {key: validate_state(part, owner) for key, part in state.items()}
    raise ModelError(
        f"the fit step '{owner}' returned a {type(state).__name__} that a model cannot store",
        hint="return numbers, strings and numeric arrays, in lists and dicts with string keys",
    )


class FitStateStore:
    """The results of a model's fit steps."""

    def __init__(self, states: Mapping[str, State] | None = None) -> None:
        self.states = dict(states or {})
        self._loaded: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return FitStateStore, (self.states,)  # what `load` built need not travel to a worker

    def store(self, step: Learned, state: State) -> None:
        self.states[step.name] = validate_state(state, step.name)
        self._loaded.pop(step.name, None)

    def get_state(self, step: Learned) -> Any:
        if step.name not in self.states:
            raise ModelError(
                f"a predicate needs '{step.name}', which is learned in training, and this model "
                "has not learned it",
                hint="train the model with these predicates",
            )
        if step.name not in self._loaded:
            state = self.states[step.name]
            self._loaded[step.name] = step.load(state) if step.load else state
        return self._loaded[step.name]
