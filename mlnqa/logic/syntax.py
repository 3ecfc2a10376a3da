"""The dialect-independent abstract syntax tree: the parser's output and the grounder's input."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from mlnqa.errors import Span
from mlnqa.logic.lexical import DECIMAL


@dataclass(frozen=True)
class Variable:
    name: str
    span: Span | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Constant:
    """A constant. `name` is unquoted, and denotes an integer if it is an integer literal."""

    name: str
    span: Span | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Arithmetic:
    """Arithmetic, which a checked rule has in comparisons only.

    `/` truncates unless `has_decimal_literal` holds for the term.
    """

    operator: Literal["+", "-", "*", "/", "%"]
    left: Term
    right: Term


Term = Variable | Constant | Arithmetic


@dataclass(frozen=True)
class Atom:
    predicate: str
    arguments: tuple[Term, ...]
    span: Span | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Comparison:
    operator: Literal["=", "!=", "<", "<=", ">", ">="]
    left: Term
    right: Term


@dataclass(frozen=True)
class Not:
    operand: Formula


@dataclass(frozen=True)
class Gate:
    """Cardinality gate: true if `min_count` <= number of true operands <= `max_count`."""

    operands: tuple[Formula, ...]
    min_count: int
    max_count: int

    # The grounder reads these at every level of a formula, for each batch.
    @cached_property
    def _atoms(self) -> tuple[Atom, ...]:
        return tuple([atom for operand in self.operands for atom in find_atoms(operand)])

    @cached_property
    def _free_variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([v for o in self.operands for v in find_free_variables(o)]))

    @cached_property
    def _hash(self) -> int:
        return hash((self.operands, self.min_count, self.max_count))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached values, since string hashes differ between processes."""
        return Gate, (self.operands, self.min_count, self.max_count)


@dataclass(frozen=True)
class Count:
    """Counting quantifier: true if `min_count` to `max_count` substitutions satisfy `body`.

    `max_count=None` means unbounded. A substitution that produces a hidden atom outside its `where`
    domain is not counted. Without `variables`, there is one substitution.
    """

    variables: tuple[str, ...]
    body: Formula
    min_count: int
    max_count: int | None


Formula = Atom | Comparison | Not | Gate | Count

TRUE = Gate((), 0, 0)
FALSE = Gate((), 1, 0)


def conjunction(*operands: Formula) -> Gate:
    return Gate(operands, len(operands), len(operands))


def disjunction(*operands: Formula) -> Gate:
    return Gate(operands, 1, len(operands))


def implication(condition: Formula, consequence: Formula) -> Gate:
    return disjunction(Not(condition), consequence)


def equivalence(left: Formula, right: Formula) -> Gate:
    return Gate((Not(left), right), 1, 1)


def exists(variables: tuple[str, ...], body: Formula) -> Count:
    return Count(variables, body, 1, None)


@dataclass(frozen=True)
class Rule:
    """A weighted or hard formula whose free variables are universally quantified."""

    formula: Formula
    text: str  # single line, no weight, definitions expanded; the key of stored weights
    span: Span
    hard: bool = False
    weight: float | None = None  # from the rule file; in learning, the initial value and prior mean
    fixed: bool = False  # the weight is not learned
    plus: tuple[str, ...] = ()  # free variables whose constants each get their own weight
    factors: tuple[Atom, ...] = ()  # real-valued atoms that multiply the weight
    # The type of every variable. Quantified variables have names of their own within a rule.
    types: Mapping[str, str] = field(default_factory=dict)
    written: str = ""  # source text, if the statement expands to this rule only
    source_formula: Formula | None = None  # `formula` before `apply_candidates` rewrote it

    @property
    def label(self) -> str:
        """The rule's text for display."""
        return self.written or self.text


@dataclass(frozen=True)
class Candidates:
    """The two conditions of a declaration `where domain only condition`."""

    domain: Rule | None
    condition: Rule


@dataclass(frozen=True)
class Declaration:
    """A predicate declaration.

    Observed predicates are closed-world: unlisted atoms are false or 0.
    """

    name: str
    types: tuple[str, ...]
    span: Span | None = None
    hidden: bool = False
    real: bool = False
    # Indices of mutually exclusive arguments: exactly (!) or at most (?) one value is true.
    exclusive: tuple[int, ...] = ()
    required: bool = False  # ! rather than ?
    # Hidden atoms exist only where this formula holds. It names observed predicates alone, and
    # its free variables are `parameters`, one for each argument.
    where: Rule | None = None
    parameters: tuple[str, ...] = ()
    optional: bool = False  # observed in the examples that list facts of it, and else hidden
    names: tuple[str, ...] = ()  # argument names; "" if unnamed
    candidates: Candidates | None = None  # if set, `where` is the conjunction of its conditions


@dataclass(frozen=True)
class Program:
    """A type-checked rule file."""

    predicates: Mapping[str, Declaration]
    rules: tuple[Rule, ...]
    # Constants that a type has in every example: declared ones, then those that rules name.
    constants: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Types declared as a list, which `<` compares by position unless all are integers.
    lists: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def hidden(self) -> list[Declaration]:
        return [predicate for predicate in self.predicates.values() if predicate.hidden]


def get_children(node: Formula | Term) -> tuple[Formula | Term, ...]:
    match node:
        case Atom():
            return node.arguments
        case Comparison() | Arithmetic():
            return (node.left, node.right)
        case Not():
            return (node.operand,)
        case Gate():
            return node.operands
        case Count():
            return (node.body,)
    return ()


def walk(node: Formula | Term) -> Iterator[Formula | Term]:
    """Yield `node` and its descendants in preorder."""
    yield node
    for child in get_children(node):
        yield from walk(child)


def has_decimal_literal(term: Term) -> bool:
    """Whether `term` contains a constant such as 2.0, which makes its division floating-point."""
    return any(isinstance(node, Constant) and DECIMAL.fullmatch(node.name) for node in walk(term))


def find_atoms(formula: Formula) -> list[Atom]:
    match formula:
        case Atom():
            return [formula]
        case Not():
            return find_atoms(formula.operand)
        case Gate():
            return list(formula._atoms)
        case Count():
            return find_atoms(formula.body)
    return []


def find_unquantified_atoms(formula: Formula) -> list[Atom]:
    match formula:
        case Atom():
            return [formula]
        case Not():
            return find_unquantified_atoms(formula.operand)
        case Gate():
            return [atom for f in formula.operands for atom in find_unquantified_atoms(f)]
    return []


def find_free_variables(node: Formula | Term) -> tuple[str, ...]:
    """Return the free variables of `node` in order of first occurrence."""
    if isinstance(node, Variable):
        return (node.name,)
    if isinstance(node, Gate):
        return node._free_variables
    bound = node.variables if isinstance(node, Count) else ()
    names = [name for child in get_children(node) for name in find_free_variables(child)]
    return tuple({name: None for name in names if name not in bound})


def substitute(formula: Formula, terms: Mapping[str, Term]) -> Formula:
    """Return `formula` with its free variables replaced according to `terms`."""

    def term(old: Term) -> Term:
        if isinstance(old, Arithmetic):
            return Arithmetic(old.operator, term(old.left), term(old.right))
        return terms.get(old.name, old) if isinstance(old, Variable) else old

    match formula:
        case Atom():
            return Atom(formula.predicate, tuple(map(term, formula.arguments)), formula.span)
        case Comparison():
            return Comparison(formula.operator, term(formula.left), term(formula.right))
        case Not():
            return Not(substitute(formula.operand, terms))
        case Gate():
            operands = tuple(substitute(operand, terms) for operand in formula.operands)
            return Gate(operands, formula.min_count, formula.max_count)
        case Count():
            free = {name: new for name, new in terms.items() if name not in formula.variables}
            body = substitute(formula.body, free)
            return Count(formula.variables, body, formula.min_count, formula.max_count)


def evaluate_partially(
    formula: Formula, get_truth: Callable[[Formula], bool | None]
) -> bool | None:
    """Evaluate `formula` in three-valued logic; None means undetermined.

    `get_truth` returns the assumed truth value of a subformula, or None if it has none.
    """
    if (truth := get_truth(formula)) is not None:
        return truth
    if isinstance(formula, Not):
        truth = evaluate_partially(formula.operand, get_truth)
        return None if truth is None else not truth
    if isinstance(formula, Gate):
        truths = [evaluate_partially(operand, get_truth) for operand in formula.operands]
        lower, upper = truths.count(True), len(truths) - truths.count(False)
        if max(lower, formula.min_count) > min(upper, formula.max_count):
            return False
        if formula.min_count <= lower and upper <= formula.max_count:
            return True
    return None
