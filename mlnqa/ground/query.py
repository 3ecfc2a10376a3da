"""Join-based evaluation of observed conditions."""

import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from mlnqa.errors import LimitError, RuleError
from mlnqa.ground.database import Bindings, Database, JoinSource
from mlnqa.ground.hash_index import HashIndex
from mlnqa.ground.memory import SIZE_HINT, check_memory
from mlnqa.logic.syntax import (
    Arithmetic,
    Atom,
    Comparison,
    Constant,
    Count,
    Formula,
    Gate,
    Not,
    Rule,
    Term,
    Variable,
    find_free_variables,
    has_decimal_literal,
)
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, as_int32
from mlnqa.utils.time_limit import check_deadline

MAX_GROUNDINGS = 30_000_000  # of one rule in one batch
_JOIN_BYTES_PER_ROW, _JOIN_BYTES_PER_COLUMN = 16, 8  # the result, and a filtered copy of it

_COMPARISON_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC_OPERATORS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda left, right: left / np.where(right == 0, np.nan, right),
    "%": lambda left, right: np.fmod(left, np.where(right == 0, np.nan, right)),
}


def split_conjuncts(formula: Formula, truth: bool = True) -> list[Formula]:
    """Return conditions whose conjunction is equivalent to `formula == truth`."""
    match formula:
        case Not():
            return split_conjuncts(formula.operand, not truth)
        case Gate(operands, least, most) if most >= len(operands):
            if least == (len(operands) if truth else 1):
                return [part for operand in operands for part in split_conjuncts(operand, truth)]
        case Comparison("!=", left, right) if not truth:
            return [Comparison("=", left, right)]
    return [formula if truth else Not(formula)]


def _split_disjuncts(condition: Formula) -> list[list[Formula]]:
    """Return `condition` as a disjunction of conjunctions, or [] if it has another form."""
    match condition:
        case Gate(operands, 1, most) if most >= len(operands):
            return [split_conjuncts(operand) for operand in operands]
        case Not(Gate(operands, least, most)) if least == most == len(operands):
            return [split_conjuncts(operand, False) for operand in operands]
        case Count(_, body, 1, None) | Not(Count(_, body, 0, 0)):
            return [split_conjuncts(body)]
    return []


class Query:
    """Evaluates the observed parts of one rule."""

    def __init__(self, database: Database, rule: Rule, max_rows: int | None = None) -> None:
        self.database, self.rule = database, rule
        self.max_rows = MAX_GROUNDINGS if max_rows is None else max_rows  # of one join

    def extend(
        self,
        bindings: Bindings,
        variables: Iterable[str],
        conditions: Sequence[Formula],
        sources: Sequence[JoinSource] = (),
    ) -> Bindings:
        """Extend `bindings` with all values of `variables` that satisfy the constraints.

        The variables of `conditions` and `sources` are bound too.
        """
        requested = dict.fromkeys(
            [*(v for c in conditions for v in find_free_variables(c)), *variables]
        )
        tests: list[Formula] = [c for c in conditions if not isinstance(c, Atom)]
        pending = [*sources, *(self.database.source(c) for c in conditions if isinstance(c, Atom))]
        while True:
            check_deadline()
            for test in [t for t in tests if set(find_free_variables(t)) <= set(bindings.names)]:
                tests.remove(test)
                bindings = bindings.filter_rows(self.evaluate_formula(test, bindings))
            unbound = [name for name in requested if name not in bindings.names]
            if (solved := self._solve_equation(tests, bindings)) is not None:
                bindings = solved
            elif pending:
                source = pending[0]
                if pending[1:]:
                    source = min(pending, key=lambda each: self._estimate_fan_out(each, bindings))
                pending = [other for other in pending if other is not source]
                bindings = self._join(bindings, source, pending, unbound)
            elif branching := next((test for test in tests if _split_disjuncts(test)), None):
                tests.remove(branching)
                bindings = self._union(bindings, branching)
            elif unbound:
                bindings = self._join(bindings, self._get_domain_source(unbound[0]), [], unbound)
            else:
                return bindings

    def evaluate_formula(self, formula: Formula, bindings: Bindings) -> BoolArray:
        """Return the truth value of the observed `formula` for each row of `bindings`."""
        match formula:
            case Atom():
                return self.find_row_ids(formula, bindings) >= 0
            case Not():
                return ~self.evaluate_formula(formula.operand, bindings)
            case Comparison():
                return self._compare(formula, bindings)
            case Gate():
                count: IntArray = np.zeros(len(bindings), np.int32)
                for operand in formula.operands:
                    count += self.evaluate_formula(operand, bindings)
                return (count >= formula.min_count) & (count <= formula.max_count)
            case Count():
                outer, inverse = bindings.project_distinct(find_free_variables(formula))
                outer = outer.add("#outer", np.arange(len(outer)))
                inner = self.extend(outer, formula.variables, split_conjuncts(formula.body))
                count = np.bincount(inner["#outer"], minlength=len(outer))[inverse]
                max_count = math.inf if formula.max_count is None else formula.max_count
                return (count >= formula.min_count) & (count <= max_count)

    def find_row_ids(self, atom: Atom, bindings: Bindings) -> IntArray:
        """Return the row ID of `atom` under each binding, or -1 where it is false."""
        index, columns = self.database.source(atom).index(bindings)
        return np.append(index.rows[index.first, -1], as_int32([-1]))[
            index.find(bindings.rows, columns)
        ]

    def resolve_symbols(self, term: Term, bindings: Bindings) -> IntArray:
        if isinstance(term, Constant):
            return np.full(len(bindings), self.database.encode_symbol(term.name), np.int32)
        assert isinstance(term, Variable)
        return bindings[term.name]

    def _get_domain_source(self, variable: str) -> JoinSource:
        return JoinSource(self.database.domain(self.rule.types[variable]), {"": 0, variable: 1})

    @staticmethod
    def _estimate_fan_out(source: JoinSource, bindings: Bindings) -> float:
        index, _ = source.index(bindings)
        return len(index.rows) / max(len(index), 1)

    def _join(
        self, bindings: Bindings, source: JoinSource, pending: list[JoinSource], unbound: list[str]
    ) -> Bindings:
        new = [name for name in source.columns if name not in bindings.names]
        rows: IntArray = source.relation.rows
        if (
            bindings is self.database.start
            and len(rows) <= self.max_rows
            and (rows[1:, 0] >= rows[:-1, 0]).all()
        ):  # a join with all examples is a projection, which needs no index
            names = ("", *new)
            return Bindings(names, rows.take([source.columns[name] for name in names], axis=1))
        index, columns = source.index(bindings)
        groups = index.find(bindings.rows, columns)
        if (size := index.count_matches(groups)) > self.max_rows:
            self._raise_limit_error(
                size, Bindings((*bindings.names, *new), bindings.rows), pending, unbound
            )
        column_count = len(bindings.names) + len(new)
        check_memory(
            size * (_JOIN_BYTES_PER_ROW + _JOIN_BYTES_PER_COLUMN * column_count), self.rule
        )
        rows = index.join(bindings.rows, groups, [source.columns[name] for name in new])
        return Bindings((*bindings.names, *new), rows)

    def _raise_limit_error(
        self, size: float, bound: Bindings, pending: list[JoinSource], unbound: list[str]
    ) -> None:
        for source in [*pending, *map(self._get_domain_source, unbound)]:
            size *= self._estimate_fan_out(source, bound)
            bound = Bindings((*bound.names, *source.columns), bound.rows)
        raise LimitError(
            f"`{self.rule.label}` has about {size:,.0f} groundings; "
            f"the limit is {self.max_rows:,} for a rule",
            self.rule.span,
            SIZE_HINT,
        )

    def _union(self, bindings: Bindings, condition: Formula) -> Bindings:
        variables = find_free_variables(condition)
        names = tuple(dict.fromkeys([*bindings.names, *variables]))
        parts = [self.extend(bindings, variables, part) for part in _split_disjuncts(condition)]
        rows = np.concatenate([part.rows[:, part.columns(names)] for part in parts])
        return Bindings(names, HashIndex(rows).keys())

    def _solve_equation(self, tests: list[Formula], bindings: Bindings) -> Bindings | None:
        """Bind a variable that equals a bound term, so that `j = i + 1` needs no cross join."""
        for test in tests:
            if not isinstance(test, Comparison) or test.operator != "=":
                continue
            for unknown, known in ((test.left, test.right), (test.right, test.left)):
                solvable = set(find_free_variables(known)) <= set(bindings.names)
                if not solvable or not isinstance(unknown, Variable):
                    continue
                if isinstance(known, Arithmetic):
                    domain = self.database.domain(self.rule.types[unknown.name]).rows[:, 1]
                    if not np.isnan(self.database.get_decimal_values(domain)).all():
                        continue  # a decimal has several spellings, so it is compared by value
                    values, inverse = np.unique(
                        self._evaluate_term(known, bindings), return_inverse=True
                    )
                    codes = self.database.symbols.codes
                    column: IntArray = as_int32(
                        [codes.get(f"{v + 0:.0f}", -1) for v in values.tolist()]
                    )[inverse]
                    column[(values != np.trunc(values))[inverse]] = -1  # NaN or a fraction
                else:
                    column = self.resolve_symbols(known, bindings)
                tests.remove(test)
                return self._join(
                    bindings.add(unknown.name, column),
                    self._get_domain_source(unknown.name),
                    [],
                    [],
                )
        return None

    def _compare(self, comparison: Comparison, bindings: Bindings) -> BoolArray:
        terms = (comparison.left, comparison.right)
        compare = _COMPARISON_OPERATORS[comparison.operator]
        if not any(isinstance(term, Arithmetic) for term in terms):
            left, right = (self.resolve_symbols(term, bindings) for term in terms)
            if comparison.operator in ("=", "!="):
                return compare(left, right)
            for name in find_free_variables(comparison):
                listed = self.database.program.lists.get(self.rule.types[name], ())
                codes = self.database.symbols.encode(listed)
                if np.isnan(self._get_numbers(codes)).any():
                    position = np.full(len(self.database.symbols), np.nan)
                    position[codes] = np.arange(len(codes))
                    return compare(
                        self._require_numbers(left, position[left]),
                        self._require_numbers(right, position[right]),
                    )
        return compare(*(self._evaluate_term(term, bindings) for term in terms))

    def _evaluate_term(self, term: Term, bindings: Bindings) -> FloatArray:
        if not isinstance(term, Arithmetic):
            symbols = self.resolve_symbols(term, bindings)
            return self._require_numbers(symbols, self._get_numbers(symbols))
        left, right = (self._evaluate_term(side, bindings) for side in (term.left, term.right))
        result: FloatArray = _ARITHMETIC_OPERATORS[term.operator](left, right)  # type: ignore[operator]
        if term.operator != "/" or has_decimal_literal(term):
            return result
        if (left % 1 > 0).any() or (right % 1 > 0).any():
            message = f"`{self.rule.label}` applies integer division to a fraction"
            raise RuleError(message, self.rule.span, "use a decimal literal: x / 2.0, 1.0 * x / y")
        return np.trunc(result)

    def _get_numbers(self, symbols: IntArray) -> FloatArray:
        values = self.database.get_numeric_values(symbols)
        if np.isnan(values).any():
            return np.fmax(values, self.database.get_decimal_values(symbols))
        return values

    def _require_numbers(self, symbols: IntArray, values: FloatArray) -> FloatArray:
        if np.isnan(values).any():
            name = self.database.symbols.names[symbols[np.isnan(values)][0]]
            raise RuleError(
                f"`{self.rule.label}` applies an ordering or arithmetic operator to `{name}`, "
                "which is neither a number nor in a declared list",
                self.rule.span,
                "use `!=`, or declare the type's constants in order",
            )
        return values
