"""LALR grammar that parses one statement into an untyped parse tree.

The grammar yields a flat list of operands and operators, which is then grouped by the dialect's
precedence table. One small grammar, fast to construct, thus covers all dialects.
"""

import re
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

from mlnqa.errors import LimitError, RuleError
from mlnqa.logic.dialects.registry import Dialect
from mlnqa.logic.lexical import NAME, STRING
from mlnqa.logic.limits import MAX_NODES, NODE_LIMIT_MESSAGE
from mlnqa.logic.source import Statement

_GRAMMAR = r"""
formula: _operand (OPERATOR _operand)*
_operand: _prefix* _primary
_prefix: PREFIX | QUANTIFIER
_primary: ATOM | WORD | STRING | call | group | set
call: CALL formula ")"
!group: "(" formula ")" | "[" formula "]"
!set: "{" [formula] "}"

declaration: NAME ["(" parameters ")"] [":" NAME] ["where" formula] ["only" formula]
parameters: (parameter ("," parameter)*)?
parameter: [NAME] ":" NAME [MARK] -> named_parameter
         | NAME [NAME] [MARK]
MARK: "!" | "?"

members: "{" (MEMBER ("," MEMBER)* ","?)? "}"
MEMBER: /"(?:[^"\\\n]|\\.)*"|[^\s,{}()"]+/

%ignore /\s+/
"""
_QUANTIFIER = r"(?i:exists?|forall|(?:at\s*most|at\s*least|exactly)\s+[0-9]{1,9})"
_TOKEN = re.compile(rf"{STRING}?|\w+|[^\s,)]")  # a string need not be closed
_VARIADIC_OPERATORS = {",", "^", "v", "*"}
_EXPECTED = {
    "ATOM": "an atom",
    "WORD": "a variable or constant",
    "OPERATOR": "a connective (^ v => <=>)",
    "NAME": "a name",
    "MEMBER": "a constant",
    "COMMA": "a comma",
    "RPAR": ")",
    "RSQB": "]",
    "RBRACE": "}",
}
_SYNTAX_HINTS = {
    r"&&?|∧|(?i:and)\b": "write ^ for and",
    r"\|\|?|∨|(?i:or)\b|V\b": "write v for or",
    r"~|¬": "write ! for not",
    r"->|>|→|⇒": "write => for implies, and <=> for if and only if",
    r"=": "write = for equality, and => for implies",
    r"#|%": "comments start with //",
    r";": "end a rule with its line, and a hard rule with a period",
    r"['“”]": 'quote a constant with plain double quotes: "like this"',
    r'"': "close the quotes on the same line",
}


class Node(NamedTuple):
    """Parse tree node.

    `kind` is an operator, word, string, call, group, set, prefix or quantifier.
    """

    kind: str
    text: str
    offset: int
    children: list[Node]

    def items(self) -> list[Node]:
        """Return the operands of a comma node, or `[self]` for any other node."""
        return self.children if self.kind == "," else [self]


class Parameter(NamedTuple):
    name: str | None
    type: Token
    mark: str | None


class _Operator(NamedTuple):
    """The subset of lark.Token that `_TreeBuilder.formula` reads."""

    type: str
    value: str
    start_pos: int


class _TreeBuilder(Transformer):
    def __init__(self, dialect: Dialect) -> None:
        self.synonyms = dict(dialect.synonyms)
        self.precedences = dialect.precedences()
        self.arguments = re.compile(rf"(?:{dialect.argument})(?=\s*[,)])")
        terminals = _build_terminals(dialect)
        atom = rf"(?!{terminals['PREFIX.4']})({terminals['ATOM.3']})"
        self.literal = re.compile(rf"\s*+(!?){atom}\s*+(?:(\^|v(?=\s)|=>)(?!\s*+\Z)|\Z)")

    def parse_literal_chain(self, text: str, offset: int, end: int) -> Node | None:
        """Parse a chain of literals without Lark, or return None if `text` has another form.

        This is the fast path for files with thousands of learned clauses.
        """
        items: list[Node | _Operator] = []
        while match := self.literal.match(text, offset, end):
            if match[1]:
                items.append(_Operator("PREFIX", "!", match.start(1)))
            items.append(self._build_atom(match[2], match.start(2)))
            if not match[3]:
                return self.formula(items)
            items.append(_Operator("OPERATOR", match[3], match.start(3)))
            offset = match.end()
        return None

    def formula(self, items: list[Any]) -> Node:
        """Build the tree by shunting-yard, which cannot overflow the call stack."""
        operands: list[Node] = []
        operator_stack: list[tuple[int, Node]] = []

        def reduce(precedence: int) -> None:
            while operator_stack and operator_stack[-1][0] >= precedence:
                operator, right = operator_stack.pop()[1], operands.pop()
                if operator.kind not in ("prefix", "quantifier"):
                    left = operands.pop()
                    if left.kind == operator.kind and left.kind in _VARIADIC_OPERATORS:
                        operator = left
                    else:
                        operator.children.append(left)
                operator.children.append(right)
                operands.append(operator)

        for item in items:
            if isinstance(item, Node):
                operands.append(item)
                continue
            text, offset = self.synonyms.get(item.value, item.value), item.start_pos
            if item.type == "ATOM":
                operands.append(self._build_atom(text, offset))
            elif item.type == "OPERATOR":
                reduce(self.precedences[text])
                operator_stack.append((self.precedences[text], Node(text, item.value, offset, [])))
            elif item.type == "QUANTIFIER":
                operator_stack.append(
                    (self.precedences["quantifier"], Node("quantifier", text, offset, []))
                )
            elif item.type == "PREFIX":
                precedence = self.precedences["!"] if text == "!" else len(self.precedences)
                operator_stack.append((precedence, Node("prefix", text, offset, [])))
            else:
                operands.append(_build_leaf(text, offset))
        reduce(0)
        return operands[0]

    def _build_atom(self, text: str, offset: int) -> Node:
        opening = text.index("(")
        found = self.arguments.finditer(text, opening)
        arguments = [_build_leaf(match[0], offset + match.start()) for match in found]
        return Node("call", text[:opening].rstrip(), offset, arguments)

    def call(self, items: list[Any]) -> Node:
        return Node("call", items[0][:-1].rstrip(), items[0].start_pos, items[1].items())

    def group(self, items: list[Any]) -> Node:
        return Node("group", str(items[0]), items[0].start_pos, [items[1]])

    def set(self, items: list[Any]) -> Node:
        return Node("set", "{", items[0].start_pos, items[1].items() if items[1] else [])

    def parameter(self, items: list[Any]) -> Parameter:
        return Parameter(items[1], items[0], items[2])  # Tuffy writes the name after the type

    def named_parameter(self, items: list[Any]) -> Parameter:
        return Parameter(*items)

    def members(self, items: list[Any]) -> list[Any]:
        return items

    declaration = parameters = members


_get_tree_builder = cache(_TreeBuilder)


def _build_leaf(text: str, offset: int) -> Node:
    if text[0] == "+":
        return Node("prefix", "+", offset, [_build_leaf(text[1:], offset + 1)])
    return Node("string" if text[0] == '"' else "word", text, offset, [])


def _build_terminals(dialect: Dialect) -> dict[str, str]:
    def build_alternation(operators: list[str]) -> str:
        ordered = sorted(operators, key=len, reverse=True)
        return "|".join(re.escape(o) + (r"(?![\w'])" if o.isalpha() else "") for o in ordered)

    binary = [o for o in dialect.precedences() if o not in ("quantifier", "!")]
    binary += [word for word, canonical in dialect.synonyms if canonical != "!"]
    unary = ["!", "+", "-", *(word for word, canonical in dialect.synonyms if canonical == "!")]
    word, argument = dialect.word, rf"(?:{dialect.argument})\s*"
    return {
        "QUANTIFIER.5": rf"{_QUANTIFIER}\s+{word}(?:\s*,\s*{word})*",
        "PREFIX.4": rf"{build_alternation(unary)}|\*(?=\w)",
        # Lexing an atom with plain arguments as one token speeds up large files.
        "ATOM.3": rf"{dialect.predicate}\s*\(\s*(?:{argument}(?:,\s*{argument})*)?\)",
        "CALL.2": rf"{NAME}\s*\(",
        "WORD": rf"[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?|{word}",
        "OPERATOR": rf"(?!->){build_alternation(binary)}",
        "STRING": STRING,
        "NAME": NAME,
    }


@cache
def _get_parser(dialect: Dialect) -> Lark:
    escaped = {
        name: pattern.replace("/", r"\/") for name, pattern in _build_terminals(dialect).items()
    }
    grammar = _GRAMMAR + "".join(f"{name}: /{pattern}/\n" for name, pattern in escaped.items())
    starts = ["formula", "declaration", "members"]
    return Lark(grammar, parser="lalr", start=starts, transformer=_get_tree_builder(dialect))


def parse_fragment(start: str, statement: Statement, dialect: Dialect, begin: int, end: int) -> Any:
    """Parse `statement.text[begin:end]` from symbol `start`: formula, declaration or members."""
    if end > MAX_NODES and start != "members":
        for part in islice(_TOKEN.finditer(statement.text), MAX_NODES, None):
            raise LimitError(NODE_LIMIT_MESSAGE, statement.span(part.start()))
    if start == "formula" and (
        flat := _get_tree_builder(dialect).parse_literal_chain(statement.text, begin, end)
    ):
        return flat
    try:
        return _get_parser(dialect).parse(" " * begin + statement.text[begin:end], start=start)
    except UnexpectedToken as cause:
        offset = end if cause.token.type == "$END" else cause.token.start_pos or 0
        raise _build_syntax_error(statement, offset, end, cause.accepts or cause.expected) from None
    except UnexpectedCharacters as cause:
        raise _build_syntax_error(statement, cause.pos_in_stream or 0, end, cause.allowed) from None


def _build_syntax_error(
    statement: Statement, offset: int, end: int, allowed: set[str]
) -> RuleError:
    rest = statement.text[offset:end]
    expected = " or ".join(words for name, words in _EXPECTED.items() if name in allowed)
    hint = f"expected {expected or 'the end of the line'}"
    if not (found := re.match(r"\w{1,40}|.", rest)):
        return statement.create_error("unexpected end of statement", offset, hint)
    hint = next(
        (suggestion for pattern, suggestion in _SYNTAX_HINTS.items() if re.match(pattern, rest)),
        hint,
    )
    return statement.create_error(f"unexpected {found[0]!r}", offset, hint)
