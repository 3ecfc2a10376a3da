"""CNF conversion for Alchemy, which divides a formula's weight among its clauses."""

import itertools
import math
import warnings

from mlnqa.errors import LimitError, MlnqaWarning, Span
from mlnqa.logic.limits import MAX_CLAUSES, MAX_NODES, NODE_LIMIT_MESSAGE
from mlnqa.logic.syntax import (
    Comparison,
    Count,
    Formula,
    Gate,
    Not,
    conjunction,
    disjunction,
)

Literal = tuple[Formula, bool]
Clause = tuple[Literal, ...]


def split_into_clauses(formula: Formula, span: Span) -> list[Formula]:
    """Return the CNF clauses of `formula`, with all unit clauses merged into one conjunction."""
    clauses = _CnfConverter(span).to_cnf(formula, True)
    units = [_build_literal(*clause[0]) for clause in clauses if len(clause) == 1]
    parts: list[Formula] = [conjunction(*units) if units[1:] else units[0]] if units else []
    parts += [
        disjunction(*itertools.starmap(_build_literal, each)) for each in clauses if len(each) != 1
    ]
    return parts or [formula]


def _build_literal(formula: Formula, sign: bool) -> Formula:
    return formula if sign else Not(formula)


class _CnfConverter:
    def __init__(self, span: Span) -> None:
        self.span = span
        self.cache: dict[tuple[int, bool], list[Clause]] = {}  # <=> visits each side twice

    def to_cnf(self, formula: Formula, sign: bool) -> list[Clause]:
        if (id(formula), sign) not in self.cache:
            distinct: dict[frozenset[Literal], Clause] = {}
            for clause in self._convert_node(formula, sign):
                literals = frozenset(clause)
                if not any((atom, not positive) in literals for atom, positive in clause):
                    distinct.setdefault(literals, tuple(dict.fromkeys(clause)))
            self._check_clause_count(len(distinct))
            self.cache[id(formula), sign] = list(distinct.values())
        return self.cache[id(formula), sign]

    def _convert_node(self, formula: Formula, sign: bool) -> list[Clause]:
        match formula:
            case Not(operand):
                return self.to_cnf(operand, not sign)
            case Comparison("!=", left, right):
                return [((Comparison("=", left, right), not sign),)]
            case Gate((left, right), 1, 1):
                return [
                    *self._distribute_or([self.to_cnf(left, True), self.to_cnf(right, sign)]),
                    *self._distribute_or([self.to_cnf(left, False), self.to_cnf(right, not sign)]),
                ]
            case Gate(operands, least, _):
                parts = [self.to_cnf(operand, sign) for operand in operands]
                if (least == len(operands)) == sign:
                    return [clause for part in parts for clause in part]
                return self._distribute_or(parts)
            case Count(_, body, 0, 0) | Count(_, body, 1, None):
                if (formula.min_count == 0) == sign:  # universal quantifier: unbind its variables
                    return self.to_cnf(body, False)
                if len(self.to_cnf(body, True)) > 1:
                    message = f"{self.span}: the EXIST is not converted to CNF, unlike in Alchemy"
                    warnings.warn(message, MlnqaWarning, stacklevel=2)
        return [((formula, sign),)]

    def _distribute_or(self, parts: list[list[Clause]]) -> list[Clause]:
        count = math.prod(map(len, parts))
        self._check_clause_count(count)
        if count and sum(count // len(part) * sum(map(len, part)) for part in parts) > MAX_NODES:
            raise LimitError(NODE_LIMIT_MESSAGE, self.span)
        return [tuple(itertools.chain(*choice)) for choice in itertools.product(*parts)]

    def _check_clause_count(self, count: int) -> None:
        if count > MAX_CLAUSES:
            message = f"CNF conversion of this formula yields more than {MAX_CLAUSES:,} clauses"
            raise LimitError(
                message, self.span, "without --dialect, a formula keeps its weight whole"
            )
