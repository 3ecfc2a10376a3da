"""The immutable values that training, prediction and evaluation operate on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from mlnqa.logic.evidence import Evidence
from mlnqa.logic.semantics import apply_dialect_semantics
from mlnqa.logic.syntax import Program
from mlnqa.logic.weights import Weights
from mlnqa.model.options import ModelOptions
from mlnqa.model.spec import ModelSpec
from mlnqa.predicates import loader
from mlnqa.predicates.batch import Batch
from mlnqa.predicates.context import Objects
from mlnqa.predicates.decorator import Predicate
from mlnqa.predicates.fit_steps import FitStateStore
from mlnqa.utils.parallel import map_in_order


@dataclass(frozen=True)
class FittedState:
    """The result of training."""

    weights: Weights = field(default_factory=Weights)
    fit_states: FitStateStore = field(default_factory=FitStateStore)
    metadata: dict[str, Any] = field(default_factory=dict)  # the adapter's training metadata
    called_predicates: tuple[str, ...] = ()  # the user-defined predicates that training called
    query: tuple[str, ...] = ()  # the query predicates of training
    trained: bool = False


@dataclass(frozen=True)
class ModelState[Spec: ModelSpec = Any]:
    """A specification with its options and fitted state. Implements `ModelContext`."""

    spec: Spec
    settings: ModelOptions
    fitted: FittedState = field(default_factory=FittedState)

    @property
    def weights(self) -> Weights:
        return self.fitted.weights

    @property
    def trained(self) -> bool:
        return self.fitted.trained

    @property
    def program(self) -> Program:
        """The program, including the weighted rules that a dialect adds in training."""
        spec = self.spec
        if not (spec.dialect and self.trained):
            return spec.rule_file.program
        resolved = apply_dialect_semantics(spec.rule_file, Evidence([]), spec.dialect, trained=True)
        return replace(spec.rule_file.program, rules=resolved.program.rules)

    def copy_unfitted(self) -> Self:
        """Return a copy without weights, fit states or training metadata."""
        return replace(self, fitted=FittedState(called_predicates=self.fitted.called_predicates))

    def copy_fitted(self) -> Self:
        """Return a copy whose fit steps can be rerun without affecting this state."""
        return replace(
            self,
            fitted=replace(self.fitted, fit_states=FitStateStore(self.fitted.fit_states.states)),
        )

    def replace_options(self, **options: Any) -> Self:
        """Return a copy with these fields of `settings` replaced."""
        return replace(self, settings=replace(self.settings, **options))

    def get_required_predicates(self, given: bool = False) -> list[Predicate]:
        """Return the predicates that the rules use; if evidence is `given`, user-defined only."""
        if given and not (self.spec.predicates or self.fitted.called_predicates):
            return []
        user_defined = {*self.spec.predicates, *self.fitted.called_predicates}
        names = [
            name
            for name in loader.list_observed_predicates(self.program)
            if name in user_defined or not given
        ]
        # A built-in predicate must not replace a user-defined predicate of the same name.
        built_in = (
            {}
            if given
            else {
                n: p
                for n, p in self.spec.get_built_in_predicates().items()
                if n not in user_defined
            }
        )
        predicates = loader.require_predicates(
            names, built_in | self.spec.predicates, self.spec.resources
        )
        self.spec.validate_resources(predicates)
        return predicates

    def build_batch(
        self, examples: Sequence[Any], objects: Objects, labelled: Any, named: bool = False
    ) -> Batch:
        # In inference the whole batch is on a worker already.
        workers = partial(map_in_order, jobs=self.settings.jobs, scheduler=self.settings.scheduler)
        return Batch(
            examples,
            objects,
            program=self.program,
            memory=self.fitted.fit_states,
            resources=self.spec.resources,
            labelled=labelled,
            seed=self.settings.seed,
            progress=self.settings.progress and labelled is not None,
            named=named,
            map=map if labelled is None else workers,
        )
