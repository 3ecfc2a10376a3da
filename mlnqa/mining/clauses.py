"""Clauses, and the typed enumeration of their bodies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, permutations, product

import numpy as np

from mlnqa.errors import LimitError
from mlnqa.ground.database import Database
from mlnqa.logic.syntax import (
    Atom,
    Constant,
    Count,
    Declaration,
    Formula,
    Gate,
    Not,
    Term,
    Variable,
    conjunction,
    find_free_variables,
    implication,
)

MAX_BODIES = 100_000  # for one tuple of head types
MAX_ARITY = 4
MAX_CONSTANTS, MIN_CONSTANT_FACTS = 20, 5  # of one argument
HEAD_VARIABLES = tuple(map(Variable, ("x", "y", "x2", "y2")))
_BODY_VARIABLES = tuple(map(Variable, ("z", "w")))

type Body = tuple[Atom, ...]


@dataclass(frozen=True)
class Clause:
    """`body => head`, or `body => !head` if `negated`.

    If `existential`, the body is observed, and its variables that `head` lacks are under `EXIST`.
    """

    body: Body
    head: Atom
    negated: bool = False
    existential: bool = False

    @property
    def literals(self) -> list[tuple[Atom, bool]]:
        """Each atom, with the truth value that it has in a grounding that violates the clause."""
        return [*((atom, True) for atom in self.body), (self.head, self.negated)]

    def build_formula(self) -> Formula:
        head = Not(self.head) if self.negated else self.head
        if not self.body:
            return head
        body: Formula = conjunction(*self.body) if self.body[1:] else self.body[0]
        if self.existential:
            names = [v for v in find_free_variables(body) if v not in find_free_variables(head)]
            body = Count(tuple(names), body, 1, None)
        return implication(body, head)

    def compute_key(self) -> tuple[object, ...]:
        """Return a key that is invariant to variable names and to the order of literals."""

        def encode_literals(literals: Sequence[tuple[Atom, bool]]) -> tuple[object, ...]:
            indices: dict[Term, int] = {}
            return tuple(
                (atom.predicate, value, *(encode_term(term, indices) for term in atom.arguments))
                for atom, value in literals
            )

        def encode_term(term: Term, indices: dict[Term, int]) -> str:
            if isinstance(term, Constant):
                return f"={term.name}"
            return str(indices.setdefault(term, len(indices)))

        return self.existential, min(map(encode_literals, permutations(self.literals)))


def convert_to_clause(formula: Formula) -> Clause | None:
    """Return `formula` as a clause, or None unless it is `[[EXIST z] A [^ B] =>] literal`."""
    body: tuple[Formula, ...] = ()
    match formula:
        case Gate((Not(Count(variables, quantified, 1, None)), consequent), 1, 2):
            if clause := convert_to_clause(implication(quantified, consequent)):
                names = set(find_free_variables(quantified)) - set(find_free_variables(consequent))
                if names == set(variables):
                    return replace(clause, existential=True)
        case Gate((Not(Gate((first, second), 2, 2)), consequent), 1, 2):
            body, formula = (first, second), consequent
        case Gate((Not(first), consequent), 1, 2):
            body, formula = (first,), consequent
    head = formula.operand if isinstance(formula, Not) else formula
    atoms = tuple(atom for atom in body if isinstance(atom, Atom))
    if not isinstance(head, Atom) or len(atoms) < len(body):
        return None
    return Clause(atoms, head, isinstance(formula, Not))


def find_frequent_constants(database: Database, predicate: str, index: int) -> list[Constant]:
    """Return the most frequent constants of argument `index` among the true facts."""
    codes, counts = np.unique(database.relation(predicate).rows[:, index + 1], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:MAX_CONSTANTS]
    frequent = codes[order][counts[order] >= MIN_CONSTANT_FACTS]
    return [Constant(database.symbols.names[code]) for code in frequent]


def enumerate_bodies(database: Database, head_types: Sequence[str]) -> list[Body]:
    """Return the bodies of one or two atoms for a head whose variables have `head_types`."""
    bodies = list(islice(_iter_bodies(database, head_types), MAX_BODIES + 1))
    if len(bodies) > MAX_BODIES:
        raise LimitError(
            f"there are more than {MAX_BODIES:,} rule bodies over ({', '.join(head_types)})",
            hint="declare fewer predicates, or more specific types",
        )
    return bodies


def _iter_bodies(database: Database, head_types: Sequence[str]) -> Iterator[Body]:
    head_variables = set(HEAD_VARIABLES[: len(head_types)])
    by_join_types: dict[tuple[str, ...], list[Atom]] = defaultdict(list)
    for declaration in database.program.predicates.values():
        is_supported = not declaration.real and 0 < len(declaration.types) <= MAX_ARITY
        if is_supported and len(database.relation(declaration.name).rows):
            for atom, join_types in _iter_atoms(database, declaration, head_types):
                by_join_types[join_types].append(atom)
    for atoms in by_join_types.values():
        covered = {atom: head_variables.intersection(atom.arguments) for atom in atoms}
        yield from ((atom,) for atom in atoms if covered[atom])
        for first, second in combinations(atoms, 2):
            if covered[first] | covered[second] == head_variables:
                is_ordered = HEAD_VARIABLES[0] in covered[first]
                yield (first, second) if is_ordered else (second, first)


def _iter_atoms(
    database: Database, declaration: Declaration, head_types: Sequence[str]
) -> Iterator[tuple[Atom, tuple[str, ...]]]:
    """Yield each atom with distinct variables and at most one constant, and its join types."""
    options: list[list[Term]] = []
    for index, type_name in enumerate(declaration.types):
        terms: list[Term] = [HEAD_VARIABLES[k] for k, t in enumerate(head_types) if t == type_name]
        if not terms and len(declaration.types) > 1:
            terms += find_frequent_constants(database, declaration.name, index)
        options.append([*terms, *_BODY_VARIABLES])
    for arguments in product(*options):
        atom = Atom(declaration.name, arguments)
        joined = [term for term in arguments if term in _BODY_VARIABLES]
        constant_count = sum(isinstance(term, Constant) for term in arguments)
        is_distinct = len(find_free_variables(atom)) + constant_count == len(arguments)
        if is_distinct and constant_count <= 1 and joined == list(_BODY_VARIABLES[: len(joined)]):
            yield atom, tuple(declaration.types[arguments.index(term)] for term in joined)
