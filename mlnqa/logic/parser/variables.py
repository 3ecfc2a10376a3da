"""Variable scopes, unique naming and type inference within one rule."""

import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from mlnqa.errors import RuleError, Span
from mlnqa.logic.lexical import NAME, suggest_name
from mlnqa.logic.source import Statement
from mlnqa.logic.syntax import (
    Comparison,
    Constant,
    Formula,
    Term,
    Variable,
    conjunction,
    find_free_variables,
)


@dataclass(frozen=True)
class Scope:
    statement: Statement  # the statement being compiled
    names: Mapping[str, Term] = field(default_factory=dict)  # quantified variables and parameters
    expansion_stack: tuple[str, ...] = ()  # definitions being expanded

    def with_bindings(self, names: Mapping[str, Term]) -> Scope:
        return Scope(self.statement, {**self.names, **names}, self.expansion_stack)

    def is_difference(self, word: str) -> bool:
        """Return whether `word`, such as i-1, is a subtraction rather than a hyphenated name.

        It is if each non-numeric part also occurs as an identifier in the statement.
        """
        words = _find_identifiers(self.statement.text)
        return all(part.isdigit() or part in words for part in word.split("-"))


@lru_cache(maxsize=1)
def _find_identifiers(text: str) -> frozenset[str]:
    return frozenset(re.findall(NAME, text))


class VariableTable:
    def __init__(self) -> None:
        self.types: dict[str, str] = {}
        self.plus: dict[str, Span] = {}
        self.comparisons: list[tuple[Comparison, Statement, int]] = []
        # Auxiliary variable -> the condition that equates it to an arithmetic or function term.
        self.guards: dict[str, Formula] = {}
        self.quoted: set[str] = set()  # quoted constants, exempt from typo detection
        self._written: dict[str, str] = {}
        self._free: dict[tuple[tuple[str, ...], str], Variable] = {}

    def create_variable(self, written: str, type_: str | None = None) -> Variable:
        """Return a uniquely named variable, based on `written` and valid in native syntax."""
        base = re.sub(r"[^\w']", "_", written.lstrip("?"))
        name = base = base if base[0].islower() else f"v{base}"
        for number in itertools.count(max(2, len(self._written) - 20)):
            if name not in self._written:
                break
            name = f"{base}_{number}"
        self._written[name] = written
        if type_:
            self.types[name] = type_
        return Variable(name)

    def get_free_variable(self, definition: tuple[str, ...], written: str) -> Variable:
        """Return the free variable `written`, scoped to `definition` and shared by its uses."""
        if (definition, written) not in self._free:
            self._free[definition, written] = self.create_variable(written)
        return self._free[definition, written]

    def record_type(self, name: str, type_: str, statement: Statement, offset: int) -> None:
        known = self.types.setdefault(name, type_)
        if known != type_:
            written = self._written[name]
            message = f"{written} has type {type_} here, but type {known} earlier in the rule"
            raise statement.create_error(
                message, offset, "check the order of the arguments, or rename one"
            )

    def add_guard(self, value: Variable, condition: Formula) -> None:
        self.guards[value.name] = condition

    def bind(self, names: list[str], body: Formula) -> tuple[tuple[str, ...], Formula]:
        """Return the variables that a quantifier over `names` binds, and its guarded body.

        They are those of `names` that occur in `body`, and the auxiliary variables that depend on
        them.
        """
        conditions = []
        for value, condition in list(self.guards.items()):
            if not set(names).isdisjoint(find_free_variables(condition)):
                names = [*names, value]
                conditions.append(self.guards.pop(value))
        if conditions:
            body = conjunction(*conditions, body)
        for name in names:
            if name in self.plus:
                message = f"{self._written[name]} is quantified, so it cannot take +"
                raise RuleError(message, self.plus[name])
        occurring = find_free_variables(body)
        return tuple(name for name in names if name in occurring), body

    def infer_types(self, lists: Mapping[str, Collection[str]], strict: bool) -> None:
        """Infer the types of variables that occur only in comparisons, then check comparisons."""
        groups = [find_free_variables(comparison) for comparison, _, _ in self.comparisons]
        compared: dict[str, list[str]] = {}
        for names in groups:
            for name in names:
                compared.setdefault(name, []).extend(names)
        typed = [name for name in compared if name in self.types]
        for name in typed:  # worklist: extended during iteration
            for other in compared[name]:
                if other not in self.types:
                    self.types[other] = self.types[name]
                    typed.append(other)
        for names, (comparison, statement, offset) in zip(groups, self.comparisons, strict=True):
            for name in names:
                if name not in self.types and "int" in lists:  # as in Alchemy
                    self.types[name] = "int"
                if name not in self.types:
                    message = f"the type of {self._written[name]} is not known"
                    raise statement.create_error(
                        message, offset, "use it as an argument of a predicate"
                    )
            if strict and (mismatch := self._find_mismatch(comparison, lists)):
                raise statement.create_error(mismatch[0], offset, mismatch[1])

    def _find_mismatch(
        self, comparison: Comparison, lists: Mapping[str, Collection[str]]
    ) -> tuple[str, str] | None:
        match comparison.left, comparison.right:
            case Variable(left), Variable(right) if comparison.operator in ("=", "!="):
                if self.types[left] != self.types[right]:
                    message = f"this compares type {self.types[left]} with type {self.types[right]}"
                    return message, f"to compare them as integers, write {right} + 0"
            case (Variable(name), Constant(constant)) | (Constant(constant), Variable(name)):
                members = lists.get(self.types[name], ())
                is_intended = constant in self.quoted or constant in members
                hint = "" if is_intended else suggest_name(constant, members)
                if hint and not any(character.isdigit() for character in constant):
                    return f"{constant} is not in {self.types[name]}", hint
        return None
