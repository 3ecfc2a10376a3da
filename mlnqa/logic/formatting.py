"""Formatting of formulas, declarations and type lists as text that parses back unchanged."""

import re
from collections.abc import Collection, Sequence

from mlnqa.logic.lexical import format_constant
from mlnqa.logic.syntax import (
    Arithmetic,
    Atom,
    Comparison,
    Constant,
    Count,
    Declaration,
    Formula,
    Gate,
    Not,
    Term,
)

_QUANTIFIER, _EQUIVALENCE, _IMPLICATION, _OR, _AND, _COMPARISON, _LITERAL = range(7)
_DECIMAL_LITERAL = re.compile(r"[0-9]+\.[0-9]+")


def format_formula(
    formula: Formula, plus: Collection[str] = (), factors: Sequence[Atom] = ()
) -> str:
    def format_term(node: Term, inner: bool = False) -> str:
        if isinstance(node, Arithmetic):
            text = f"{format_term(node.left, True)} {node.operator} {format_term(node.right, True)}"
            return f"({text})" if inner else text
        if isinstance(node, Constant):
            is_literal = inner and _DECIMAL_LITERAL.fullmatch(node.name)
            return node.name if is_literal else format_constant(node.name)
        return f"+{node.name}" if node.name in plus else node.name

    def format_operand(node: Formula, level: int) -> str:
        precedence, text = format_node(node)
        return text if precedence > level else f"({text})"

    def join_operands(connective: str, operands: Sequence[Formula], level: int) -> str:
        return f" {connective} ".join(format_operand(operand, level) for operand in operands)

    def format_node(node: Formula) -> tuple[int, str]:
        match node:
            case Atom():
                return _LITERAL, f"{node.predicate}({', '.join(map(format_term, node.arguments))})"
            case Comparison():
                return (
                    _COMPARISON,
                    f"{format_term(node.left)} {node.operator} {format_term(node.right)}",
                )
            case Not():
                return _LITERAL, "!" + format_operand(node.operand, _COMPARISON)
            case Count((), body, 1, None):
                return format_node(body)
            case Count(variables, Not(body), 0, 0):
                return _QUANTIFIER, f"FORALL {', '.join(variables)} ({format_node(body)[1]})"
            case Count(variables, body, least, most):
                scope = f"{', '.join(variables)} ({format_node(body)[1]})"
                if most is None:
                    return _QUANTIFIER, f"{'EXIST' if least == 1 else f'ATLEAST {least}'} {scope}"
                assert least in (0, most)
                return _QUANTIFIER, f"{'EXACTLY' if least else 'ATMOST'} {most} {scope}"
            case Gate((), least, _):
                return _COMPARISON, "0 = 1" if least else "0 = 0"
            case Gate((only,), 1, 1):
                return format_node(only)
            case Gate((Not(left), right), 1, 1):
                return _EQUIVALENCE, join_operands("<=>", (left, right), _IMPLICATION)
            case Gate((Not(left), right), 1, 2):
                return _IMPLICATION, join_operands("=>", (left, right), _IMPLICATION)
        assert node.max_count == len(node.operands) and node.min_count in (1, node.max_count)
        level, connective = (_OR, "v") if node.min_count == 1 else (_AND, "^")
        return level, join_operands(connective, node.operands, level)

    if not factors:
        return format_node(formula)[1]
    return join_operands("*", (*factors, formula), _COMPARISON)


def format_declaration(predicate: Declaration) -> str:
    arguments = list(predicate.types)
    for index in predicate.exclusive:
        arguments[index] += "!" if predicate.required else "?"
    for index, name in enumerate(predicate.parameters or predicate.names):
        if name:
            arguments[index] = f"{name}: {arguments[index]}"
    keyword = "hidden" if predicate.hidden else "optional" if predicate.optional else "observed"
    text = f"{keyword} {predicate.name}({', '.join(arguments)})"
    candidates = predicate.candidates
    if where := candidates.domain if candidates else predicate.where:
        text += f" where {format_formula(where.formula)}"
    if candidates:
        text += f" only {format_formula(candidates.condition.formula)}"
    return f"{text}: real" if predicate.real else text


def format_list(name: str, members: Sequence[str]) -> str:
    return f"{name} = {{{', '.join(map(format_constant, members))}}}"
