"""Merging of rules that differ only in constants and weight into one rule and a weight table.

Exported files contain one rule per learned weight. Grounding has a fixed cost per rule and a
negligible cost per table row.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.lexical import disable_gc, make_unique_name
from mlnqa.logic.syntax import (
    Atom,
    Constant,
    Count,
    Declaration,
    Formula,
    Gate,
    Not,
    Program,
    Rule,
    Term,
    Variable,
    conjunction,
)
from mlnqa.logic.weights import Weights

MIN_RULES = 100  # merging does not speed up smaller programs
MIN_GROUP_SIZE = 4
MAX_ROWS = 20_000_000  # every example has its own copy of a table

Key = tuple[str, ...]


@disable_gc()
def merge_similar_rules(
    program: Program, evidence: Evidence, weights: Weights
) -> tuple[Program, Evidence, Weights]:
    """Return an equivalent model with fewer rules. For inference only: rule indices change."""
    count = len(evidence.examples)
    if len(program.rules) < MIN_RULES or len(program.rules) * count > MAX_ROWS:
        return program, evidence, weights
    rules, groups = list[Rule](), dict[Hashable, list[tuple[Rule, Key]]]()
    learned = {}
    for index, rule in enumerate(program.rules):
        rule_weights = weights.rules.get(index)
        if rule_weights is not None and not (rule.hard or rule.plus or rule.fixed):
            rule, rule_weights = replace(rule, weight=float(rule_weights.values.sum())), None
        if rule_weights is not None:
            learned[len(rules)] = rule_weights
        if rule_weights is not None or rule.hard or rule.plus or rule.weight is None:
            rules.append(rule)
        else:
            constants: list[str] = []
            shape = _extract_skeleton(conjunction(rule.formula, *rule.factors), constants)
            groups.setdefault((shape, *rule.types.items()), []).append((rule, tuple(constants)))

    predicates, facts = dict(program.predicates), dict(evidence.facts)
    for members in groups.values():
        if len(members) < MIN_GROUP_SIZE:
            rules += [rule for rule, _ in members]
            continue
        columns = list(zip(*(key for _, key in members), strict=True))
        varying_positions = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        name = make_unique_name(f"weight_table_{len(predicates)}", predicates)
        rule, predicates[name] = _generalize_rule(members[0][0], varying_positions, name, program)
        rules.append(rule)

        table: dict[Key, float] = {}
        for member, key in members:
            row = tuple(key[index] for index in varying_positions)
            table[row] = table.get(row, 0.0) + (member.weight or 0.0)
        keys = [evidence.symbols.encode(column) for column in zip(*table, strict=True)]
        examples = np.arange(count, dtype=np.int32).repeat(len(table))
        rows = np.column_stack([examples, *(np.tile(codes, count) for codes in keys)])
        facts[name] = Facts(rows, np.tile(list(table.values()), count))
    folded = replace(program, predicates=predicates, rules=tuple(rules))
    return folded, replace(evidence, facts=facts), replace(weights, rules=learned)


def _extract_skeleton(formula: Formula, constants: list[str]) -> Hashable:
    """Return a key for `formula` that ignores atom constants, and append those to `constants`."""
    match formula:
        case Atom(predicate, arguments):
            constants += [term.name for term in arguments if isinstance(term, Constant)]
            return predicate, *[
                term.name if isinstance(term, Variable) else 0 for term in arguments
            ]
        case Not(operand):
            return (_extract_skeleton(operand, constants),)
        case Gate(operands, least, most):
            return least, most, *[_extract_skeleton(operand, constants) for operand in operands]
        case Count(variables, body, least, most):
            return variables, least, most, _extract_skeleton(body, constants)
    return formula


def _generalize_rule(
    rule: Rule, varying_positions: list[int], table: str, program: Program
) -> tuple[Rule, Declaration]:
    """Replace the constants at `varying_positions` by variables, and add `table` as a factor."""
    types, names, seen = dict(rule.types), [], []

    def generalize_atom(atom: Atom) -> Atom:
        arguments: list[Term] = []
        for term, type_ in zip(
            atom.arguments, program.predicates[atom.predicate].types, strict=True
        ):
            if isinstance(term, Constant):
                seen.append(term)
                if len(seen) - 1 in varying_positions:
                    names.append(make_unique_name(f"c{len(seen)}", types))
                    types[names[-1]], term = type_, Variable(names[-1])
            arguments.append(term)
        return replace(atom, arguments=tuple(arguments))

    formula = map_atoms(rule.formula, generalize_atom)
    factors = (*map(generalize_atom, rule.factors), Atom(table, tuple(map(Variable, names))))
    text = f"{rule.label} and similar rules"
    general = Rule(formula, text, rule.span, False, 1.0, rule.fixed, (), factors, types)
    return general, Declaration(table, tuple(types[name] for name in names), real=True)


def map_atoms(formula: Formula, transform: Callable[[Atom], Formula]) -> Formula:
    match formula:
        case Atom():
            return transform(formula)
        case Not(operand):
            return Not(map_atoms(operand, transform))
        case Gate(operands):
            return replace(formula, operands=tuple(map_atoms(each, transform) for each in operands))
        case Count(body=body):
            return replace(formula, body=map_atoms(body, transform))
    return formula
