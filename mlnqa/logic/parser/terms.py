"""Construction of typed terms and atoms.

Function and arithmetic terms in atoms are replaced by guarded auxiliary variables.
"""

import re
from functools import reduce
from typing import Any, cast

from mlnqa.errors import LimitError, RuleError
from mlnqa.logic.lexical import DECIMAL, INTEGER, format_count, suggest_name, unquote
from mlnqa.logic.limits import MAX_DEPTH, MAX_NODES, MAX_OPERANDS, NODE_LIMIT_MESSAGE
from mlnqa.logic.parser.grammar import Node
from mlnqa.logic.parser.symbol_table import SymbolTable
from mlnqa.logic.parser.variables import Scope, VariableTable
from mlnqa.logic.source import Statement
from mlnqa.logic.syntax import (
    Arithmetic,
    Atom,
    Comparison,
    Constant,
    Declaration,
    Term,
    Variable,
    has_decimal_literal,
    walk,
)

HYBRID_MODEL_MESSAGE = "hybrid models (numeric terms in a formula) are not supported"
# Alchemy's built-in names for operators.
_FUNCTIONS = {"plus": "+", "minus": "-", "times": "*", "dividedBy": "/", "mod": "%"}
_TUFFY_FLOAT_TYPES = ("float_", "double_")


def _convert_to_float(term: Term) -> Term:
    if isinstance(term, Constant):
        return Constant(f"{term.name}.0")
    return Arithmetic("*", Constant("1.0"), term)


class TermBuilder:
    def __init__(self, symbol_table: SymbolTable, statement: Statement) -> None:
        self.symbol_table, self.dialect = symbol_table, symbol_table.dialect
        self.variables = VariableTable()
        self.scope = Scope(statement)
        self.constants: list[tuple[str, str]] = []  # (type, constant) pairs that occur in atoms
        self.node_count = self._depth = 0

    def create_error(self, node: Node, message: str, hint: str = "") -> RuleError:
        return self.scope.statement.create_error(message, node.offset, hint)

    def build_term(self, node: Node, type_: str | None = None) -> Term:
        self._enter_node(node)
        term = self._build_term(node, type_)
        self._depth -= 1
        return term

    def _enter_node(self, node: Node) -> None:
        self._depth += 1
        self._count_nodes(node, 1)
        if self._depth > MAX_DEPTH:
            raise self._build_limit_error(node, f"a formula has at most {MAX_DEPTH} levels")

    def _count_nodes(self, node: Node, parts: int) -> None:
        self.node_count += parts
        if self.node_count > MAX_NODES:
            raise self._build_limit_error(node, NODE_LIMIT_MESSAGE)

    def _build_limit_error(self, node: Node, message: str) -> LimitError:
        return LimitError(message, self.scope.statement.span(node.offset))

    def _get_declaration(self, name: str) -> Declaration | None:
        return self.symbol_table.predicates.get(name) or self.symbol_table.supplied.get(name)

    def _build_atom(self, node: Node, predicate: Declaration, types: tuple[str, ...]) -> Atom:
        name = predicate.name
        if len(node.children) != len(types):
            message = (
                f"{name} takes {format_count(len(types), 'argument')}, not {len(node.children)}"
            )
            raise self.create_error(node, message, f"it is declared as {name}({', '.join(types)})")
        self.symbol_table.predicates.setdefault(name, predicate)
        arguments = []
        for child, type_ in zip(node.children, types, strict=True):
            term = self.build_term(child, type_)
            if isinstance(term, Arithmetic):
                value = self.variables.create_variable("n", type_)
                self.variables.add_guard(value, self._build_comparison(child, "=", value, term))
                term = value
            elif isinstance(term, Variable):
                self.variables.record_type(term.name, type_, self.scope.statement, child.offset)
            else:
                if name in self.symbol_table.explicit:
                    self._check_listed(child, term, type_)
                self.constants.append((type_, term.name))
            arguments.append(term)
        return Atom(name, tuple(arguments), self.scope.statement.span(node.offset))

    def _check_listed(self, node: Node, constant: Constant, type_: str) -> None:
        members = self.symbol_table.lists.get(type_)
        if members and constant.name not in members:
            hint = suggest_name(constant.name, members, f"add it to {type_} = {{...}}")
            raise self.create_error(node, f"{constant.name} is not in {type_}", hint)

    def _build_term(self, node: Node, type_: str | None) -> Term:
        children = node.children
        match node.kind:
            case "word":
                return self._resolve_identifier(node, type_)
            case "string":
                self.variables.quoted.add(name := unquote(node.text))
                return Constant(name)
            case "group":
                return self.build_term(children[0], type_)
            case "prefix" if node.text == "+":
                variable = self.build_term(children[0], type_)
                if not isinstance(variable, Variable):
                    raise self.create_error(
                        node, "+ marks a variable", "variables start in lower case"
                    )
                self.variables.plus.setdefault(
                    variable.name, self.scope.statement.span(node.offset)
                )
                return variable
            case "prefix" if node.text == "-":
                operand = self.build_term(children[0])
                if isinstance(operand, Constant) and re.fullmatch("[0-9.]+", operand.name):
                    return Constant(f"-{operand.name}")
                return Arithmetic("-", Constant("0"), operand)
            case "+" | "-" | "*" | "/" | "%":
                return self._build_arithmetic(
                    node, node.kind, [self.build_term(child) for child in children]
                )
            case "call":
                return self._build_function_call(node)
        raise self.create_error(node, "expected a variable or a constant")

    def _build_arithmetic(self, node: Node, operator: str, terms: list[Term]) -> Term:
        if sum(not isinstance(part, Arithmetic) for t in terms for part in walk(t)) > MAX_OPERANDS:
            raise self._build_limit_error(node, f"arithmetic has at most {MAX_OPERANDS} operands")
        for term in terms:
            if isinstance(term, Constant) and not (
                INTEGER.fullmatch(term.name) or DECIMAL.fullmatch(term.name)
            ):
                raise self.create_error(
                    node, f"arithmetic is on numbers, and {term.name} is not one"
                )
        is_tuffy_division = operator == "/" and self.dialect.name == "tuffy"
        if is_tuffy_division and not any(map(has_decimal_literal, terms)):
            terms = [terms[0], _convert_to_float(terms[1])]
        return reduce(lambda left, right: Arithmetic(cast(Any, operator), left, right), terms)

    def _build_function_call(self, node: Node) -> Term:
        name, predicate = node.text, self._get_declaration(node.text)
        if predicate and name in self.symbol_table.functions:
            atom = self._build_atom(node, predicate, predicate.types[:-1])
            value = self.variables.create_variable(name, predicate.types[-1])
            self.variables.add_guard(value, Atom(name, (*atom.arguments, value), atom.span))
            return value
        if predicate:
            hint = "a real-valued predicate can only multiply a formula: P(x) * formula"
            raise self.create_error(node, HYBRID_MODEL_MESSAGE, hint)
        terms = [self.build_term(child) for child in node.children]
        if name == "succ" and len(terms) == 1:
            return self._build_arithmetic(node, "+", [*terms, Constant("1")])
        if name in _FUNCTIONS and len(terms) == 2:
            return self._build_arithmetic(node, _FUNCTIONS[name], terms)
        hint = suggest_name(
            name, self.symbol_table.functions, f"declare it: type {name}(type, ...)"
        )
        raise self.create_error(node, f"there is no function {name}", hint)

    def _resolve_identifier(self, node: Node, type_: str | None) -> Term:
        word, scope = node.text, self.scope
        if word in scope.names:
            return scope.names[word]
        if word == "_" and self.dialect.name != "pracmln":
            hint = 'name a variable, with EXIST if any one value will do; the constant is "_"'
            raise self.create_error(node, "_ is not a wildcard", hint)
        if not self.dialect.is_variable(word):
            return Constant(word)
        if "-" in word and scope.is_difference(word):
            parts = [
                self._resolve_identifier(node._replace(text=part), None) for part in word.split("-")
            ]
            return self._build_arithmetic(node, "-", parts)
        if not self.dialect.name and (type_, word) in self.symbol_table.unquoted:
            hint = f'write "{word}" for the constant, or give the variable another name'
            raise self.create_error(
                node, f"{word} is a variable here, but also a constant of {type_}", hint
            )
        return self.variables.get_free_variable(scope.expansion_stack[-1:], word)

    def _is_float(self, term: Term) -> bool:
        if isinstance(term, Constant):
            return has_decimal_literal(term) and term.name not in self.variables.quoted
        types = self.variables.types
        return isinstance(term, Variable) and types.get(term.name) in _TUFFY_FLOAT_TYPES

    def _build_comparison(self, node: Node, operator: str, left: Term, right: Term) -> Comparison:
        if self.dialect.name == "tuffy" and operator in ("=", "!="):
            is_symbolic = not any(isinstance(term, Arithmetic) for term in (left, right))
            if is_symbolic and (self._is_float(left) or self._is_float(right)):
                right = Arithmetic("+", right, Constant("0"))  # by value, so that 0.50 = 0.5
        comparison = Comparison(cast(Any, operator), left, right)
        self.variables.comparisons.append((comparison, self.scope.statement, node.offset))
        return comparison
