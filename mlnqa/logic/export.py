"""Export of a program and its learned weights as one weighted rule file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from mlnqa.logic.formatting import format_declaration, format_formula, format_list
from mlnqa.logic.lexical import format_constant, make_unique_name, quote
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
    conjunction,
    disjunction,
    evaluate_partially,
    find_atoms,
    find_free_variables,
    implication,
    substitute,
    walk,
)
from mlnqa.logic.weights import Weights

_PLACEHOLDER = "\0"  # marks a constant in a template; never occurs in a formatted formula


def export_rule_file(program: Program, weights: Weights) -> str:
    """Return a rule file in native syntax that defines the same distribution as the model.

    A rule with + variables produces one line per nonzero weight.
    """
    sources = (replace(rule, formula=rule.source_formula or rule.formula) for rule in program.rules)
    rules = tuple(map(_remove_factor_placeholders, sources))
    program = _add_typing_atoms(replace(program, rules=rules))
    global_constants = {type_: dict.fromkeys(names) for type_, names in program.constants.items()}
    for type_, names in weights.constants.items():
        global_constants.setdefault(type_, {}).update(dict.fromkeys(names))
    inert = _find_inert_types(program)
    learned: dict[int, list[tuple[tuple[str, ...], float]]] = {index: [] for index in weights.rules}
    for index, key, value in weights.items():
        learned[index].append((key, value))

    lines = []
    for index, rule in enumerate(program.rules):
        if index not in learned or rule.hard or rule.fixed:
            lines.append(_format_rule(rule, rule.weight))
        elif not rule.plus:
            lines.append(_format_rule(rule, sum(value for _, value in learned[index])))
        else:
            lines += _format_instances(
                rule, learned[index], global_constants, inert - set(global_constants)
            )
    lists = [format_list(type_, list(names)) for type_, names in global_constants.items()]
    declarations = [format_declaration(predicate) for predicate in program.predicates.values()]
    return "\n\n".join("\n".join(part) for part in (lists, declarations, lines) if part) + "\n"


def _remove_factor_placeholders(rule: Rule) -> Rule:
    """Remove the disjunct `x != x` that the parser adds for a variable that only factors name."""
    placeholders = [
        Comparison("!=", Variable(name), Variable(name))
        for name in find_free_variables(conjunction(*rule.factors))
    ]
    match rule.formula:
        case Gate(operands, 1, most) if placeholders and most == len(operands):
            if kept := [operand for operand in operands if operand not in placeholders]:
                return replace(rule, formula=disjunction(*kept) if kept[1:] else kept[0])
    return rule


def _add_typing_atoms(program: Program) -> Program:
    """Add an always-false atom for each variable that occurs only in comparisons.

    The atom declares the variable's type when the exported file is parsed.
    """
    predicates, rules = dict(program.predicates), []
    for rule in program.rules:
        if any(isinstance(node, Comparison) for node in walk(rule.formula)):
            typed = find_free_variables(conjunction(*find_atoms(rule.formula), *rule.factors))
            for name in (name for name in find_free_variables(rule.formula) if name not in typed):
                false_literal = make_unique_name(f"no_{rule.types[name]}", program.predicates)
                predicates[false_literal] = Declaration(false_literal, (rule.types[name],))
                formula = disjunction(rule.formula, Atom(false_literal, (Variable(name),)))
                rule = replace(rule, formula=formula)
        rules.append(rule)
    return replace(program, predicates=predicates, rules=tuple(rules))


def _format_rule(rule: Rule, weight: float | None) -> str:
    text = format_formula(rule.formula, rule.plus, rule.factors)
    if text[0] in f"-0123456789{_PLACEHOLDER}":  # would be parsed as a weight
        text = f"({text})"
    if rule.hard:
        return f"{text}."
    return text if weight is None else f"{'fixed ' * rule.fixed}{float(weight)!r} {text}"


def _format_instances(
    rule: Rule,
    weights: list[tuple[tuple[str, ...], float]],
    global_constants: Mapping[str, Mapping[str, None]],
    inert: set[str],
) -> Iterator[str]:
    """Yield one formatted rule per nonzero entry of `weights`.

    A constant in an atom is added to its type's domain in every example; one in a comparison is
    not. A constant is therefore substituted for its variable only if that preserves the
    distribution. Otherwise an equality condition is added.
    """
    comparisons = (node for node in walk(rule.formula) if isinstance(node, Comparison))
    compared = find_free_variables(conjunction(*comparisons))
    in_atoms = find_free_variables(conjunction(*find_atoms(rule.formula), *rule.factors))

    @cache
    def format_argument(variable: str, name: str) -> tuple[bool, str]:
        type_ = rule.types[variable]
        is_substitutable = type_ in inert or name in global_constants.get(type_, ())
        replaces = variable not in in_atoms or (is_substitutable and variable not in compared)
        return replaces, format_constant(name) if replaces else quote(name)

    templates = cache(partial(_build_template, rule))
    for key, value in sorted(weights):
        if value:
            replaced, constants = zip(
                *map(format_argument, rule.plus, key, strict=True), strict=True
            )
            yield f"{float(value)!r} {templates(replaced).format(*constants)}"


def _build_template(rule: Rule, replaced: tuple[bool, ...]) -> str:
    """Return `rule` as a format string with one field per + variable."""
    placeholders, conditions = {}, []
    for number, variable in enumerate(rule.plus):
        placeholder = f"{_PLACEHOLDER}{number}{_PLACEHOLDER}"
        if replaced[number]:
            placeholders[variable] = Variable(placeholder)
        else:
            conditions.append(Comparison("=", Variable(variable), Variable(placeholder)))
    factors = tuple(find_atoms(substitute(conjunction(*rule.factors), placeholders)))
    formula = _add_conditions(substitute(rule.formula, placeholders), conditions)
    instance = replace(rule, formula=formula, factors=factors, plus=())
    text = _format_rule(instance, None).replace("{", "{{").replace("}", "}}")
    return re.sub(rf"{_PLACEHOLDER}(\d+){_PLACEHOLDER}", r"{\1}", text)


def _add_conditions(formula: Formula, conditions: list[Comparison]) -> Formula:
    """Return `conditions => formula`, merged into the antecedent if `formula` has one."""
    if not conditions:
        return formula
    antecedents: tuple[Formula, ...] = ()
    match formula:
        case Gate((Not(Gate(operands, least, most)), consequent), 1, 2) if (
            least == most == len(operands)
        ):
            antecedents, formula = operands, consequent
        case Gate((Not(antecedent), consequent), 1, 2):
            antecedents, formula = (antecedent,), consequent
    antecedents += tuple(conditions)
    return implication(conjunction(*antecedents) if antecedents[1:] else antecedents[0], formula)


def _find_inert_types(program: Program) -> set[str]:
    """Return the types in which a constant without facts does not affect the distribution."""
    inert = {type_ for predicate in program.predicates.values() for type_ in predicate.types}
    inert -= {type_ for predicate in program.hidden for type_ in predicate.types}
    wheres = [predicate.where for predicate in program.hidden if predicate.where]
    for rule in (*program.rules, *wheres):
        scaled = find_free_variables(conjunction(*rule.factors))
        for name in find_free_variables(rule.formula):
            value = _evaluate_without_facts(rule.formula, name)
            if name not in scaled and (value is None or (rule.hard and not value)):
                inert.discard(rule.types[name])
        for count in (node for node in walk(rule.formula) if isinstance(node, Count)):
            counted = (
                v for v in count.variables if _evaluate_without_facts(count.body, v) is not False
            )
            inert -= {rule.types[name] for name in counted}
    return inert


def _evaluate_without_facts(formula: Formula, variable: str) -> bool | None:
    """Partially evaluate `formula`, assuming that every atom containing `variable` is false."""

    def get_truth(node: Formula) -> bool | None:
        return False if isinstance(node, Atom) and Variable(variable) in node.arguments else None

    return evaluate_partially(formula, get_truth)
