"""Compilation of rule source text into a type-checked Program."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from mlnqa.errors import LimitError, RuleError, UsageError
from mlnqa.logic.candidates import apply_candidates, instantiate_condition
from mlnqa.logic.dialects import clauses
from mlnqa.logic.dialects.registry import Dialect, get_dialect
from mlnqa.logic.formatting import format_formula
from mlnqa.logic.lexical import disable_gc, make_unique_name, suggest_name
from mlnqa.logic.limits import MAX_COPIES
from mlnqa.logic.parser import grammar
from mlnqa.logic.parser.formulas import FormulaBuilder
from mlnqa.logic.parser.rules import ParsedRule
from mlnqa.logic.parser.scoping_rules import apply_scoping_rules, check_scoped_predicate
from mlnqa.logic.parser.symbol_table import DefinitionBody, SymbolTable, build_symbol_table
from mlnqa.logic.parser.variables import Scope
from mlnqa.logic.query import Query, read_query
from mlnqa.logic.source import Source, Statement
from mlnqa.logic.syntax import (
    Atom,
    Candidates,
    Comparison,
    Declaration,
    Formula,
    Program,
    Rule,
    Variable,
    conjunction,
    disjunction,
    exists,
    find_atoms,
    find_free_variables,
    implication,
    walk,
)


@dataclass(frozen=True)
class RuleFile:
    """A type-checked program, with the metadata that `apply_dialect_semantics` requires."""

    program: Program
    query: Query
    functions: frozenset[str]
    closed: frozenset[str]  # closed-world regardless of the evidence, unless hidden
    numbers: Mapping[str, str]  # generated predicates that give a constant's value -> its type
    # Generated predicates without arguments -> their expression.
    domain_size_weights: Mapping[str, str]
    formulas: tuple[Rule, ...] = ()  # the closed formulas of the query


def parse(
    source: Source,
    declarations: Iterable[Declaration] = (),
    query: Iterable[str] = (),
    dialect: str | None = None,
) -> Program:
    """Parse and type-check `source`. Predicates in `query` become hidden.

    `declarations` are the predicates that the application can compute. The program includes only
    those that `source` declares or references.
    """
    return read_rules(source, declarations, query, dialect).program


@disable_gc()
def read_rules(
    source: Source,
    declarations: Iterable[Declaration],
    query: Iterable[str],
    dialect: str | None,
    closed: Iterable[str] = (),
    training_query: Iterable[str] = (),
) -> RuleFile:
    """Like `parse`, but return a RuleFile.

    `closed` lists predicates that are closed-world regardless of the dialect's default.
    The predicates of a formula in `query` become hidden unless they are observed or closed, or
    the rules or a model's `training_query` already determine the hidden predicates.
    """
    supplied = {declaration.name: declaration for declaration in declarations}
    symbol_table = build_symbol_table(source, get_dialect(dialect, source), supplied)
    compiler = _RuleCompiler(symbol_table)
    for name in symbol_table.domains:
        compiler.attach_domain(name)
    for name in symbol_table.candidates:
        compiler.attach_candidates(name)
    for name in symbol_table.scoping_rules:
        compiler.finish_builder(apply_scoping_rules(symbol_table, name))
    rules: list[Rule] = []
    for parsed_rule in symbol_table.rules:
        with symbol_table.diagnose_errors(parsed_rule.statement):
            rules += compiler.compile_rule(parsed_rule)
    predicates = symbol_table.predicates
    queried, statements = read_query(query, predicates, symbol_table.dialect)
    formulas = {rule.text: rule for rule in map(compiler.compile_query_formula, statements)}
    observed = symbol_table.functions | symbol_table.explicit
    closed = [closed] if isinstance(closed, str) else list(closed)
    implied = [name for name in training_query if formulas and name in predicates]
    if formulas and not implied and not any(each.hidden for each in predicates.values()):
        excluded = observed | symbol_table.closed | supplied.keys()
        if closed != ["all"]:
            excluded |= _resolve_closed_predicates(closed, predicates, symbol_table.dialect)
        atoms = (atom for rule in formulas.values() for atom in find_atoms(rule.formula))
        implied = [atom.predicate for atom in atoms if atom.predicate not in excluded]
    for name in (*queried, *implied):
        predicate = predicates[name]
        if not predicate.hidden and (predicate.real or name in observed):
            message = f"{name} is observed, so it cannot be queried"
            raise UsageError(message, predicate.span, "declare it hidden")
        predicates[name] = replace(predicate, hidden=True)
    closed_names = frozenset(
        symbol_table.closed
        | observed
        | _resolve_closed_predicates(closed, predicates, symbol_table.dialect)
    )
    for name in symbol_table.scoping_rules:
        check_scoped_predicate(predicates[name], predicates, closed_names)
    for predicate in predicates.values():
        for atom in find_atoms(predicate.where.formula) if predicate.where else ():
            if predicates[atom.predicate].hidden:
                clause = "`where` or `only`" if predicate.candidates else "`where`"
                message = f"{clause} names observed predicates only, and {atom.predicate} is hidden"
                raise RuleError(message, atom.span, "write the condition as a hard rule")
    constants = {type_: tuple(names) for type_, names in compiler.constants.items()}
    lists = {type_: tuple(names) for type_, names in symbol_table.lists.items()}
    if symbol_table.candidates:
        rules = [apply_candidates(rule, predicates) for rule in rules]
    program = Program(predicates, tuple(rules), constants, lists)
    functions = frozenset(symbol_table.functions)
    return RuleFile(
        program,
        queried,
        functions,
        closed_names,
        compiler.numbers,
        compiler.domain_size_weights,
        tuple(formulas.values()),
    )


def _resolve_closed_predicates(
    entries: list[str], predicates: Mapping[str, Declaration], dialect: Dialect
) -> set[str]:
    if entries == ["all"] and "all" not in predicates:
        if not any(predicate.hidden for predicate in predicates.values()):
            raise UsageError("--closed all closes all but the query", hint="give --query too")
        return {name for name, predicate in predicates.items() if not predicate.hidden}
    patterns, formulas = read_query(entries, predicates, dialect)
    if formulas:
        raise UsageError(f"--closed takes predicates, not the formula {formulas[0].text.strip()}")
    names = set(patterns)
    for name in sorted(names):
        if predicates[name].hidden:
            raise UsageError(f"{name} is hidden, so it cannot be closed")
    return names


class _RuleCompiler:
    def __init__(self, symbol_table: SymbolTable) -> None:
        self.symbol_table = symbol_table
        self.constants = {
            name: dict.fromkeys(members) for name, members in symbol_table.lists.items()
        }
        self.numbers: dict[str, str] = {}
        self.domain_size_weights: dict[str, str] = {}

    def finish_builder(self, builder: FormulaBuilder) -> None:
        builder.variables.infer_types(
            self.symbol_table.lists, strict=not self.symbol_table.dialect.name
        )
        for type_, constant in builder.constants:
            self.constants.setdefault(type_, {})[constant] = None

    def attach_domain(self, name: str) -> None:
        """Attach a predicate's `where` to its declaration."""
        where, parameters = self._compile_condition(name, "where", self.symbol_table.domains[name])
        predicates = self.symbol_table.predicates
        predicates[name] = replace(predicates[name], where=where, parameters=parameters)

    def attach_candidates(self, name: str) -> None:
        """Attach a predicate's `only` to its declaration, and conjoin it to `where`."""
        only, parameters = self._compile_condition(name, "only", self.symbol_table.candidates[name])
        predicate = replace(self.symbol_table.predicates[name], parameters=parameters)
        where = only
        if domain := predicate.where:
            types, atom = dict(domain.types), Atom(name, tuple(map(Variable, parameters)))
            condition = instantiate_condition(only, predicate, atom, types)
            formula = conjunction(domain.formula, condition)
            where = replace(domain, formula=formula, text=format_formula(formula), types=types)
        self.symbol_table.predicates[name] = replace(
            predicate, where=where, candidates=Candidates(domain, only)
        )

    def _compile_condition(
        self, name: str, clause: str, domain: DefinitionBody
    ) -> tuple[Rule, tuple[str, ...]]:
        """Return the condition of predicate `name` after keyword `clause`, and its parameters."""
        predicate, statement = self.symbol_table.predicates[name], domain.statement
        builder = FormulaBuilder(self.symbol_table, statement, [])
        variables = builder.variables
        names = {
            parsed_rule: variables.create_variable(
                "x" if parsed_rule[0] == "#" else parsed_rule, type_
            )
            for parsed_rule, type_ in zip(domain.parameters, predicate.types, strict=True)
        }
        builder.scope = Scope(statement, names)
        formula = builder.build_formula(domain.body)
        if guards := variables.guards:
            formula = exists(tuple(guards), conjunction(*guards.values(), formula))
        parameters = tuple(variable.name for variable in names.values())
        for variable in find_free_variables(formula):
            if variable not in parameters:
                suggestion = f"name an argument `{variable}: type`, or write EXIST {variable}"
                hint = suggest_name(variable, parameters, suggestion)
                raise statement.create_error(f"{variable} is not an argument of {name}", hint=hint)
        if builder.factors or variables.plus or any(n > 1 for _, n in builder.options.values()):
            raise statement.create_error(
                f"`{clause}` takes a plain condition, without +, * or `each`"
            )
        self.finish_builder(builder)
        text = format_formula(formula)
        return Rule(formula, text, statement.span(), hard=True, types=variables.types), parameters

    def compile_query_formula(self, statement: Statement) -> Rule:
        """Compile a closed formula of the query. Its constants do not extend the domains."""
        symbol_table, text = self.symbol_table, statement.text.rstrip().removesuffix(".")
        builder = FormulaBuilder(symbol_table, statement, [])
        variables = builder.variables
        try:
            node = grammar.parse_fragment("formula", statement, symbol_table.dialect, 0, len(text))
            formula = builder.build_formula(node)
            variables.infer_types(symbol_table.lists, strict=not symbol_table.dialect.name)
        except RuleError as error:
            raise UsageError(error.message, error.span, error.hint) from None
        if builder.factors or variables.plus or any(n > 1 for _, n in builder.options.values()):
            raise UsageError("a queried formula cannot contain +, * or `each`", statement.span())
        if guards := variables.guards:
            formula = exists(tuple(guards), conjunction(*guards.values(), formula))
        for name in find_free_variables(formula):
            raise UsageError(
                f"the formula has the free variable {name}",
                statement.span(),
                "replace it by a constant, or bind it with EXIST or FORALL",
            )
        return Rule(formula, text.strip(), statement.span(), hard=True, types=variables.types)

    def compile_rule(self, parsed_rule: ParsedRule) -> Iterator[Rule]:
        """Yield every expansion of `parsed_rule`, enumerating choices in lexicographic order."""
        choices: list[int] = []
        parts = 0
        for copies in itertools.count(1):
            builder = FormulaBuilder(self.symbol_table, parsed_rule.statement, choices)
            builder.node_count = parts
            yield from self._compile_copy(parsed_rule, builder)
            parts = builder.node_count
            counts = [count for _, count in builder.options.values()]
            choices = choices + [0] * (len(counts) - len(choices))
            while choices and choices[-1] + 1 == counts[len(choices) - 1]:
                choices.pop()
            if not choices:
                return
            if copies == MAX_COPIES:
                message = f"a rule expands to at most {MAX_COPIES:,} copies"
                raise LimitError(message, parsed_rule.statement.span())
            choices[-1] += 1

    def _compile_copy(self, parsed_rule: ParsedRule, builder: FormulaBuilder) -> Iterator[Rule]:
        statement, variables = parsed_rule.statement, builder.variables
        formula = builder.build_formula(parsed_rule.body)
        self.finish_builder(builder)
        factors = tuple(builder.factors)
        if parsed_rule.weight_variable:
            factors += (self._build_weight_factor(parsed_rule, builder, formula),)
        if parsed_rule.domain_size_weights:
            name = make_unique_name(
                f"weight_{len(self.domain_size_weights) + 1}", self.symbol_table.predicates
            )
            self.symbol_table.predicates[name] = Declaration(name, (), statement.span(), real=True)
            self.domain_size_weights[name] = parsed_rule.domain_size_weights
            factors += (Atom(name, ()),)
        if factors and parsed_rule.hard:
            raise statement.create_error("a hard rule has no factors", hint="remove the period")
        plus = () if parsed_rule.hard else tuple(variables.plus)
        span, weight = statement.span(), parsed_rule.weight
        parts = [formula]
        if self.symbol_table.dialect.name == "alchemy" and not parsed_rule.hard:
            parts = clauses.split_into_clauses(formula, span)
            weight = weight and weight / len(parts)
        is_single_rule = len(parts) == 1 and all(
            count == 1 for _, count in builder.options.values()
        )
        source_text = parsed_rule.text if is_single_rule and not parsed_rule.rewritten else ""
        for part in parts:
            text = parsed_rule.text
            if builder.options or parsed_rule.rewritten or len(parts) > 1:
                text = format_formula(_apply_guards(part, factors, variables.guards), plus, factors)
            part = _apply_guards(part, factors, variables.guards)
            types = variables.types
            if factors or part is not formula:
                part = _add_factor_variables(part, plus, factors)
                used = {node.name for node in walk(part) if isinstance(node, Variable)}
                types = {name: type_ for name, type_ in types.items() if name in used}
            hard, fixed = parsed_rule.hard, parsed_rule.fixed
            yield Rule(part, text, span, hard, weight, fixed, plus, factors, types, source_text)

    def _build_weight_factor(
        self, parsed_rule: ParsedRule, builder: FormulaBuilder, formula: Formula
    ) -> Atom:
        """Return the real-valued atom that represents RockIt's weight variable."""
        assert parsed_rule.weight_variable
        variable = builder.build_term(parsed_rule.weight_variable)
        if not isinstance(variable, Variable) or variable.name not in find_free_variables(formula):
            raise builder.create_error(
                parsed_rule.weight_variable, "this is not a variable of the clause"
            )
        type_, predicates = builder.variables.types[variable.name], self.symbol_table.predicates
        name = next((name for name, known in self.numbers.items() if known == type_), None)
        if not name:
            name = make_unique_name(f"{type_}_value", predicates)
            predicates[name], self.numbers[name] = Declaration(name, (type_,), real=True), type_
        return Atom(name, (variable,), parsed_rule.statement.span())


def _apply_guards(
    formula: Formula, factors: tuple[Atom, ...], guards: Mapping[str, Formula]
) -> Formula:
    """Return `guards => formula`, using only the guards that `formula` or `factors` depend on."""
    if not guards:
        return formula
    needed = set(find_free_variables(conjunction(formula, *factors)))
    conditions: list[Formula] = []
    for value, condition in reversed(list(guards.items())):
        if value in needed:
            needed.update(find_free_variables(condition))
            conditions.insert(0, condition)
    if not conditions:
        return formula
    return implication(conjunction(*conditions) if conditions[1:] else conditions[0], formula)


def _add_factor_variables(
    formula: Formula, plus: tuple[str, ...], factors: tuple[Atom, ...]
) -> Formula:
    """Add a false disjunct `x != x` for each variable of `plus` or `factors` not in `formula`."""
    free = find_free_variables(formula)
    bound = {node.name for node in walk(formula) if isinstance(node, Variable)} - set(free)
    for factor in factors:
        if not bound.isdisjoint(find_free_variables(factor)):
            message = f"{factor.predicate} scales the whole rule, so it cannot be quantified"
            raise RuleError(message, factor.span)
    required_variables = dict.fromkeys((*plus, *find_free_variables(conjunction(*factors))))
    false_literal = [
        Comparison("!=", Variable(name), Variable(name))
        for name in required_variables
        if name not in free
    ]
    return disjunction(formula, *false_literal) if false_literal else formula
