"""A rule's expected count under a factorized distribution, as a polynomial in tensors.

A monomial is a product of atoms, summed over its variables. Each atom names a tensor: a predicate,
or one of the auxiliary tensors whose names start with "#".
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mlnqa.errors import LimitError
from mlnqa.logic import syntax
from mlnqa.logic.syntax import Atom, Comparison, Constant, Count, Formula, Gate, Not, Term, Variable

MAX_MONOMIALS = 1_000  # of one rule, before like terms are combined
MAX_UNROLLED = 12  # substitutions of one quantifier over hidden atoms
WHERE, ONES, WEIGHT, CONDITION = "#where ", "#ones ", "#weight ", "#condition "

type _BooleanPolynomial = dict[frozenset[Atom | Comparison], int]
type _Substitution = dict[str, Term]
_ONE: _BooleanPolynomial = {frozenset(): 1}


class UnsupportedRuleError(LimitError):
    """First-order mean field cannot represent a rule, or its tensors exceed a limit."""


@dataclass(frozen=True)
class RulePolynomial:
    """The expected count of true groundings or, for a hard rule, of violated ones."""

    monomials: Mapping[tuple[Atom, ...], int]  # the values are coefficients
    conditions: Mapping[str, Formula]  # by tensor name; the axes are the formula's free variables


def expand_rule(
    program: syntax.Program, rule_index: int, domains: Mapping[str, Sequence[str]]
) -> RulePolynomial:
    """Return the polynomial of a rule, without a soft rule's constant terms."""
    return _Expander(program, rule_index, domains).expand()


def list_hidden_atoms(program: syntax.Program, formula: Formula) -> list[Atom]:
    """Return the distinct hidden atoms of `formula`."""
    atoms = dict.fromkeys(syntax.find_atoms(formula))
    return [atom for atom in atoms if program.predicates[atom.predicate].hidden]


class _Expander:
    def __init__(
        self, program: syntax.Program, rule_index: int, domains: Mapping[str, Sequence[str]]
    ) -> None:
        self.program, self.rule_index, self.domains = program, rule_index, domains
        self.rule = program.rules[rule_index]
        self.hidden = {declaration.name: declaration for declaration in program.hidden}
        self.condition_names: dict[Formula, str] = {}

    def expand(self) -> RulePolynomial:
        rule = self.rule
        formula = Not(rule.formula) if rule.hard else rule.formula
        variables = syntax.find_free_variables(Gate((formula, *rule.factors), 0, 0))
        multipliers = list(rule.factors)
        if rule.plus and not rule.hard:
            name = f"{WEIGHT}{self.rule_index}"
            multipliers.append(Atom(name, tuple(map(Variable, rule.plus))))
        monomials: Counter[tuple[Atom, ...]] = Counter()
        monomial_count = 0
        for leaves, coefficient in self._expand_existing(formula).items():
            atoms = sorted((leaf for leaf in leaves if isinstance(leaf, Atom)), key=_get_sort_key)
            hidden = [atom for atom in atoms if atom.predicate in self.hidden]
            observed = [atom for atom in atoms if atom.predicate not in self.hidden]
            equations = sorted((leaf for leaf in leaves if isinstance(leaf, Comparison)), key=repr)
            equalities = _unify(((leaf.left, leaf.right) for leaf in equations), {})
            if equalities is None or not (hidden or rule.hard):
                continue
            for kept, unifier, multiplier in self._iter_cumulant_terms(hidden, equalities):
                monomial_count += 1
                self._check_size(monomial_count)
                operands = [_apply(unifier, atom) for atom in (*kept, *multipliers)]
                operands += {_apply(unifier, atom) for atom in observed}
                used = {term for atom in operands for term in atom.arguments}
                operands += [
                    Atom(ONES + rule.types[name], (Variable(name),))
                    for name in variables
                    if name not in unifier and Variable(name) not in used
                ]
                monomials[tuple(sorted(operands, key=_get_sort_key))] += coefficient * multiplier
        return RulePolynomial(
            {operands: coefficient for operands, coefficient in monomials.items() if coefficient},
            {name: condition for condition, name in self.condition_names.items()},
        )

    def _expand_existing(self, formula: Formula) -> _BooleanPolynomial:
        """Return the indicator that `formula` is true and its atoms are inside their `where`."""
        masks = frozenset(
            Atom(WHERE + atom.predicate, atom.arguments)
            for atom in iter_unquantified_atoms(formula)
            if atom.predicate in self.hidden and self.hidden[atom.predicate].where
        )
        return self._multiply({masks: 1}, self._expand(formula))

    def _expand(self, formula: Formula) -> _BooleanPolynomial:
        match formula:
            case Atom():
                return {frozenset([formula]): 1}
            case Not():
                return _add(_ONE, self._expand(formula.operand), -1)
            case Gate():
                operands = [self._expand(operand) for operand in formula.operands]
                return self._expand_cardinality(operands, formula.min_count, formula.max_count)
            case Comparison("=" | "!=" as operator, Variable() as left, Variable() as right) if (
                self.rule.types[left.name] == self.rule.types[right.name]
            ):
                equal: _BooleanPolynomial = {frozenset([Comparison("=", left, right)]): 1}
                return equal if operator == "=" else _add(_ONE, equal, -1)
            case Count() if list_hidden_atoms(self.program, formula):
                return self._unroll_quantifier(formula)
        name = f"{CONDITION}{self.rule_index} {len(self.condition_names)}"
        arguments = tuple(map(Variable, syntax.find_free_variables(formula)))
        return {frozenset([Atom(self.condition_names.setdefault(formula, name), arguments)]): 1}

    def _unroll_quantifier(self, formula: Count) -> _BooleanPolynomial:
        domains = [self.domains[self.rule.types[name]] for name in formula.variables]
        if (count := math.prod(map(len, domains))) > MAX_UNROLLED:
            raise UnsupportedRuleError(
                f"`{self.rule.label}` quantifies hidden atoms over {count:,} substitutions; "
                f"the limit of mean field is {MAX_UNROLLED}",
                self.rule.span,
                "use free variables, or declare an argument with `!` or `?`",
            )
        operands = [
            self._expand_existing(
                syntax.substitute(
                    formula.body, dict(zip(formula.variables, map(Constant, names), strict=True))
                )
            )
            for names in itertools.product(*domains)
        ]
        max_count = count if formula.max_count is None else formula.max_count
        return self._expand_cardinality(operands, formula.min_count, max_count)

    def _expand_cardinality(
        self, operands: list[_BooleanPolynomial], min_count: int, max_count: int
    ) -> _BooleanPolynomial:
        # by_count[k] is the gate's value if k of the operands not yet processed are true.
        by_count = [_ONE if min_count <= k <= max_count else {} for k in range(len(operands) + 1)]
        for operand in operands:
            by_count = [
                _add(if_false, self._multiply(operand, _add(if_true, if_false, -1)), 1)
                for if_false, if_true in itertools.pairwise(by_count)
            ]
        return by_count[0]

    def _multiply(self, left: _BooleanPolynomial, right: _BooleanPolynomial) -> _BooleanPolynomial:
        self._check_size(len(left) * len(right))
        product: Counter[frozenset[Atom | Comparison]] = Counter()
        for (first, a), (second, b) in itertools.product(left.items(), right.items()):
            product[first | second] += a * b
        return product

    def _iter_cumulant_terms(
        self, atoms: Sequence[Atom], unifier: _Substitution, blocks: Sequence[list[Atom]] = ()
    ) -> Iterator[tuple[list[Atom], _Substitution, int]]:
        """Yield `(atoms, unifier, coefficient)` for the terms of the expectation of a product.

        The expectation is a sum over partitions of products of joint cumulants. A cumulant is 0
        unless its atoms are in one mutex group, and is itself a signed sum over partitions of
        products of moments. A moment is 0 unless its atoms coincide. `blocks` is the outer
        partition of the atoms processed so far, with one atom for each block of the inner one.
        """
        if not atoms:
            coefficient = math.prod(
                (-1) ** (len(block) - 1) * math.factorial(len(block) - 1) for block in blocks
            )
            yield [atom for block in blocks for atom in block], unifier, coefficient
            return
        atom, *remaining = atoms
        yield from self._iter_cumulant_terms(remaining, unifier, [*blocks, [atom]])
        exclusive = self.hidden[atom.predicate].exclusive
        for index, block in enumerate(blocks):
            if block[0].predicate != atom.predicate:
                continue
            pairs = enumerate(zip(atom.arguments, block[0].arguments, strict=True))
            grouped = _unify((pair for axis, pair in pairs if axis not in exclusive), unifier)
            if grouped is None:
                continue
            extended = [*blocks[:index], [*block, atom], *blocks[index + 1 :]]
            yield from self._iter_cumulant_terms(remaining, grouped, extended)
            for other in block:
                merged = _unify(zip(atom.arguments, other.arguments, strict=True), grouped)
                if merged is not None:
                    yield from self._iter_cumulant_terms(remaining, merged, blocks)

    def _check_size(self, monomial_count: int) -> None:
        if monomial_count > MAX_MONOMIALS:
            raise UnsupportedRuleError(
                f"`{self.rule.label}` expands to more than {MAX_MONOMIALS:,} monomials, "
                "the limit of mean field",
                self.rule.span,
                "split it into rules with fewer atoms",
            )


def iter_unquantified_atoms(formula: Formula | Term) -> Iterator[Atom]:
    if isinstance(formula, Atom):
        yield formula
    elif isinstance(formula, Not | Gate):
        for child in syntax.get_children(formula):
            yield from iter_unquantified_atoms(child)


def _add(left: _BooleanPolynomial, right: _BooleanPolynomial, scale: int) -> _BooleanPolynomial:
    """Return `left + scale * right`."""
    total = dict(left)
    for leaves, coefficient in right.items():
        total[leaves] = total.get(leaves, 0) + scale * coefficient
    return {leaves: coefficient for leaves, coefficient in total.items() if coefficient}


def _resolve(unifier: _Substitution, term: Term) -> Term:
    while isinstance(term, Variable) and term.name in unifier:
        term = unifier[term.name]
    return term


def _apply(unifier: _Substitution, atom: Atom) -> Atom:
    return Atom(atom.predicate, tuple(_resolve(unifier, term) for term in atom.arguments))


def _unify(pairs: Iterable[tuple[Term, Term]], unifier: _Substitution) -> _Substitution | None:
    """Return `unifier` extended to make each of `pairs` equal, or None if that is impossible."""
    unifier = dict(unifier)
    for pair in pairs:
        # Sorting by repr puts constants first, and gives equal monomials equal variable names.
        kept, replaced = sorted((_resolve(unifier, term) for term in pair), key=repr)
        if kept != replaced:
            if not isinstance(replaced, Variable):
                return None
            unifier[replaced.name] = kept
    return unifier


def _get_sort_key(atom: Atom) -> tuple[str, str]:
    return atom.predicate, repr(atom.arguments)
