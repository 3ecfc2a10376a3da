"""First pass: collects a rule file's declarations and its parsed, unchecked rules."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from lark import Token

from mlnqa.errors import LimitError, RuleError
from mlnqa.logic.dialects.diagnostics import diagnose_error, format_dialect_hint
from mlnqa.logic.dialects.registry import Dialect
from mlnqa.logic.lexical import NAME, NUMBER, STRING, suggest_name, unquote
from mlnqa.logic.limits import MAX_MEMBERS
from mlnqa.logic.parser import grammar
from mlnqa.logic.parser.grammar import Node, Parameter
from mlnqa.logic.parser.rules import ParsedRule, RuleParser
from mlnqa.logic.source import Source, Statement
from mlnqa.logic.syntax import Declaration

_LIST = re.compile(rf"\s*+({NAME})\s*+(?::\s*+({NAME})\s*+)?=\s*+(?=\{{)")
_KEYWORD = re.compile(r"\s*+(hidden|observed|optional|define|each)\s++(?!v\s)(?=\w)")
_DEFINITION = re.compile(rf"({NAME})\s*+(?:\(([^()]*)\))?\s*+(\+?=)(?!>)")
_BARE_DECLARATION = re.compile(
    rf"\s*+(\*{{0,2}})\s*+(?:({NAME})\s++)?({NAME})\s*+(\([^()]*\)(?:\s*+:\s*+{NAME})?)?"
)
_SCOPING_HEAD = re.compile(rf'(\s*+{NAME}\s*+\((?:{STRING}|[^()"])*+\))\s*+:=')
# Forclift, which reads Alchemy's files, adds the factors of a true and of a false atom.
_WEIGHTED_DECLARATION = re.compile(rf"(\s*+({NAME})\s*+\([^()]*\))\s++({NUMBER})\s++({NUMBER})")


@dataclass(frozen=True)
class DefinitionBody:
    """One body of a `define` or an `each`."""

    parameters: tuple[str, ...]
    body: Node
    statement: Statement


@dataclass(frozen=True)
class ScopingRule:
    """Tuffy's `head := body.`, which selects the atoms of a predicate that exist."""

    head: Node
    body: Node
    statement: Statement


@dataclass
class SymbolTable:
    dialect: Dialect
    # Python predicates; added to `predicates` on first reference.
    supplied: Mapping[str, Declaration]
    predicates: dict[str, Declaration] = field(default_factory=dict)
    explicit: set[str] = field(default_factory=set)  # declared hidden or observed
    closed: set[str] = field(default_factory=set)  # Tuffy's *P, and functions
    functions: set[str] = field(default_factory=set)  # relations whose last argument is the value
    domains: dict[str, DefinitionBody] = field(default_factory=dict)  # `where`, by predicate
    candidates: dict[str, DefinitionBody] = field(default_factory=dict)  # `only`, by predicate
    scoping_rules: dict[str, list[ScopingRule]] = field(default_factory=dict)  # by predicate
    lists: dict[str, dict[str, int]] = field(default_factory=dict)  # as ordered sets
    unquoted: set[tuple[str, str]] = field(default_factory=set)  # members that look like variables
    definitions: dict[str, list[DefinitionBody]] = field(default_factory=dict)
    rules: list[ParsedRule] = field(default_factory=list)

    @contextmanager
    def diagnose_errors(self, statement: Statement) -> Iterator[None]:
        try:
            yield
        except RuleError as error:
            raise diagnose_error(error, statement.text, self.dialect) from None


def build_symbol_table(
    source: Source, dialect: Dialect, supplied: Mapping[str, Declaration]
) -> SymbolTable:
    reader = _StatementParser(SymbolTable(dialect, supplied))
    # Parse keyword statements first, so that their position in the file is irrelevant.
    for statement in sorted(source.statements(), key=lambda s: not _KEYWORD.match(s.text)):
        with reader.symbol_table.diagnose_errors(statement):
            reader.parse_statement(statement)
    reader.validate_definitions()
    return reader.symbol_table


def parse_list_members(
    statement: Statement, dialect: Dialect, begin: int, remaining_capacity: int
) -> dict[str, int]:
    """Return the members of a `{...}` list, with ranges expanded, mapped to their offsets."""
    tokens: list[Token] = grammar.parse_fragment(
        "members", statement, dialect, begin, len(statement.text)
    )
    members: dict[str, int] = {}
    for index, token in enumerate(tokens):
        offset = token.start_pos or 0
        if re.fullmatch(r"-?[0-9]*(?:\.{2,}|…)-?[0-9]*", token) and token != "...":
            raise statement.create_error("invalid range syntax", offset, "write {1,...,9}")
        if token != "...":
            members.setdefault(unquote(token) if token[0] == '"' else str(token), offset)
            continue
        ends = tokens[index - 1 : index + 2 : 2] if index else []
        if len(ends) < 2 or not all(re.fullmatch("-?[0-9]{1,18}", end) for end in ends):
            raise statement.create_error(
                "... needs an integer on each side", offset, "write {1,...,9}"
            )
        first, last = map(int, ends)
        if first > last:
            raise statement.create_error(
                "this range runs backwards", offset, f"write {last},...,{first}"
            )
        if len(members) - 1 + last - first >= remaining_capacity:
            message = f"with their ranges, a file's lists hold at most {MAX_MEMBERS:,} constants"
            raise LimitError(message, statement.span(offset))
        members.update(dict.fromkeys(map(str, range(first + 1, last)), offset))
    return members


class _StatementParser:
    def __init__(self, symbol_table: SymbolTable) -> None:
        self.symbol_table, self.dialect = symbol_table, symbol_table.dialect
        self.heads = RuleParser(symbol_table.dialect)
        self.subsets: list[tuple[Statement, re.Match[str], dict[str, int]]] = []
        self.defined: dict[str, Statement] = {}
        self.extended: dict[str, Statement] = {}
        self.remaining_capacity = MAX_MEMBERS

    def parse_statement(self, statement: Statement) -> None:
        text = statement.text
        if keyword := _KEYWORD.match(text):
            if keyword[1] in ("hidden", "observed", "optional"):
                self._declare_predicate(statement, keyword.end(), keyword[1])
            else:
                self._parse_definition(statement, keyword.end(), keyword[1])
        elif head := _LIST.match(text):
            members = parse_list_members(
                statement, self.dialect, head.end(), self.remaining_capacity
            )
            self.remaining_capacity -= len(members)
            self.symbol_table.lists.setdefault(head[1], {}).update(members)
            bare = (name for name, offset in members.items() if text[offset].islower())
            self.symbol_table.unquoted.update((head[1], name) for name in bare)
            if head[2]:
                self.subsets.append((statement, head, members))
        elif self.dialect.name == "tuffy" and (head := _SCOPING_HEAD.match(text)):
            atom = grammar.parse_fragment("formula", statement, self.dialect, *head.span(1))
            end = len(text.removesuffix("."))
            body = grammar.parse_fragment("formula", statement, self.dialect, head.end(), end)
            scoping_rules = self.symbol_table.scoping_rules.setdefault(atom.text, [])
            scoping_rules.append(ScopingRule(atom, body, statement))
        elif self.dialect.name == "alchemy" and (weighted := _WEIGHTED_DECLARATION.fullmatch(text)):
            self._declare_weighted(statement, weighted)
        elif not self._declare_implicitly(statement) and (
            rule := self.heads.parse_statement(statement)
        ):
            self.symbol_table.rules.append(rule)

    def validate_definitions(self) -> None:
        lists = self.symbol_table.lists
        for statement, head, members in self.subsets:
            if head[2] not in lists:
                hint = suggest_name(head[2], lists, f"list its constants: {head[2]} = {{A, B}}")
                raise statement.create_error(f"there is no list {head[2]}", head.start(2), hint)
            whole = lists[head[2]]
            for member, offset in members.items():
                if member not in whole:
                    hint = suggest_name(member, whole)
                    raise statement.create_error(f"{member} is not in {head[2]}", offset, hint)
        for name, statement in self.extended.items():
            if name not in self.defined:
                hint = suggest_name(name, self.defined, "write = for the first entries")
                raise statement.create_error(f"+= adds to {name}, which is not defined", hint=hint)
        for name, statement in self.defined.items():
            if name in self.symbol_table.predicates:
                raise statement.create_error(
                    f"{name} is a predicate already", hint="choose another name"
                )

    def _declare_implicitly(self, statement: Statement) -> bool:
        """Treat a predicate's first occurrence, alone on its line, as its declaration (Alchemy).

        Returns whether `statement` was consumed.
        """
        symbol_table = self.symbol_table
        match = _BARE_DECLARATION.fullmatch(statement.text)
        if not match or not re.match(r"\D", match[2] or match[3]):
            return False
        star, result, name, arguments = match.groups()
        if name in symbol_table.definitions or (result and not arguments):
            return False
        if name in symbol_table.predicates:
            return not (result or star) and self._parse_redeclaration(
                statement, symbol_table.predicates[name]
            )
        if star and self.dialect.name != "tuffy":
            raise statement.create_error(
                f"{name} is not declared", hint=format_dialect_hint("tuffy")
            )
        self._declare_predicate(statement, match.start(3), None)
        if result:
            old = symbol_table.predicates[name]
            types = (*old.types, result)
            symbol_table.predicates[name] = replace(old, types=types, exclusive=(len(old.types),))
            symbol_table.functions.add(name)
        if star or result:
            symbol_table.closed.add(name)
        return True

    def _declare_weighted(self, statement: Statement, match: re.Match[str]) -> None:
        name, true, false = match[2], float(match[3]), float(match[4])
        if not (0 < true < math.inf and 0 < false < math.inf):
            hint = "Forclift counts with negative ones, but no Markov logic network has them"
            raise statement.create_error(
                "a predicate's factors must be above 0", match.start(3), hint
            )
        self._declare_predicate(replace(statement, text=match[1]), match.start(2), None)
        offset, arity = match.start(2), len(self.symbol_table.predicates[name].types)
        variables = [Node("word", f"x{index + 1}", offset, []) for index in range(arity)]
        atom, weight = Node("call", name, offset, variables), math.log(true) - math.log(false)
        self.symbol_table.rules.append(
            ParsedRule(statement, atom, "", weight=weight, rewritten=True)
        )

    def _parse_redeclaration(self, statement: Statement, old: Declaration) -> bool:
        """Return whether `statement` redeclares `old` rather than being a unit rule.

        It does if it adds a ! mark, or repeats the types in a dialect that requires weights.
        """
        arguments = [a.strip() for a in statement.text.partition("(")[2].rstrip(")").split(",")]
        marked = tuple(index for index, argument in enumerate(arguments) if argument.endswith("!"))
        if marked and len(arguments) == len(old.types):
            self.symbol_table.predicates[old.name] = replace(old, exclusive=marked, required=True)
            return True
        return self.dialect.name in ("tuffy", "pracmln") and tuple(arguments) == old.types

    def _declare_predicate(self, statement: Statement, begin: int, keyword: str | None) -> None:
        symbol_table = self.symbol_table
        parts = grammar.parse_fragment(
            "declaration", statement, self.dialect, begin, len(statement.text)
        )
        name, parameters, (value, where, only) = str(parts[0]), parts[1] or [], parts[2:]
        if old := symbol_table.predicates.get(name):
            raise statement.create_error(f"{name} is declared twice", begin, f"see {old.span}")
        if value not in (None, "real"):
            raise statement.create_error(f"unexpected '{value}'", value.start_pos, "write : real")
        marks = {parameter.mark for parameter in parameters} - {None}
        if len(marks) > 1:
            raise statement.create_error("a predicate takes ! or ?, not both", begin)
        if value and (marks or keyword in ("hidden", "optional")):
            raise statement.create_error(
                "a real-valued predicate is observed, and has no ! or ?", begin
            )
        symbol_table.predicates[name] = Declaration(
            name,
            tuple(str(parameter.type) for parameter in parameters),
            statement.span(begin),
            hidden=keyword == "hidden",
            real=bool(value),
            exclusive=tuple(index for index, each in enumerate(parameters) if each.mark),
            required="!" in marks,
            optional=keyword == "optional",
            names=tuple(str(parameter.name or "") for parameter in parameters),
        )
        if keyword in ("hidden", "observed"):
            symbol_table.explicit.add(name)
        if only and "!" in marks:
            hint = "write ?, and a hard rule with EXIST for the objects that need a value"
            raise statement.create_error("a predicate takes ! or `only`, not both", begin, hint)
        for clause, body, conditions in (
            ("where", where, symbol_table.domains),
            ("only", only, symbol_table.candidates),
        ):
            if not body:
                continue
            if keyword != "hidden":
                raise statement.create_error(f"only a hidden predicate takes `{clause}`", begin)
            names = _get_parameter_names(parameters, statement)
            conditions[name] = DefinitionBody(names, body, statement)
        if name in symbol_table.supplied:
            _check_signature(symbol_table.predicates[name], symbol_table.supplied[name])

    def _parse_definition(self, statement: Statement, begin: int, keyword: str) -> None:
        text = statement.text
        head = _DEFINITION.match(text, begin)
        if not head or (keyword == "define" and head[3] == "+="):
            body = "formula" if keyword == "define" else "{formula, formula}"
            hint = f"write {keyword} name(x, y) = {body}"
            raise statement.create_error(f"this `{keyword}` is incomplete", begin, hint)
        name, parameters = head[1], tuple((head[2] or "").replace(",", " ").split())
        if len(set(parameters)) < len(parameters) or not all(
            re.fullmatch(NAME, parameter) for parameter in parameters
        ):
            raise statement.create_error(
                "parameters must be distinct names without types", head.start(2)
            )
        node: Node = grammar.parse_fragment(
            "formula", statement, self.dialect, head.end(), len(text)
        )
        if keyword == "each" and node.kind != "set":
            raise statement.create_error("`each` lists its formulas in braces", head.end())
        if head[3] == "+=":
            self.extended[name] = statement
        elif (first := self.defined.setdefault(name, statement)) is not statement:
            hint = f"see {first.span()}; `each {name}(...) += {{...}}` adds entries"
            raise statement.create_error(f"{name} is defined twice", begin, hint)
        bodies = node.children if keyword == "each" else [node]
        alternatives = self.symbol_table.definitions.setdefault(name, [])
        alternatives += [DefinitionBody(parameters, body, statement) for body in bodies]


def _get_parameter_names(parameters: list[Parameter], statement: Statement) -> tuple[str, ...]:
    # Unnamed parameters get "#index", which is not a valid identifier and cannot collide.
    names = tuple(str(each.name or f"#{index}") for index, each in enumerate(parameters))
    if len(set(names)) < len(names):
        raise statement.create_error("two arguments have the same name")
    return names


def _check_signature(written: Declaration, supplied: Declaration) -> None:
    if written.hidden or (len(written.types), written.real) != (len(supplied.types), supplied.real):
        signature = f"{supplied.name}({', '.join(supplied.types)}){': real' * supplied.real}"
        message = f"{written.name} does not match the Python predicate of that name"
        raise RuleError(message, written.span, f"declare it as: observed {signature}")
