"""Error hints for statements in another dialect or with unsupported syntax."""

import re

from mlnqa.errors import RuleError
from mlnqa.logic.dialects.registry import Dialect
from mlnqa.logic.lexical import NAME, NUMBER, STRING


def format_dialect_hint(dialect: str) -> str:
    return f"this is {dialect} syntax: read the file with --dialect {dialect}"


# These patterns are matched against an invalid statement whose string literals are emptied.
_DIALECT_SYNTAX = {
    "pracmln": r"[(,+\s]\?\w|=/=|^#(?:fixweight|unique|group)|^-?\(?(?:logx?|exp|sqrt|float)\("
    rf"|^\$\w|^{NUMBER}[/*][\d(]|^(?:P|R|SE)\(.*\)\s*=\s*[\d.]+$",
    "alchemy": rf"^{NAME}\([^()]*\)\s+{NUMBER}\s+{NUMBER}$",
    "tuffy": rf"^@|^\||^\[\+?Label|^{NAME}\s*:\s*!|\s(?:AND|OR)\s|<>|\)\s*:=",
}
_UNSUPPORTED_SYNTAX = {
    rf"^(?:{NUMBER})?:{NUMBER}\s": "decision-theoretic models (utilities after a colon)",
    r"^#fuzzy": "fuzzy models (#fuzzy)",
    r"\)\s*:-": "Datalog and LoMRF definitions (head :- body)",
    r"^\[\s*priorProb": "priors on Tuffy's scoping rules ([priorProb = p])",
    r"^(?:FD|FUNCTIONAL DEPENDENCY)\s*:": "Tuffy's functional dependencies (write type!)",
    r"\bcount\(.*\)\s*[<>]?=": "ProbCog's count constraints (write ATMOST, ATLEAST or EXACTLY)",
}
# Matches errors about other tools' built-in functions, except integer arithmetic.
_BUILTIN_FUNCTION_ERROR = re.compile(
    r"(?:there is no function )?(substr|concat|contains|(?:starts|ends)With|len|lower|upper|trim"
    r"|replace|strpos|abs|sign|min|max|round|floor|ceil|sqrt|pow|exp|ln|log)(?: is not declared)?"
)
_WEIGHT_HINTS = {
    r"(?i)^[-+]?inf(?:inity)?\s": "a hard rule has no weight, and ends with a period",
    r"(?i)^[-+]?nan\s": "this weight is not a number; learn the weights again",
    r"^[-+]?[0-9]+,[0-9]+\s": "write the weight with a decimal point",
    r"^[−–]\s*[0-9.]": "write the weight with a plain minus sign: -",
    r"^[-+]?[0-9.]+[^\W\d]\w*\(": "put a space after the weight",
    rf"\)\s+{NUMBER}$": "write the weight before the formula",
}


def diagnose_error(error: RuleError, statement: str, dialect: Dialect) -> RuleError:
    """Return a more specific error if `statement` matches a known invalid form, else `error`."""
    text = re.sub(STRING, '""', statement.strip()[:2000])
    for pattern, kind in _UNSUPPORTED_SYNTAX.items():
        if re.search(pattern, text):
            return RuleError(f"{kind} are not supported", error.span)
    for name, pattern in _DIALECT_SYNTAX.items():
        if name != dialect.name and re.search(pattern, text):
            return RuleError(error.message, error.span, format_dialect_hint(name))
    if dialect.name and (function := _BUILTIN_FUNCTION_ERROR.fullmatch(error.message)):
        hint = "declare a predicate instead, and list its facts or write it in Python"
        return RuleError(f"built-in functions ({function[1]}) are not supported", error.span, hint)
    for pattern, hint in _WEIGHT_HINTS.items():
        if re.search(pattern, text):
            return RuleError(error.message, error.span, hint)
    return error
