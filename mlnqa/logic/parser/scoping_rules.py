"""Tuffy's scoping rules (`head := body.`), translated to the `where` of their predicate."""

from collections.abc import Container, Mapping
from dataclasses import replace

from mlnqa.errors import RuleError
from mlnqa.logic.formatting import format_formula
from mlnqa.logic.lexical import suggest_name
from mlnqa.logic.parser.formulas import FormulaBuilder
from mlnqa.logic.parser.grammar import Node
from mlnqa.logic.parser.symbol_table import ScopingRule, SymbolTable
from mlnqa.logic.parser.variables import Scope
from mlnqa.logic.syntax import (
    Comparison,
    Constant,
    Declaration,
    Formula,
    Rule,
    Term,
    Variable,
    conjunction,
    disjunction,
    exists,
    find_atoms,
    find_free_variables,
)


def apply_scoping_rules(symbol_table: SymbolTable, name: str) -> FormulaBuilder:
    """Restrict predicate `name` to the union of its scoping rules, and return their builder."""
    rules = symbol_table.scoping_rules[name]
    statement = rules[0].statement
    if not (predicate := symbol_table.predicates.get(name)):
        raise statement.create_error(
            f"{name} is not declared", hint=suggest_name(name, symbol_table.predicates)
        )
    if predicate.where:
        raise statement.create_error(f"{name} has both `where` and a scoping rule")
    for rule in rules:
        if len(rule.head.children) != len(predicate.types):
            hint = f"it is declared as {name}({', '.join(predicate.types)})"
            raise rule.statement.create_error(
                f"{name} has the wrong number of arguments", hint=hint
            )
    builder = FormulaBuilder(symbol_table, statement, [])
    parameters = [
        builder.variables.create_variable(node.text if _is_variable(builder, node) else "x", type_)
        for node, type_ in zip(rules[0].head.children, predicate.types, strict=True)
    ]
    conditions = [_build_condition(builder, rule, parameters) for rule in rules]
    if builder.factors or builder.variables.plus or builder.options:
        raise statement.create_error(
            "a scoping rule takes a plain condition, without +x, * or `each`"
        )
    formula = disjunction(*conditions) if conditions[1:] else conditions[0]
    types = builder.variables.types
    where = Rule(formula, format_formula(formula), statement.span(), hard=True, types=types)
    names = tuple(parameter.name for parameter in parameters)
    symbol_table.predicates[name] = replace(predicate, where=where, parameters=names)
    return builder


def check_scoped_predicate(
    predicate: Declaration, predicates: Mapping[str, Declaration], closed: Container[str]
) -> None:
    """Raise RuleError unless `predicate` is open and its scoping rules name closed ones only."""
    assert predicate.where
    if predicate.name in closed and not predicate.hidden:
        message = f"{predicate.name} is closed, so a scoping rule cannot add unknown atoms to it"
        raise RuleError(message, predicate.where.span, "remove the * from its declaration")
    for atom in find_atoms(predicate.where.formula):
        if atom.predicate not in closed or predicates[atom.predicate].hidden:
            message = f"a scoping rule names closed predicates only, and {atom.predicate} is open"
            raise RuleError(message, atom.span, f"declare it as *{atom.predicate}(...)")


def _is_variable(builder: FormulaBuilder, node: Node) -> bool:
    return node.kind == "word" and builder.dialect.is_variable(node.text)


def _build_condition(
    builder: FormulaBuilder, rule: ScopingRule, parameters: list[Variable]
) -> Formula:
    """The body over `parameters`. Variables that the head does not name are existential."""
    bindings: dict[str, Term] = {}
    builder.scope = Scope(rule.statement, bindings, (str(rule.statement.span()),))
    equalities = []
    for node, parameter in zip(rule.head.children, parameters, strict=True):
        if _is_variable(builder, node) and node.text not in bindings:
            bindings[node.text] = parameter
            continue
        term = builder.build_term(node)
        equalities.append(Comparison("=", parameter, term))
        if isinstance(term, Constant):
            builder.constants.append((builder.variables.types[parameter.name], term.name))
    with builder.symbol_table.diagnose_errors(rule.statement):
        body = builder.build_formula(rule.body)
    parts = [*builder.variables.guards.values(), body, *equalities]
    builder.variables.guards.clear()
    formula = conjunction(*parts) if parts[1:] else body
    local = tuple(name for name in find_free_variables(formula) if Variable(name) not in parameters)
    return exists(local, formula) if local else formula
