"""The likely cause of a rule's having no groundings."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mlnqa.errors import MlnqaError
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.facts import get_facts
from mlnqa.logic.formatting import format_formula
from mlnqa.logic.lexical import format_constant, suggest_name
from mlnqa.logic.rule_merging import map_atoms
from mlnqa.logic.semantics import find_constant_occurrences
from mlnqa.logic.syntax import Atom, Constant, Program, Rule, find_atoms


class Diagnosis:
    """`program` determines the observed predicates; `resolved` is the program to ground."""

    def __init__(
        self, program: Program, resolved: Program, evidence: Evidence, computed: Container[str]
    ) -> None:
        self.program, self.resolved, self.evidence = program, resolved, evidence
        self.computed = computed  # the names of the user's Python predicates
        self._column_constants: dict[tuple[str, int], set[str]] = {}

    def describe_rule(self, rule: Rule) -> str:
        cause = (
            self.find_missing_facts(rule)
            or self._find_empty_type(rule)
            or self._find_reversed_atom(rule)
            or "the evidence determines all its groundings"
        )
        return f"`{rule.label}` never fires: {cause}"

    def get_empty_predicates(self, rule: Rule) -> list[str]:
        """Return the observed predicates of `rule` that have no true fact."""
        names = dict.fromkeys(atom.predicate for atom in self._get_observed_atoms(rule))
        predicates = self.program.predicates
        return [
            name for name in names if not get_facts(self.evidence, predicates[name]).values.any()
        ]

    def find_missing_facts(self, rule: Rule) -> str:
        """Describe an observed predicate or constant of `rule` without true facts, if any."""
        if empty := self.get_empty_predicates(rule):
            hint = "; check that the Python function returns its result"
            is_computed = any(name in self.computed for name in empty)
            return f"{', '.join(empty)} is never true{hint * is_computed}"
        for atom in self._get_observed_atoms(rule):
            for column, term in enumerate(atom.arguments, 1):
                if not isinstance(term, Constant):
                    continue
                known = self._get_column_constants(atom.predicate, column)
                if term.name not in known:
                    cause = f"{atom.predicate} is never true of {format_constant(term.name)}"
                    hint = suggest_name(
                        format_constant(term.name), map(format_constant, sorted(known))
                    )
                    return f"{cause}; {hint}" if hint else cause
        return ""

    def _get_observed_atoms(self, rule: Rule) -> list[Atom]:
        named = (*rule.factors, *find_atoms(rule.formula))
        return [atom for atom in named if not self.program.predicates[atom.predicate].hidden]

    def _get_column_constants(self, name: str, column: int) -> set[str]:
        if (name, column) not in self._column_constants:
            facts = get_facts(self.evidence, self.program.predicates[name])
            codes = np.unique(facts.rows[facts.values != 0, column]).tolist()
            self._column_constants[name, column] = {self.evidence.symbols.names[c] for c in codes}
        return self._column_constants[name, column]

    def _find_empty_type(self, rule: Rule) -> str:
        for type_ in rule.types.values():
            if not self.resolved.constants.get(type_) and not len(
                find_constant_occurrences(self.evidence, self.resolved.predicates, type_)
            ):
                return f"the type {type_} has no constants"
        return ""

    def _find_reversed_atom(self, rule: Rule) -> str:
        """Describe an atom whose first two arguments, if swapped, give `rule` groundings."""
        from mlnqa.ground import count_groundings

        for atom in (*rule.factors, *find_atoms(rule.formula)):
            types = self.program.predicates[atom.predicate].types
            if len(types) < 2 or types[0] != types[1]:
                continue
            swapped = replace(atom, arguments=(*atom.arguments[1::-1], *atom.arguments[2:]))
            variant = _replace_atom(rule, atom, swapped)
            with suppress(MlnqaError):
                if count_groundings(replace(self.resolved, rules=(variant,)), self.evidence)[0]:
                    return f"check the argument order; it would fire with {format_formula(swapped)}"
        return ""


def _replace_atom(rule: Rule, old: Atom, new: Atom) -> Rule:
    def convert_atom(atom: Atom) -> Atom:
        return new if atom == old else atom

    factors = tuple(map(convert_atom, rule.factors))
    return replace(rule, formula=map_atoms(rule.formula, convert_atom), factors=factors)
