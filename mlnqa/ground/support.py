"""The support of a large hidden predicate: the atoms that MAP inference has to consider.

A grounding is violated if it has less than its maximum score. The support is the least set that
contains the atoms given as true, and all atoms of each grounding that can be violated while the
atoms outside the set are false. Making those atoms false therefore violates no grounding, so an
optimum over the support is an optimum of the full network.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlnqa.errors import LimitError
from mlnqa.ground.database import Database, JoinSource, Relation
from mlnqa.ground.hash_index import HashIndex
from mlnqa.ground.mutex_groups import enumerate_atoms
from mlnqa.ground.query import MAX_GROUNDINGS, Query, split_conjuncts
from mlnqa.logic import syntax
from mlnqa.logic.syntax import (
    FALSE,
    TRUE,
    Atom,
    Comparison,
    Count,
    Declaration,
    Formula,
    Gate,
    Not,
    Rule,
)
from mlnqa.utils.arrays import IntArray
from mlnqa.utils.time_limit import TimeLimitError

MIN_SPARSE_ATOMS = 100_000  # argument tuples of one predicate in one example
_MAX_DENSITY = 0.25  # a larger fraction of the argument tuples does not repay the fixed point
_MAX_RULE_ATOMS = 16  # nested equivalences double the size of a condition
# Work is counted in rows. Its limit grows with the cost of creating every atom.
_WORK_PER_ATOM, _MIN_WORK, _MAX_WORK, _WORK_PER_JOIN = 16, 200_000, 300_000_000, 5000
_SUPPORT, _DELTA = "#support ", "#delta "  # prefixes of relation names


@dataclass(frozen=True)
class _Derivation:
    """Adds `heads` to the support for each substitution that satisfies `conditions`."""

    rule: Rule
    conditions: list[Formula]
    heads: list[Atom]


def compute_supports(
    database: Database, signs: Sequence[Collection[int]]
) -> Mapping[str, Relation]:
    """Return the support of each sparse predicate. `signs` has each rule's weight signs."""
    program = database.program
    sizes = {
        declaration.name: size
        for declaration in program.hidden
        if _is_unrestricted(declaration)
        if (size := database.count_tuples(declaration.types)).max(initial=0) >= MIN_SPARSE_ATOMS
    }
    if not sizes:
        return {}
    rules = [(rule, sign) for rule, own in zip(program.rules, signs, strict=True) for sign in own]
    sparse = set(sizes)
    for rule, sign in rules:
        atoms = syntax.find_atoms(rule.formula)
        if len(atoms) > _MAX_RULE_ATOMS:
            sparse -= {atom.predicate for atom in atoms}
        sparse -= _find_quantified_predicates(rule.formula, sign < 0)
    while sparse:
        derivations = [_build_derivation(database, rule, sign, sparse) for rule, sign in rules]
        dense = _find_fixed_point(
            database,
            [derivation for derivation in derivations if derivation.heads],
            {name: float(sizes[name].sum()) for name in sorted(sparse)},
        )
        supports = {name: database.relations.pop(_SUPPORT + name) for name in sparse}
        for name in sparse:
            del database.relations[_DELTA + name]
        if not dense:
            return supports
        sparse -= dense
    return {}


def _is_unrestricted(declaration: Declaration) -> bool:
    """Return whether all atoms may be false, and no observed relation lists the atoms."""
    conditions = split_conjuncts(declaration.where.formula) if declaration.where else []
    is_listed = any(
        isinstance(condition, Atom)
        and set(declaration.parameters) <= set(syntax.find_free_variables(condition))
        for condition in conditions
    )
    return not declaration.exclusive and not is_listed


def _find_quantified_predicates(formula: Formula, truth: bool) -> set[str]:
    """Return the predicates whose false atoms may let a quantifier make `formula == truth`."""
    if isinstance(formula, Not):
        return _find_quantified_predicates(formula.operand, not truth)
    if not isinstance(formula, Gate | Count):
        return set()
    limit = len(formula.operands) if isinstance(formula, Gate) else np.inf
    directions = {truth} if formula.min_count > 0 else set()
    if formula.max_count is not None and formula.max_count < limit:
        directions.add(not truth)
    if isinstance(formula, Gate):
        return {
            name
            for operand in formula.operands
            for direction in directions or {truth}
            for name in _find_quantified_predicates(operand, direction)
        }
    return {
        atom.predicate
        for part in split_conjuncts(formula.body)
        if False in directions or not isinstance(part, Atom)
        for atom in syntax.find_atoms(part)
    }


def _build_derivation(
    database: Database, rule: Rule, sign: int, sparse: Collection[str]
) -> _Derivation:
    hidden = {declaration.name for declaration in database.program.hidden}
    parts = [_relax_formula(rule.formula, sign < 0, hidden, sparse), *rule.factors]
    if not rule.hard:  # a soft grounding that is always violated is constant
        parts.append(_relax_formula(rule.formula, sign > 0, hidden, ()))
    conditions = list(dict.fromkeys(c for part in parts for c in split_conjuncts(part)))
    heads = [atom for atom in _list_unquantified_atoms(rule.formula) if atom.predicate in sparse]
    return _Derivation(
        rule,
        conditions,
        [a for a in heads if Atom(_SUPPORT + a.predicate, a.arguments) not in conditions],
    )


def _list_unquantified_atoms(formula: Formula) -> list[Atom]:
    if isinstance(formula, Not):
        return _list_unquantified_atoms(formula.operand)
    if isinstance(formula, Gate):
        return list(dict.fromkeys(a for o in formula.operands for a in _list_unquantified_atoms(o)))
    return [formula] if isinstance(formula, Atom) else []


def _relax_formula(
    formula: Formula, truth: bool, hidden: Collection[str], sparse: Collection[str]
) -> Formula:
    """Return an observed condition that `formula == truth` implies within the support."""
    if not any(atom.predicate in hidden for atom in syntax.find_atoms(formula)):
        return formula if truth else Not(formula)
    match formula:
        case Atom(predicate, arguments) if truth and predicate in sparse:
            return Atom(_SUPPORT + predicate, arguments)
        case Not(operand):
            return _relax_formula(operand, not truth, hidden, sparse)
        case Gate(operands, min_count, max_count):

            def require_count(count: int, value: bool) -> Formula:
                if not 0 < count <= len(operands):
                    return TRUE if count <= 0 else FALSE
                parts = [_relax_formula(operand, value, hidden, sparse) for operand in operands]
                return _build_threshold(count, parts)

            if truth:
                bounds = (min_count, True), (len(operands) - max_count, False)
            else:
                bounds = (max_count + 1, True), (len(operands) - min_count + 1, False)
            return _build_threshold(2 if truth else 1, [require_count(*b) for b in bounds])
    return TRUE


def _build_threshold(min_count: int, operands: list[Formula]) -> Formula:
    """Return "at least `min_count` of `operands`" without constant operands."""
    min_count -= operands.count(TRUE)
    operands = [operand for operand in operands if operand not in (TRUE, FALSE)]
    if not 0 < min_count <= len(operands):
        return TRUE if min_count <= 0 else FALSE
    return Gate(tuple(operands), min_count, len(operands)) if operands[1:] else operands[0]


def _find_fixed_point(
    database: Database, derivations: list[_Derivation], sizes: Mapping[str, float]
) -> set[str]:
    """Store the supports in `database` by semi-naive evaluation.

    Return the predicates that exceeded a limit, in which case the supports are incomplete.
    """
    relations = database.relations
    work_limit = min(_MIN_WORK + _WORK_PER_ATOM * sum(sizes.values()), _MAX_WORK)
    for name in sizes:
        relations[_SUPPORT + name] = Relation(database.relation(name).rows[:, :-1])
        relations[_DELTA + name] = relations[_SUPPORT + name]
    work, is_first_round = 0, True
    while True:
        derived = {name: [relations[_SUPPORT + name].rows] for name in sizes}
        for derivation in derivations:
            heads = {atom.predicate for atom in derivation.heads}
            variables = [v for atom in derivation.heads for v in syntax.find_free_variables(atom)]
            if dense := _find_unconditional_heads(derivation):
                return dense
            for sources in [[]] if is_first_round else _list_delta_sources(database, derivation):
                query = Query(database, derivation.rule, int(min(work_limit, MAX_GROUNDINGS)))
                try:
                    found = query.extend(database.start, variables, derivation.conditions, sources)
                except TimeLimitError:
                    raise
                except LimitError:
                    return heads
                work += _WORK_PER_JOIN + len(found)
                if work > work_limit:
                    return heads
                for atom in derivation.heads:
                    columns = (query.resolve_symbols(term, found) for term in atom.arguments)
                    derived[atom.predicate].append(np.column_stack([found[""], *columns]))
        for name, parts in derived.items():
            added = _select_new_atoms(database, name, parts)
            relations[_DELTA + name] = Relation(added)
            if len(added):
                relations[_SUPPORT + name] = Relation(np.concatenate([parts[0], added]))
                work += len(parts[0])
            if len(parts[0]) + len(added) > min(_MAX_DENSITY * sizes[name], MAX_GROUNDINGS):
                return {name}
        if not any(len(relations[_DELTA + name].rows) for name in sizes):
            return set()
        is_first_round = False


def _find_unconditional_heads(derivation: _Derivation) -> set[str]:
    """Return the predicates of which `derivation` adds nearly all atoms, whatever the evidence."""
    for condition in derivation.conditions:
        if isinstance(condition, Not) and isinstance(condition.operand, Atom):
            continue
        if not isinstance(condition, Comparison) or condition.operator != "!=":
            return set()
    return {
        atom.predicate
        for atom in derivation.heads
        if len(syntax.find_free_variables(atom)) == len(atom.arguments)
    }


def _list_delta_sources(database: Database, derivation: _Derivation) -> list[list[JoinSource]]:
    """Return, for each support atom in the conditions, its instances added in the last round."""
    atoms = dict.fromkeys(a for c in derivation.conditions for a in syntax.find_atoms(c))
    sources = (
        database.source(Atom(_DELTA + atom.predicate.removeprefix(_SUPPORT), atom.arguments))
        for atom in atoms
        if atom.predicate.startswith(_SUPPORT)
    )
    return [[source] for source in sources if len(source.relation.rows)]


def _select_new_atoms(database: Database, predicate: str, parts: Sequence[IntArray]) -> IntArray:
    """Return the distinct rows of `parts[1:]` that are in the domain and not in `parts[0]`."""
    if len(parts) == 1:
        return parts[0][:0]
    index = HashIndex(np.concatenate(parts))
    added = Relation(index.keys()[index.first >= len(parts[0])])
    return enumerate_atoms(database, database.program.predicates[predicate], added)
