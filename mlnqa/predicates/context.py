"""The read-only view of a model that predicates and data adapters depend on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from mlnqa.logic.parser import RuleFile
from mlnqa.logic.syntax import Program
from mlnqa.predicates.batch import Batch
from mlnqa.predicates.decorator import Predicate

Objects = Mapping[str, Callable[[Any], Iterable[Any]]]  # by type, an example's objects


class RuleSpec(Protocol):
    """The rules, and how they are interpreted."""

    @property
    def rule_file(self) -> RuleFile: ...
    @property
    def dialect(self) -> str | None: ...
    @property
    def query(self) -> Sequence[str]: ...
    @property
    def objects(self) -> Objects: ...


class ModelContext(Protocol):
    """What is needed to convert data to evidence."""

    @property
    def spec(self) -> RuleSpec: ...
    @property
    def program(self) -> Program: ...
    @property
    def trained(self) -> bool: ...
    def get_required_predicates(self, given: bool = False) -> list[Predicate]: ...
    def build_batch(
        self, examples: Sequence[Any], objects: Objects, labelled: Any, named: bool = False
    ) -> Batch: ...
