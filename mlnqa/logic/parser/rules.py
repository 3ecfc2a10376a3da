"""Parsing of rule statements in each dialect: weights, terminating periods and directives."""

import math
import re
import warnings
from dataclasses import dataclass

from mlnqa.errors import MlnqaWarning, RuleError
from mlnqa.logic.dialects.expressions import MAX_EXPRESSION_LENGTH, evaluate_expression
from mlnqa.logic.dialects.registry import Dialect
from mlnqa.logic.lexical import NAME, NUMBER, STRING
from mlnqa.logic.parser import grammar
from mlnqa.logic.parser.grammar import Node
from mlnqa.logic.source import Statement

# A number followed by a comparison or arithmetic operator is not a weight.
_NUMBER = rf"(?P<weight>{NUMBER})(?P<stop>\.)?(?=[\s(\[!])(?!\s*+(?:[<>=]|!=|[-+*/%]\s))"
_NATIVE = re.compile(rf"\s*+(?:(?P<fixed>fixed\s++)?{_NUMBER})?")
_TUFFY = re.compile(
    rf"\s*+(?:\[\+?Label\+?\]\s*+{STRING}\s*+)?(?P<fixed>@\s*+)?(?:{_NUMBER}|(?P<variable>{NAME})\s*+:)?"
)
_CARDINALITY = re.compile(r"\s*+\|([^|]+)\|([\s\S]*)(<=|>=)\s*+([0-9]{1,9})\s*+\.?")
_ASSIGNMENT = re.compile(r"\s*+(\$\w+)\s*+=(.+)")
_TRUNCATION_LENGTH = MAX_EXPRESSION_LENGTH + 1
_PROBABILITY = re.compile(rf"\s*+(?:P|R|SE)\(.*\)\s*+=\s*+{NUMBER}")


@dataclass(frozen=True)
class ParsedRule:
    statement: Statement
    body: Node
    text: str
    hard: bool = False
    weight: float | None = None
    fixed: bool = False
    weight_variable: Node | None = None  # RockIt's `w: clause`
    domain_size_weights: str = (
        ""  # pracmln's weight expression, if it depends on the size of a domain
    )
    rewritten: bool = False  # `body` was transformed and no longer corresponds to `text`


class RuleParser:
    """Parses rules in file order, since a pracmln directive applies to the following rule."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.fix_next = False
        self.variables: dict[str, str] = {}

    def parse_statement(self, statement: Statement) -> ParsedRule | None:
        text = statement.text
        if self.dialect.name == "pracmln":
            return None if self._parse_directive(statement) else self._parse_pracmln_rule(statement)
        if text.lstrip().startswith("#"):
            hint = 'the one directive is #include "file.mln", and comments start with //'
            raise statement.create_error("unknown directive", hint=hint)
        if self.dialect.name == "tuffy" and (match := _CARDINALITY.fullmatch(text)):
            return self._parse_cardinality(statement, match)
        head = (_TUFFY if self.dialect.name == "tuffy" else _NATIVE).match(text)
        assert head
        weight = float(head["weight"]) if head["weight"] else None
        if weight is not None and math.isinf(weight):
            raise statement.create_error(
                "this weight is too large", hint="end a hard rule with a period"
            )
        body, written = self._parse_body(statement, head.end())
        if name := head.groupdict().get("variable"):
            variable = Node("word", name, head.start("variable"), [])
            return ParsedRule(statement, body, written, False, 1.0, True, variable, rewritten=True)
        hard = text.endswith(".")
        if hard and weight is not None:
            raise _build_weighted_hard_rule_error(statement)
        # Alchemy fixes a weight that a period follows: `1.5.` or `2.`
        has_fixing_period = head["stop"] or (
            self.dialect.name == "alchemy" and head[0].endswith(".")
        )
        return ParsedRule(
            statement, body, written, hard, weight, bool(head["fixed"] or has_fixing_period)
        )

    def _parse_body(self, statement: Statement, begin: int, end: int = 0) -> tuple[Node, str]:
        end = end or len(statement.text.removesuffix("."))
        body = grammar.parse_fragment("formula", statement, self.dialect, begin, end)
        lines = (line.strip() for line in statement.text[begin:end].split("\n"))
        return body, " ".join(filter(None, lines))

    def _parse_cardinality(self, statement: Statement, match: re.Match[str]) -> ParsedRule:
        """Parse RockIt's cardinality rule `|y| !a(x) v p(x, y) <= 1`.

        Negative literals are conditions; the positive literal is counted.
        """
        clause, text = self._parse_body(statement, *match.span(2))
        literals = clause.children if clause.kind == "v" else [clause]
        conditions = [each.children[0] for each in literals if each.text == "!"]
        counted = [each for each in literals if each.text != "!"]
        if len(counted) != 1 or not re.fullmatch(rf"\s*+{NAME}(\s*+,\s*+{NAME})*\s*+", match[1]):
            hint = "write |y| !condition(x) v counted(x, y) <= 1"
            raise statement.create_error(
                "a cardinality rule counts one positive literal", hint=hint
            )
        offset, variables = clause.offset, match[1].strip()
        bound = f"{'ATMOST' if match[3] == '<=' else 'ATLEAST'} {match[4]} {variables}"
        body = Node("quantifier", bound, offset, [Node("^", "^", offset, [*conditions, *counted])])
        if conditions and match[3] == ">=":
            selected = Node(
                "quantifier", f"EXIST {variables}", offset, [Node("^", "^", offset, conditions)]
            )
            body = Node("=>", "=>", offset, [selected, body])
        return ParsedRule(statement, body, text, hard=True, rewritten=True)

    def _parse_directive(self, statement: Statement) -> bool:
        text = statement.text.strip()
        if text.startswith("#"):
            if not text.startswith(("#fixweight", "#unique", "#group", "#AdaptiveMLNDependency")):
                raise statement.create_error("unknown directive")
            self.fix_next |= text.startswith("#fixweight")
        elif match := _ASSIGNMENT.fullmatch(statement.text):
            self.variables[match[1]] = self._expand_variables(match[2].strip())
        elif _PROBABILITY.fullmatch(text):
            message = f"{statement.span()}: this probability constraint is ignored"
            warnings.warn(message, MlnqaWarning, stacklevel=2)
        else:
            return False
        return True

    def _parse_pracmln_rule(self, statement: Statement) -> ParsedRule:
        fixed, self.fix_next = self.fix_next, False
        if statement.text.endswith("."):
            if re.match(rf"\s*+{_NUMBER}", statement.text):
                raise _build_weighted_hard_rule_error(statement)
            return ParsedRule(statement, *self._parse_body(statement, 0), hard=True)
        head = re.match(r"\s*+(\S+)", statement.text)
        assert head
        expression = self._expand_variables(head[1])
        weight = evaluate_expression(expression, lambda _: 2)  # domain sizes depend on the evidence
        if weight is None:
            hint = "start a rule with a number or arithmetic such as log(0.9/0.1), or end it with ."
            raise statement.create_error("invalid weight expression", hint=hint)
        body, text = self._parse_body(statement, head.end())
        if "domSize" in expression:
            return ParsedRule(
                statement, body, text, weight=1.0, fixed=True, domain_size_weights=expression
            )
        if math.isfinite(weight):
            return ParsedRule(statement, body, text, weight=weight, fixed=fixed)
        if weight < 0:
            body = Node("prefix", "!", body.offset, [body])
        return ParsedRule(statement, body, text, hard=True, rewritten=True)

    def _expand_variables(self, text: str) -> str:
        """Substitute the $variables in `text`, truncating just above MAX_EXPRESSION_LENGTH."""
        written = re.sub(
            r"\$\w+", lambda name: self.variables.get(name[0], "$"), text[:_TRUNCATION_LENGTH]
        )
        return written[:_TRUNCATION_LENGTH]


def _build_weighted_hard_rule_error(statement: Statement) -> RuleError:
    hint = "remove the weight to make it hard, or the period to make it soft"
    last = len(statement.text) - 1
    return statement.create_error("a rule has a weight or a period, not both", last, hint)
