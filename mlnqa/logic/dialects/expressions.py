"""Evaluator for pracmln weight expressions such as log(0.9/0.1). It never executes code."""

import ast
import math
import operator
import re
from collections.abc import Callable

from mlnqa.logic.lexical import NUMBER

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "logx": lambda x: math.log(x) if x else -100.0,
    "float": float,
    "abs": abs,
    **{name: getattr(math, name) for name in ("log", "log2", "log10", "log1p", "exp", "expm1")},
    **{name: getattr(math, name) for name in ("sqrt", "pow", "fabs", "sin", "cos", "tan", "tanh")},
}
_CONSTANTS = {"e": math.e, "pi": math.pi, "inf": math.inf}
MAX_EXPRESSION_LENGTH = 500


def evaluate_expression(text: str, get_domain_size: Callable[[str], int]) -> float | None:
    """Return the value of `text`, or None if it is invalid or undefined.

    `get_domain_size` implements domSize(type).
    """

    def evaluate_node(node: ast.expr) -> float:
        match node:
            case ast.Constant(int(number) | float(number)):
                return float(number)
            case ast.Constant("inf" | "-inf" as infinity):
                return float(infinity)
            case ast.Name(name):
                return _CONSTANTS[name]
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](evaluate_node(operand))
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](evaluate_node(left), evaluate_node(right))
            case ast.Call(ast.Name("domSize"), [ast.Name(type_)], []):
                return float(get_domain_size(type_))
            case ast.Call(ast.Name(name), arguments, []):
                return _FUNCTIONS[name](*map(evaluate_node, arguments))
        raise ValueError(node)

    if re.fullmatch(NUMBER, text):
        return float(text)
    if len(text) > MAX_EXPRESSION_LENGTH:
        return None
    try:
        result = evaluate_node(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError, ValueError, KeyError, TypeError, ArithmeticError:
        return None
    return None if math.isnan(result) else result
