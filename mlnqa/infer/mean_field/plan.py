"""Contraction plans: plain values that name tensors and hold no array, for any array library."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_letters
from typing import NamedTuple

from mlnqa.infer.mean_field.polynomial import WEIGHT, RulePolynomial
from mlnqa.logic.syntax import Atom, Constant, Rule, Term, Variable

DIRECTION = "#direction "  # prefixes a hidden predicate, to name the vector of a JVP


class View(NamedTuple):
    """A tensor, indexed by a rule's constants and variables."""

    tensor: str
    indices: tuple[int | None, ...]  # by axis: a constant's index, or None for a variable
    subscripts: str  # a letter for each variable axis; a repeated letter selects the diagonal


class Step(NamedTuple):
    """Pop the operands at `positions` in this order, and append their einsum by `equation`."""

    positions: tuple[int, ...]
    equation: str


@dataclass(frozen=True)
class Contraction:
    """`output += coefficient * einsum(inputs)`, broadcast over the axes that no input has."""

    coefficient: int
    inputs: tuple[View, ...]  # diagonals are taken before the first step
    steps: tuple[Step, ...]
    output: View
    result_shape: tuple[int, ...]  # by distinct subscript of `output`; 1 where it is broadcast


class RulePlanner:
    """Plans the contractions of one rule.

    The weight of a rule with `+` variables is one of the inputs. Any other weight is a scalar, by
    which the caller multiplies the result.
    """

    def __init__(
        self,
        rule: Rule,
        polynomial: RulePolynomial,
        hidden: Collection[str],
        signatures: Mapping[str, Sequence[str]],
        domains: Mapping[str, Mapping[str, int]],
    ) -> None:
        """`signatures` has each tensor's axis types, and `domains` each type's constant indices."""
        self.rule, self.polynomial, self.hidden = rule, polynomial, hidden
        self.signatures, self.domains = signatures, domains

    def plan_count(self) -> list[Contraction]:
        """Plan the polynomial's value, whose output is the scalar tensor named ""."""
        return [
            self._plan(coefficient, operands, Atom("", ()))
            for operands, coefficient in self.polynomial.monomials.items()
        ]

    def plan_messages(self) -> list[Contraction]:
        """Plan the gradient by the hidden tensors, which is the mean-field message."""
        return [self._plan(*derivative) for derivative in self._iter_derivatives()]

    def plan_weight_gradient(self) -> list[Contraction]:
        """Plan the gradient, by a `+` rule's weights, of the sum of messages times `DIRECTION`."""
        contractions = []
        for coefficient, others, atom in self._iter_derivatives():
            [weight] = [other for other in others if other.predicate.startswith(WEIGHT)]
            inputs = [other for other in others if other is not weight]
            inputs.append(Atom(DIRECTION + atom.predicate, atom.arguments))
            contractions.append(self._plan(coefficient, inputs, weight))
        return contractions

    def _iter_derivatives(self) -> Iterator[tuple[int, tuple[Atom, ...], Atom]]:
        for operands, coefficient in self.polynomial.monomials.items():
            for atom in dict.fromkeys(operands):
                if atom.predicate in self.hidden:
                    index = operands.index(atom)
                    others = operands[:index] + operands[index + 1 :]
                    yield coefficient * operands.count(atom), others, atom

    def _plan(self, coefficient: int, inputs: Sequence[Atom], output: Atom) -> Contraction:
        letters: dict[Term, str] = {}
        sizes: dict[str, int] = {}

        def create_view(atom: Atom) -> View:
            indices: list[int | None] = []
            subscripts = ""
            for axis, term in enumerate(atom.arguments):
                domain = self.domains[self.signatures[atom.predicate.removeprefix(DIRECTION)][axis]]
                indices.append(domain[term.name] if isinstance(term, Constant) else None)
                if isinstance(term, Variable):
                    subscripts += letters.setdefault(term, ascii_letters[len(letters)])
                    sizes[letters[term]] = len(domain)
            return View(atom.predicate, tuple(indices), subscripts)

        views = tuple(map(create_view, inputs))
        bound = set(sizes)
        output_view = create_view(output)
        output_letters = deduplicate_subscripts(output_view.subscripts)
        steps = _order_steps(
            tuple(deduplicate_subscripts(view.subscripts) for view in views),
            "".join(letter for letter in output_letters if letter in bound),
            tuple(sizes.items()),
        )
        shape = tuple(sizes[letter] if letter in bound else 1 for letter in output_letters)
        return Contraction(coefficient, views, steps, output_view, shape)


def deduplicate_subscripts(subscripts: str) -> str:
    return "".join(dict.fromkeys(subscripts))


@lru_cache(maxsize=4096)
def _order_steps(
    inputs: tuple[str, ...], output: str, sizes: tuple[tuple[str, int], ...]
) -> tuple[Step, ...]:
    import opt_einsum

    if not inputs:
        return ()
    size_of = dict(sizes)
    shapes = [tuple(size_of[letter] for letter in subscripts) for subscripts in inputs]
    _, path = opt_einsum.contract_path(
        f"{','.join(inputs)}->{output}",
        *shapes,
        shapes=True,
        optimize="optimal" if len(inputs) <= 4 else "greedy",
    )
    return tuple(Step(tuple(step[0]), step[2]) for step in path.contraction_list)
