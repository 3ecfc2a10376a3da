"""Detection of hard rules that make a hidden predicate an equivalence relation.

A universally quantified rule holds in a world if it holds on every subset of as many objects as it
has variables. Truth tables over at most four objects therefore decide its meaning at every size.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from mlnqa.ground.collapse import is_local_constraint
from mlnqa.ground.database import Database
from mlnqa.ground.hash_index import HashIndex, label_components
from mlnqa.ground.mutex_groups import MutexGroups
from mlnqa.ground.plan import Planner
from mlnqa.ground.query import split_conjuncts
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.syntax import (
    Atom,
    Comparison,
    Count,
    Declaration,
    Formula,
    Gate,
    Not,
    Program,
    Rule,
    Variable,
    find_atoms,
    find_free_variables,
    find_unquantified_atoms,
    walk,
)
from mlnqa.utils.arrays import BoolArray, IntArray

_MAX_GROUNDED_OBJECTS = 6  # elimination solves the 15 pairs of 6 objects exactly
_MAX_RULE_VARIABLES = 4
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

type _Worlds = Mapping[tuple[int, ...], BoolArray]  # by atom: its truth value in each world


@dataclass(frozen=True)
class EquivalenceRelation:
    """A predicate whose atoms over distinct objects are true exactly within the same cluster."""

    predicate: str
    rule_indices: tuple[int, ...]  # the rules that every partition satisfies; not to be grounded
    # Whether p(a, b) implies p(a, a). Otherwise p(a, a) is an ordinary variable, if it exists.
    partial: bool


def find_equivalence_relations(program: Program, evidence: Evidence) -> list[EquivalenceRelation]:
    """Return the relations for which inference over partitions is preferable to grounding."""
    relations = []
    for declaration in program.hidden:
        types = declaration.types
        if len(types) != 2 or types[0] != types[1] or declaration.exclusive:
            continue
        rules = {
            index: rule
            for index, rule in enumerate(program.rules)
            if _is_candidate_rule(rule, declaration.name)
        }
        if all(len(rule.types) < 3 for rule in rules.values()):
            continue
        relation = _match_relation(declaration, rules)
        if relation and _is_supported(relation, program, evidence):
            relations.append(relation)
    return relations


def label_blocks(rows: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Index the objects of atoms `(example, a, b)`, and label the components that atoms connect.

    Return the object indices of `a` and of `b`, and the component (block) of each object.
    """
    objects = HashIndex(np.column_stack([rows[:, 0].repeat(2), rows[:, 1:].ravel()]))
    first, second = objects.group[::2], objects.group[1::2]
    return first, second, label_components(first, second, len(objects))


def _is_candidate_rule(rule: Rule, predicate: str) -> bool:
    """Return whether `rule` is hard, universal, and about connected atoms of `predicate` alone."""
    atoms = find_atoms(rule.formula) if rule.hard else []
    if {atom.predicate for atom in atoms} != {predicate} or len(rule.types) > _MAX_RULE_VARIABLES:
        return False
    connected = set(find_free_variables(atoms[0]))
    for names in [set(find_free_variables(atom)) for atom in atoms] * _MAX_RULE_VARIABLES:
        if names & connected:
            connected |= names
    return connected == set(rule.types) and _is_universal(rule.formula, positive=True)


def _is_universal(formula: Formula, positive: bool | None) -> bool:
    """Return whether all terms are variables and all quantifiers universal in prenex form.

    `positive` is the polarity of `formula`, or None if it has both.
    """
    negated = None if positive is None else not positive
    match formula:
        case Not():
            return _is_universal(formula.operand, negated)
        case Gate():
            monotone = formula.max_count >= len(formula.operands)
            return all(_is_universal(f, positive if monotone else None) for f in formula.operands)
        case Count((), body, 1, None):
            return _is_universal(body, positive)
        case Count():
            bounds = {True: (0, 0), False: (1, None), None: None}[positive]
            return (formula.min_count, formula.max_count) == bounds and _is_universal(
                formula.body, positive=False
            )
    return all(isinstance(term, Variable) for term in list(walk(formula))[1:])


def _list_pairs(declaration: Declaration, object_count: int) -> list[tuple[int, int]]:
    """Return the pairs of `range(object_count)` that the comparisons of `where` admit."""
    conditions = [
        condition
        for condition in (split_conjuncts(declaration.where.formula) if declaration.where else [])
        if not find_atoms(condition) and _is_universal(condition, positive=None)
    ]
    return [
        (a, b)
        for a, b in product(range(object_count), repeat=2)
        if all(
            _evaluate(condition, dict(zip(declaration.parameters, (a, b), strict=True)), {}, 0)
            for condition in conditions
        )
    ]


def _evaluate(
    formula: Formula, binding: Mapping[str, int], worlds: _Worlds, object_count: int
) -> BoolArray:
    """Return the truth value of `formula` in each of `worlds`."""
    match formula:
        case Atom():
            return worlds[_bind_arguments(formula, binding)]
        case Comparison():
            return np.array(_COMPARISONS[formula.operator](*_bind_arguments(formula, binding)))
        case Not():
            return ~_evaluate(formula.operand, binding, worlds, object_count)
        case Gate():
            truths = [_evaluate(f, binding, worlds, object_count) for f in formula.operands]
        case Count():
            extensions = (
                {**binding, **dict(zip(formula.variables, objects, strict=True))}
                for objects in product(range(object_count), repeat=len(formula.variables))
            )
            truths = [
                _evaluate(formula.body, extension, worlds, object_count)
                for extension in extensions
                if all(
                    _bind_arguments(atom, extension) in worlds
                    for atom in find_unquantified_atoms(formula.body)
                )
            ]
    count = sum(truths, np.array(0))
    max_count = np.inf if formula.max_count is None else formula.max_count
    return (formula.min_count <= count) & (count <= max_count)


def _bind_arguments(formula: Atom | Comparison, binding: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(binding[term.name] for term in walk(formula) if isinstance(term, Variable))


def _evaluate_rule(rule: Rule, worlds: _Worlds, object_count: int) -> BoolArray:
    closure = Count(find_free_variables(rule.formula), Not(rule.formula), 0, 0)
    return _evaluate(closure, {}, worlds, object_count)


def _enumerate_worlds(
    pairs: Sequence[tuple[int, int]], object_count: int, partial: bool
) -> tuple[_Worlds, BoolArray]:
    """Return all worlds over `pairs`, and a mask of those that encode a partition."""
    codes = np.arange(1 << len(pairs))
    worlds: _Worlds = {pair: codes >> bit & 1 == 1 for bit, pair in enumerate(pairs)}
    same = {**{pair[::-1]: truth for pair, truth in worlds.items()}, **worlds}
    valid = np.ones(len(codes), bool)
    for a, b, c in product(range(object_count), repeat=3):
        if a != b:
            valid &= same[a, b] == same[b, a]
        if a != b != c and (a != c or partial):
            valid &= ~(same[a, b] & same[b, c]) | same[a, c]
    return worlds, valid


def _match_relation(
    declaration: Declaration, rules: Mapping[int, Rule]
) -> EquivalenceRelation | None:
    """Return the relation if the rules that all partitions satisfy admit no other world."""
    pairs = _list_pairs(declaration, 2)
    if all(a == b for a, b in pairs):
        return None
    for partial in (True, False) if (0, 0) in pairs else (False,):
        implied = {}
        for index, rule in rules.items():
            count = len(rule.types)
            worlds, valid = _enumerate_worlds(_list_pairs(declaration, count), count, partial)
            partitions = {pair: truth[valid] for pair, truth in worlds.items()}
            if _evaluate_rule(rule, partitions, count).all():
                implied[index] = rule
        # Rules with one variable, such as reflexivity, are grounded but count as premises.
        premises = [*implied.values(), *(r for r in rules.values() if len(r.types) == 1)]
        if all(_implies_partition(declaration, premises, count, partial) for count in (2, 3)):
            return EquivalenceRelation(declaration.name, tuple(implied), partial)
    return None


def _implies_partition(
    declaration: Declaration, rules: Sequence[Rule], object_count: int, partial: bool
) -> bool:
    worlds, valid = _enumerate_worlds(_list_pairs(declaration, object_count), object_count, partial)
    counterexamples = ~valid
    for rule in rules:
        counterexamples &= _evaluate_rule(rule, worlds, object_count)
    return not counterexamples.any()


def _is_supported(relation: EquivalenceRelation, program: Program, evidence: Evidence) -> bool:
    """Return whether the atoms form complete blocks, one of them large, of binary variables."""
    mutex_groups = MutexGroups(Database(program, evidence))
    first, _, block = label_blocks(mutex_groups.by_predicate[relation.predicate].keys)
    sizes = np.bincount(block)
    declaration = program.predicates[relation.predicate]
    loop_count = len(_list_pairs(declaration, 1))
    direction_count = len(_list_pairs(declaration, 2)) - 2 * loop_count
    expected_counts = loop_count * sizes + direction_count * sizes * (sizes - 1) // 2
    if sizes.max(initial=0) <= _MAX_GROUNDED_OBJECTS or len(first) != expected_counts.sum():
        return False
    planner = Planner(mutex_groups)
    for rule in program.rules:
        # A local constraint merges its atoms into one variable, which must stand for one pair.
        atoms = planner.list_hidden_atoms(rule.formula) if rule.hard else []
        keys = {(atom.predicate, frozenset(atom.arguments)) for atom in atoms}
        if (
            len(keys) > 1
            and any(atom.predicate == relation.predicate for atom in atoms)
            and is_local_constraint(planner, planner.plan(rule))
        ):
            return False
    return True
