"""Second pass: type-checks parsed formulas and expands definitions and functions."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from mlnqa.errors import RuleError
from mlnqa.logic.dialects.diagnostics import format_dialect_hint
from mlnqa.logic.dialects.registry import COMPARISONS
from mlnqa.logic.lexical import format_count, suggest_name
from mlnqa.logic.parser.grammar import Node
from mlnqa.logic.parser.symbol_table import SymbolTable
from mlnqa.logic.parser.terms import HYBRID_MODEL_MESSAGE, TermBuilder
from mlnqa.logic.parser.variables import Scope
from mlnqa.logic.source import Statement
from mlnqa.logic.syntax import (
    Atom,
    Constant,
    Count,
    Formula,
    Not,
    conjunction,
    disjunction,
    equivalence,
    implication,
)

_QUANTIFIER = re.compile(r"(?i)(exists?|forall|at\s*most|at\s*least|exactly)\s+(?:([0-9]+)\s+)?")
# Alchemy's built-in names for operators.
_RELATIONS = {"greaterThan": ">", "lessThan": "<", "greaterThanEq": ">=", "lessThanEq": "<="}
# Prefix of function relations in Alchemy's learned clauses.
_RETURN_VALUE_PREFIX = "isReturnValueOf"


class UndeclaredPredicateError(RuleError):
    """A rule references an undeclared predicate."""

    @property
    def predicate(self) -> str:
        return self.message.partition(" ")[0]


class FormulaBuilder(TermBuilder):
    """Builds one expansion of a rule. `choices` selects the alternative of each `each` and *."""

    def __init__(self, symbol_table: SymbolTable, statement: Statement, choices: list[int]) -> None:
        super().__init__(symbol_table, statement)
        self.factors: list[Atom] = []
        self.choices = choices
        # Key -> (index into choices, alternative count).
        self.options: dict[Hashable, tuple[int, int]] = {}

    def build_formula(self, node: Node) -> Formula:
        self._enter_node(node)
        formula = self._build_node(node)
        self._depth -= 1
        return formula

    def _build_node(self, node: Node) -> Formula:
        children = node.children
        match node.kind:
            case "call" | "word":
                return self._build_call(node)
            case "^":
                return conjunction(*map(self.build_formula, children))
            case "v":
                return disjunction(*map(self.build_formula, children))
            case "," if self.dialect.name == "tuffy":
                return conjunction(*map(self.build_formula, children))
            case ",":
                hint = f"write ^ for and; or, if {format_dialect_hint('tuffy').replace(':', ',')}"
                raise self.create_error(node, "a comma is not a connective", hint)
            case "=>":
                if children[0].kind == "=>" and self.dialect.name != "alchemy":
                    hint = "add brackets; --dialect alchemy reads it as (a => b) => c"
                    raise self.create_error(node, "a => b => c is ambiguous", hint)
                return implication(*map(self.build_formula, children))
            case "<=>":
                return equivalence(*map(self.build_formula, children))
            case "group":
                return self.build_formula(children[0])
            case "prefix" if node.text == "!":
                return Not(self.build_formula(children[0]))
            case "prefix" if node.text == "+" and self.dialect.name == "tuffy":
                return self.build_formula(children[0])
            case "prefix" if node.text == "+" and children[0].kind == "call":
                raise self.create_error(
                    node, "+ marks a variable, not an atom", format_dialect_hint("tuffy")
                )
            case "prefix" if node.text == "*":
                negated = self._select_alternative((id(self.scope), node.offset), 2)
                return (
                    Not(self.build_formula(children[0]))
                    if negated
                    else self.build_formula(children[0])
                )
            case "quantifier":
                return self._build_quantifier(node)
            case "*":
                return self._build_product(node)
            case "in":
                return self._build_membership(node)
            case "<=" | "=" if all(map(self._is_formula, children)):
                hint = "write a => b for implies, and a <=> b for if and only if"
                raise self.create_error(
                    node, f"{node.text} compares terms, and these are formulas", hint
                )
            case operator if operator in COMPARISONS:
                return self._build_comparison(node, operator, *map(self.build_term, children))
        raise self.create_error(
            node, "expected a formula", "a formula is made of atoms, such as P(x)"
        )

    def _is_formula(self, node: Node) -> bool:
        predicate = self._get_declaration(node.text) if node.kind == "call" else None
        return bool(
            predicate and not predicate.real and node.text not in self.symbol_table.functions
        )

    def _select_alternative(self, key: Hashable, count: int) -> int:
        position, _ = self.options.setdefault(key, (len(self.options), count))
        return self.choices[position] if position < len(self.choices) else 0

    def _build_call(self, node: Node) -> Formula:
        name, symbol_table = node.text, self.symbol_table
        if "|" in name:
            names = name.split("|")
            name = names[self._select_alternative(node.offset, len(names))].strip()
        if name in symbol_table.definitions:
            return self._expand_definition(node)
        predicate = self._get_declaration(name)
        if not predicate:
            if name in _RELATIONS and len(node.children) == 2:
                return self._build_comparison(
                    node, _RELATIONS[name], *map(self.build_term, node.children)
                )
            if (
                function := name.removeprefix(_RETURN_VALUE_PREFIX)
            ) != name and function in symbol_table.functions:
                value_last = node._replace(children=node.children[1:] + node.children[:1])
                predicate = symbol_table.predicates[function]
                return self._build_atom(value_last, predicate, predicate.types)
            known = [*symbol_table.predicates, *symbol_table.supplied, *symbol_table.definitions]
            suggestion = f"declare it with its arguments' types: {name}(type, ...)"
            suggestion += ", with no period" * self.scope.statement.text.endswith(").")
            suggestion += "; if it is in Python, give --predicates FILE.py" * bool(
                symbol_table.supplied
            )
            span = self.scope.statement.span(node.offset)
            raise UndeclaredPredicateError(
                f"{name} is not declared", span, suggest_name(name, known, suggestion)
            )
        if predicate.real:
            hint = f"multiply a formula by it: {name}(...) * formula"
            raise self.create_error(
                node, f"{name} is real-valued, so it is not true or false", hint
            )
        if name in symbol_table.functions:
            raise self.create_error(
                node, f"{name} is a function", f"compare its value: x = {name}(...)"
            )
        return self._build_atom(node, predicate, predicate.types)

    def _expand_definition(self, node: Node) -> Formula:
        name, alternatives = node.text, self.symbol_table.definitions[node.text]
        if name in self.scope.expansion_stack:
            raise self.create_error(node, f"{name} is defined recursively")
        if not alternatives:
            raise self.create_error(node, f"{name} has no entries")
        selected = alternatives[self._select_alternative(name, len(alternatives))]
        if len(node.children) != len(selected.parameters):
            expected = format_count(len(selected.parameters), "argument")
            raise self.create_error(node, f"{name} takes {expected}, not {len(node.children)}")
        terms = dict(zip(selected.parameters, map(self.build_term, node.children), strict=True))
        with self._enter_scope(
            Scope(selected.statement, terms, (*self.scope.expansion_stack, name))
        ):
            return self.build_formula(selected.body)

    @contextmanager
    def _enter_scope(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    def _build_quantifier(self, node: Node) -> Formula:
        head = _QUANTIFIER.match(node.text)
        assert head
        kind, bound = "".join(head[1].lower().split()), int(head[2] or 1)
        written = node.text[head.end() :].replace(",", " ").split()
        for name in written:
            if name[0].isupper() or name[0].isdigit():
                raise self.create_error(
                    node, f"{name} is a constant", "variables start in lower case"
                )
        names = {name: self.variables.create_variable(name) for name in written}
        with self._enter_scope(self.scope.with_bindings(names)):
            body = self.build_formula(node.children[0])
        if kind == "forall":
            body = Not(body)
        variables, body = self.variables.bind([each.name for each in names.values()], body)
        min_count = 0 if kind in ("forall", "atmost") else bound
        max_count = 0 if kind == "forall" else bound if kind in ("atmost", "exactly") else None
        if not variables and not head[2]:
            return Not(body) if kind == "forall" else body
        if not variables:
            raise self.create_error(
                node, f"{written[0]} does not occur in the formula that follows"
            )
        return Count(variables, body, min_count, max_count)

    def _build_product(self, node: Node) -> Formula:
        if self.factors:
            raise self.create_error(
                node, "a rule has one product", "its factors scale the whole rule"
            )
        factors, rest = [], []
        for child in node.children:
            predicate = (
                self._get_declaration(child.text) if child.kind in ("call", "word") else None
            )
            if predicate and predicate.real:
                factors.append(self._build_atom(child, predicate, predicate.types))
            else:
                rest.append(child)
        if len(rest) != 1 or not factors:
            for child in rest:
                if child.kind == "word" and child.text[0].isdigit():
                    raise self.create_error(
                        node, "a weight takes no *", "write it before the formula"
                    )
                if child.kind == "call":
                    self._build_call(child)  # report an undeclared factor first
            hint = "* multiplies one formula by observed predicates that are declared `: real`"
            plain = all(child.kind == "call" for child in rest)
            raise self.create_error(
                node, "this is not a real-valued factor" if plain else HYBRID_MODEL_MESSAGE, hint
            )
        self.factors = factors
        return self.build_formula(rest[0])

    def _build_membership(self, node: Node) -> Formula:
        left, right = self.build_term(node.children[0]), node.children[1]
        if right.kind == "set":
            return disjunction(
                *(self._build_comparison(n, "=", left, self.build_term(n)) for n in right.children)
            )
        lists = self.symbol_table.lists
        if right.kind != "word" or right.text not in lists:
            hint = suggest_name(right.text, lists, "write x in {A, B}, or name a list")
            raise self.create_error(right, f"{right.text} is not a list", hint)
        self._count_nodes(right, len(lists[right.text]))
        members = map(Constant, lists[right.text])
        return disjunction(
            *(self._build_comparison(right, "=", left, member) for member in members)
        )
