"""The definition of a model: its rules, query and Python predicates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mlnqa.errors import RuleError
from mlnqa.logic import Source
from mlnqa.logic.parser import RuleFile, read_rules
from mlnqa.logic.parser.formulas import UndeclaredPredicateError
from mlnqa.logic.source import find_declaring_files
from mlnqa.logic.syntax import Declaration
from mlnqa.predicates.context import Objects
from mlnqa.predicates.decorator import Predicate


@dataclass(frozen=True)
class ParsedRules:
    """A parsed rule file, and the declarations that Python predicates contributed to it."""

    rule_file: RuleFile
    declarations: Sequence[Declaration]


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The part of a model that training does not change. `source` is parsed on first use."""

    source: Source
    predicates: dict[str, Predicate]
    query: Sequence[str]
    dialect: str | None
    closed: Sequence[str]
    objects: Objects
    resources: Mapping[str, Any]
    rules_override: ParsedRules | None = None  # used instead of parsing `source`

    @cached_property
    def parsed_rules(self) -> ParsedRules:
        return self.rules_override or self.parse_source()

    @property
    def rule_file(self) -> RuleFile:
        return self.parsed_rules.rule_file

    def get_built_in_predicates(self) -> Mapping[str, Predicate]:
        """Return the predicates that an application provides. The engine has none."""
        return {}

    def validate_resources(self, used: Sequence[Predicate]) -> None:
        """Raise `UsageError` if a key of `resources` is misspelled, given the `used` predicates."""

    def validate_metadata(self, metadata: Mapping[str, Any], supplied: Iterable[str]) -> None:
        """Raise `ValueError`, `LookupError` or `TypeError` if stored `metadata` is malformed."""

    def parse_source(self) -> ParsedRules:
        """Parse `source` with the declarations of the user's predicates."""
        return self.parse_rules(infer_declarations(self.predicates.values(), self.objects))

    def parse_rules(
        self, declarations: list[Declaration], training_query: Sequence[str] = ()
    ) -> ParsedRules:
        """Parse `source`, adding the `declarations` inferred from Python type annotations."""
        try:
            rules = read_rules(
                self.source, declarations, self.query, self.dialect, self.closed, training_query
            )
        except UndeclaredPredicateError as error:
            if error.predicate not in self.predicates:
                raise self._add_include_hint(error) from None
            hint = (
                "the Python function's annotations do not declare it: write them as in "
                f"(a: Post) -> bool, float or str, or add `observed {error.predicate}(type, ...)`"
            )
            raise RuleError(error.message, error.span, hint) from None
        used = [d for d in declarations if d.name in rules.program.predicates]
        return ParsedRules(rules, used)

    def _add_include_hint(self, error: UndeclaredPredicateError) -> UndeclaredPredicateError:
        """Name the built-in file to include, if `error` is about a built-in predicate."""
        if self.objects or self.dialect:
            return error
        files = find_declaring_files(error.predicate)
        if not files and error.predicate in self.get_built_in_predicates():
            files = ["thread"]
        if not files:
            return error
        includes = " or ".join(f'#include "{name}"' for name in files)
        hint = f"for the built-in {error.predicate}, add {includes}; otherwise, {error.hint}"
        return UndeclaredPredicateError(error.message, error.span, hint)


def infer_declarations(predicates: Iterable[Predicate], types: Iterable[str]) -> list[Declaration]:
    """Return the declarations of the `predicates` whose annotations name only known `types`."""
    return [found for predicate in predicates if (found := predicate.declaration(set(types)))]
