"""Application of a dialect's open-world and closed-world semantics to rules and evidence."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import DataError, Span, UsageError
from mlnqa.logic.dialects.expressions import evaluate_expression
from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.formatting import format_formula
from mlnqa.logic.lexical import NUMBER, make_unique_name
from mlnqa.logic.parser import RuleFile
from mlnqa.logic.query import Query, match_patterns
from mlnqa.logic.syntax import (
    Atom,
    Constant,
    Declaration,
    Formula,
    Not,
    Program,
    Rule,
    Variable,
    conjunction,
    implication,
)
from mlnqa.utils.arrays import BoolArray, FloatArray


@dataclass(frozen=True)
class ResolvedTask:
    """The program and evidence to ground, and the query that selects the reported atoms."""

    program: Program
    evidence: Evidence
    query: Sequence[str]  # a dialect may hide more predicates than these
    patterns: Query

    def match_query(self, predicate: str, rows: NDArray[np.int32]) -> BoolArray:
        """Return a mask of the `rows` of `predicate` that match the query."""
        if predicate in self.patterns:
            return match_patterns(self.patterns[predicate], rows, self.evidence.symbols)
        return np.full(len(rows), predicate in self.query)


def apply_dialect_semantics(
    rules: RuleFile,
    evidence: Evidence,
    dialect: str | None,
    training: bool = False,
    trained: bool = False,
) -> ResolvedTask:
    """Apply the semantics of `dialect`, adding generated facts to `evidence` in place.

    `trained` indicates that the weights come from a model. Generated rules are appended, so the
    indices of the file's rules do not depend on the evidence.
    """
    world = _TaskBuilder(rules, evidence)
    if dialect == "alchemy" and (training or trained):
        world.add_unit_rules()
    reported = [predicate.name for predicate in rules.program.hidden]
    if rules.query and not rules.formulas:
        reported = list(rules.query)
    if dialect or any(predicate.optional for predicate in rules.program.predicates.values()):
        open_predicates = world.open_predicates(dialect, training)
        reported = reported or open_predicates
    if not reported:
        hint = "name the predicates to infer with --query, or declare them hidden"
        raise UsageError("no predicate is hidden, so there is nothing to infer or learn", hint=hint)
    world.add_query_constants()
    world.add_numeric_weights()
    world.add_domain_size_weights()
    program = replace(rules.program, predicates=world.predicates, rules=tuple(world.rules))
    return ResolvedTask(program, evidence, tuple(reported), rules.query)


class _TaskBuilder:
    def __init__(self, file: RuleFile, evidence: Evidence) -> None:
        self.file, self.evidence = file, evidence
        self.predicates = dict(file.program.predicates)
        self.rules = list(file.program.rules)

    def add_unit_rules(self) -> None:
        """Add a unit rule (bias) for each Boolean predicate, as Alchemy does in learning."""
        for predicate in self.file.program.predicates.values():
            if not predicate.real and predicate.name not in self.file.functions:
                self._add_rule(
                    predicate, _build_generic_atom(predicate.name, predicate), weight=0.0
                )

    def open_predicates(self, dialect: str | None, training: bool) -> list[str]:
        """Mark open-world predicates as hidden, and return those that are open in all examples."""
        queried = bool(self.file.program.hidden)
        open_predicates = []
        for name, predicate in self.file.program.predicates.items():
            if predicate.real:
                continue
            facts = self.evidence.facts.get(name)
            closed = np.zeros(len(self.evidence.examples), bool)
            if predicate.hidden:
                pass
            elif name in self.file.closed or (training and queried):
                closed[:] = True
            elif not (dialect or predicate.optional):
                continue
            elif (dialect == "alchemy" or predicate.optional) and facts and not training:
                closed[facts.rows[:, 0]] = True
            if not closed.any():
                open_predicates.append(name)
            elif closed.all() and (not facts or np.isin(facts.values, (0, 1)).all()):
                continue
            self.predicates[name] = replace(predicate, hidden=True)
            if facts and closed.any() and not training:
                self._add_closed_world_rule(predicate, facts, closed)
            if facts:
                self._add_soft_evidence_rule(predicate, facts)
        return open_predicates

    def _add_closed_world_rule(
        self, predicate: Declaration, facts: Facts, closed: BoolArray
    ) -> None:
        """Add a hard rule that makes unlisted atoms false in the examples selected by `closed`."""
        examples = np.flatnonzero(closed).astype(np.int32)[:, None]
        flag = self._add_facts(f"{predicate.name}_closed", (), examples)
        listed = self._add_facts(f"{predicate.name}_listed", predicate.types, facts.rows)
        unlisted = conjunction(Atom(flag, ()), Not(_build_generic_atom(listed, predicate)))
        formula = implication(unlisted, Not(_build_generic_atom(predicate.name, predicate)))
        self._add_rule(predicate, formula, weight=None)

    def _add_soft_evidence_rule(self, predicate: Declaration, facts: Facts) -> None:
        """Replace soft facts by unknown atoms and a unit rule weighted by their log-odds."""
        soft = (facts.values > 0) & (facts.values < 1)
        if not soft.any():
            return
        log_odds = np.log(facts.values[soft]) - np.log1p(-facts.values[soft])
        prior = self._add_facts(
            f"{predicate.name}_prior", predicate.types, facts.rows[soft], log_odds
        )
        self.evidence.soft_facts[predicate.name] = prior
        values = np.where(soft, np.nan, facts.values)
        self.evidence.facts[predicate.name] = replace(facts, values=values)
        atom = _build_generic_atom(predicate.name, predicate)
        self._add_rule(
            predicate, atom, weight=1.0, factors=(_build_generic_atom(prior, predicate),)
        )

    def add_numeric_weights(self) -> None:
        """Add the numeric value of each constant that a RockIt rule uses as a weight."""
        names = self.evidence.symbols.names
        for generated, type_ in self.file.numbers.items():
            rows = np.unique(
                find_constant_occurrences(self.evidence, self.predicates, type_), axis=0
            )
            for example, code in rows.tolist():
                if not re.fullmatch(NUMBER, names[code]) or math.isinf(float(names[code])):
                    message = f"{names[code]} is a {type_}, which is a weight, but is not a number"
                    raise DataError(message, Span(self.evidence.examples[example]))
            values = np.array([float(names[code]) for code in rows[:, 1]])
            self.evidence.facts[generated] = Facts(rows, values)

    def add_domain_size_weights(self) -> None:
        """Compute, for each example, the weights that call pracmln's domSize."""
        examples = range(len(self.evidence.examples))
        size = cache(self._count_domain)
        for name, expression in self.file.domain_size_weights.items():
            values = np.array(
                [evaluate_expression(expression, partial(size, e)) for e in examples], float
            )
            for example in np.flatnonzero(~np.isfinite(values))[:1]:
                message = f"this weight has no value for {self.evidence.examples[example]}"
                raise DataError(message, self.predicates[name].span)
            self.evidence.facts[name] = Facts(np.array(examples, np.int32)[:, None], values)

    def _count_domain(self, example: int, type_: str) -> int:
        rows = find_constant_occurrences(self.evidence, self.predicates, type_)
        names = {self.evidence.symbols.names[code] for code in rows[rows[:, 0] == example, 1]}
        return len(names.union(self.file.program.constants.get(type_, ())))

    def add_query_constants(self) -> None:
        """Add the constants of the query patterns to the domains of every example."""
        named: dict[str, dict[str, None]] = {}
        for name, patterns in self.file.query.items():
            for pattern in patterns:
                for term, type_ in zip(pattern, self.predicates[name].types, strict=True):
                    if isinstance(term, Constant):
                        named.setdefault(type_, {})[term.name] = None
        evidence = self.evidence
        for type_, constants in named.items():
            codes = evidence.symbols.encode(list(constants))
            examples = np.arange(len(evidence.examples), dtype=np.int32)
            rows = np.column_stack([examples.repeat(len(codes)), np.tile(codes, len(examples))])
            known = evidence.members.get(type_, rows)
            evidence.members[type_] = np.unique(np.concatenate([known, rows]), axis=0)

    def _add_facts(
        self,
        name: str,
        types: tuple[str, ...],
        rows: NDArray[np.int32],
        values: FloatArray | None = None,
    ) -> str:
        name = make_unique_name(name, self.predicates)
        self.predicates[name] = Declaration(name, types, real=values is not None)
        self.evidence.facts[name] = Facts(rows, np.ones(len(rows)) if values is None else values)
        return name

    def _add_rule(
        self,
        predicate: Declaration,
        formula: Formula,
        weight: float | None,
        factors: tuple[Atom, ...] = (),
    ) -> None:
        """Add a rule over the arguments of `predicate`.

        It is hard if `weight` is None, and has a fixed weight if `factors` is not empty.
        """
        text, span = format_formula(formula, (), factors), predicate.span or Span(predicate.name)
        types = {f"x{index}": type_ for index, type_ in enumerate(predicate.types, 1)}
        hard, fixed = weight is None, bool(factors)
        self.rules.append(Rule(formula, text, span, hard, weight, fixed, (), factors, types))


def find_constant_occurrences(
    evidence: Evidence, predicates: Mapping[str, Declaration], type_: str
) -> NDArray[np.int32]:
    """Return an `(example, symbol)` row for each occurrence of a constant of `type_`."""
    parts = [evidence.members.get(type_, np.empty((0, 2), np.int32))]
    for name, facts in evidence.facts.items():
        columns = (
            index
            for index, argument_type in enumerate(predicates[name].types, 1)
            if argument_type == type_
        )
        parts += [np.take(facts.rows, [0, column], axis=1) for column in columns]
    return np.concatenate(parts)


def _build_generic_atom(name: str, declaration: Declaration) -> Atom:
    return Atom(name, tuple(Variable(f"x{index + 1}") for index in range(len(declaration.types))))
