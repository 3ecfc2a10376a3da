"""Rewriting of rules for `only`, which makes the hidden atoms outside the candidates false.

The engine creates only the atoms that satisfy both `where` and `only`, and drops each grounding
that names another atom. That is correct if the atom's falsity makes the grounding constant. Every
other atom is wrapped in a quantifier without variables, which is false if the atom does not exist,
and its `where` becomes an explicit condition. One rule remains one rule, with the same weights.
"""

from collections.abc import Mapping
from dataclasses import replace

from mlnqa.logic.lexical import make_unique_name
from mlnqa.logic.syntax import (
    Atom,
    Comparison,
    Constant,
    Count,
    Declaration,
    Formula,
    Gate,
    Not,
    Rule,
    Term,
    Variable,
    conjunction,
    disjunction,
    evaluate_partially,
    exists,
    find_atoms,
    find_unquantified_atoms,
    implication,
    substitute,
)


def apply_candidates(rule: Rule, predicates: Mapping[str, Declaration]) -> Rule:
    """Return `rule`, rewritten so that atoms that fail their predicate's `only` are false."""
    restricted = {name for name, predicate in predicates.items() if predicate.candidates}
    if not restricted or restricted.isdisjoint(a.predicate for a in find_atoms(rule.formula)):
        return rule
    types = dict(rule.types)

    def rewrite_scope(scope: Formula, ignored: set[bool]) -> tuple[list[Formula], Formula]:
        """Return the conditions of a relevant substitution, and the rewritten `scope`.

        A substitution under which `scope` is constant with a value in `ignored` may be dropped.
        """
        wrapped = [
            atom
            for atom in dict.fromkeys(find_unquantified_atoms(scope))
            if atom.predicate in restricted and evaluate_if_false(scope, [atom]) not in ignored
        ]
        conditions, guards = [], []
        for atom in wrapped:
            predicate = predicates[atom.predicate]
            assert predicate.candidates
            if domain := predicate.candidates.domain:
                conditions.append(instantiate_condition(domain, predicate, atom, types))
        if wrapped and evaluate_if_false(scope, wrapped) in ignored:  # keeps the join sparse
            for atom in wrapped:
                predicate = predicates[atom.predicate]
                assert predicate.where
                guards.append(instantiate_condition(predicate.where, predicate, atom, types))
            conditions.append(disjunction(*guards))
        return conditions, wrap_atoms(scope, wrapped)

    def wrap_atoms(formula: Formula, atoms: list[Atom]) -> Formula:
        match formula:
            case Atom() if formula in atoms:
                return exists((), formula)
            case Not(operand):
                return Not(wrap_atoms(operand, atoms))
            case Gate(operands):
                return replace(formula, operands=tuple(wrap_atoms(f, atoms) for f in operands))
            case Count():
                conditions, body = rewrite_scope(formula.body, {False})
                return replace(formula, body=conjunction(*conditions, body) if conditions else body)
        return formula

    conditions, formula = rewrite_scope(rule.formula, {True} if rule.hard else {True, False})
    if conditions:
        # Both forms are equivalent in a soft rule. Lazy grounding needs a conjunction to stay one.
        is_conjunction = isinstance(formula, Gate) and formula.min_count == len(formula.operands)
        if is_conjunction and not rule.hard:
            formula = conjunction(*conditions, formula)
        else:
            formula = implication(conjunction(*conditions), formula)
    return replace(rule, formula=formula, types=types, source_formula=rule.formula)


def evaluate_if_false(formula: Formula, atoms: list[Atom]) -> bool | None:
    """Return the truth value of `formula` if all `atoms` are false, or None if undetermined."""
    return evaluate_partially(formula, lambda node: False if node in atoms else None)


def instantiate_condition(
    condition: Rule, predicate: Declaration, atom: Atom, types: dict[str, str]
) -> Formula:
    """Return `condition` on the arguments of `atom`, adding its quantified variables to `types`."""

    def create_variable(name: str) -> Variable:
        variable = Variable(make_unique_name(name, types))
        types[variable.name] = condition.types[name]
        return variable

    def rename_variables(formula: Formula, terms: Mapping[str, Term]) -> Formula:
        match formula:
            case Not(operand):
                return Not(rename_variables(operand, terms))
            case Gate(operands):
                renamed = tuple(rename_variables(operand, terms) for operand in operands)
                return replace(formula, operands=renamed)
            case Count():
                bound = {name: create_variable(name) for name in formula.variables}
                body = rename_variables(formula.body, {**terms, **bound})
                return replace(formula, variables=tuple(v.name for v in bound.values()), body=body)
        return substitute(formula, terms)

    arguments = dict(zip(predicate.parameters, atom.arguments, strict=True))
    # `<` takes a list's order from the type of a variable, so constants are bound to variables.
    aliases = {n: create_variable(n) for n, term in arguments.items() if isinstance(term, Constant)}
    formula = rename_variables(condition.formula, arguments | aliases)
    if not aliases:
        return formula
    equations = [Comparison("=", variable, arguments[name]) for name, variable in aliases.items()]
    return exists(tuple(v.name for v in aliases.values()), conjunction(*equations, formula))
