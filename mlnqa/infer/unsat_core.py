"""Extraction of a minimal unsatisfiable subset of hard rules and facts, by QuickXplain."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mlnqa.errors import UnsatisfiableError
from mlnqa.ground.database import Database
from mlnqa.ground.mutex_groups import format_declaration
from mlnqa.infer.base import Budget, MapResult
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.cutting_planes import solve_lazily
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.options import SolverOptions
from mlnqa.logic import format_atom
from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.syntax import Atom, Count, Formula, Gate, Not, Program, find_atoms
from mlnqa.logic.weights import Weights

_TIME_LIMIT_SECONDS = 20.0  # after this, the core is reported without further minimization
_MAX_LISTED_CONSTRAINTS = 25

# A hard rule's index, a predicate whose `!` or `?` is meant, or a predicate and one of its facts.
_Constraint = int | str | tuple[str, int]


def check_satisfiable(compiled: CompiledNetwork, result: MapResult) -> None:
    """Raise `UnsatisfiableError` for the first example without a feasible assignment."""
    database = compiled.network.mutex_groups.database
    for example in compiled.find_unsatisfiable(result)[:1]:
        raise build_unsatisfiable_error(database.program, database.evidence, int(example))


def build_unsatisfiable_error(
    program: Program, evidence: Evidence, example: int
) -> UnsatisfiableError:
    """Return the error that lists a minimal unsatisfiable core of `example`."""
    extractor = _CoreExtractor(program, evidence.example(example))
    core = extractor.minimize_core([], extractor.constraints, False)
    lines = [
        f"    {extractor.describe(constraint)}" for constraint in core[:_MAX_LISTED_CONSTRAINTS]
    ]
    if len(core) > _MAX_LISTED_CONSTRAINTS:
        lines.append(f"    and {len(core) - _MAX_LISTED_CONSTRAINTS:,} more")
    claim = (
        "these cannot all hold"
        if extractor.deadline.get_remaining_seconds()
        else "some of these cannot hold together"
    )
    heading = f"{evidence.examples[example]}: the hard rules are unsatisfiable; {claim}:"
    return UnsatisfiableError(
        "\n".join([heading, *lines]), hint="correct a fact, or give one of the rules a weight"
    )


class _CoreExtractor:
    def __init__(self, program: Program, evidence: Evidence) -> None:
        self.program, self.evidence, self.deadline = (
            program,
            evidence,
            Deadline(_TIME_LIMIT_SECONDS),
        )
        database = Database(program, evidence)
        types = {name for predicate in program.predicates.values() for name in predicate.types}
        self.members = {name: database.domain(name).rows for name in types}

        hard = [index for index, rule in enumerate(program.rules) if rule.hard]
        # Dropping an observed fact makes it false, which relaxes only negative occurrences.
        signs = {
            use for index in hard for use in _iter_polarities(program.rules[index].formula, True)
        }
        domains = {
            a.predicate for p in program.hidden if p.where for a in find_atoms(p.where.formula)
        }
        guards = {name for name, _ in signs if (name, True) not in signs} - domains
        self.removable = guards | {predicate.name for predicate in program.hidden}
        self.constraints: list[_Constraint] = [
            *hard,
            *(p.name for p in program.hidden if p.exclusive),
        ]
        for name, facts in evidence.facts.items():
            if name in self.removable:
                self.constraints += [(name, row) for row in range(len(facts.values))]

    def minimize_core(
        self, background: list[_Constraint], candidates: list[_Constraint], test: bool
    ) -> list[_Constraint]:
        """Return a minimal subset of `candidates` that conflicts with `background`."""
        if not self.deadline.get_remaining_seconds():
            return candidates
        if test and not self.is_satisfiable(background):
            return []
        if len(candidates) <= 1:
            return candidates
        front, back = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        back = self.minimize_core(background + front, back, True)
        return self.minimize_core(background + back, front, bool(back)) + back

    def is_satisfiable(self, background: list[_Constraint]) -> bool:
        kept = set(background)
        predicates = {
            name: predicate if name in kept else replace(predicate, exclusive=())
            for name, predicate in self.program.predicates.items()
        }
        rules = tuple(rule for index, rule in enumerate(self.program.rules) if index in kept)
        facts = dict(self.evidence.facts)
        for name in self.removable & facts.keys():
            rows = [row for row in range(len(facts[name].values)) if (name, row) in kept]
            facts[name] = Facts(facts[name].rows[rows], facts[name].values[rows])
        compiled, result = solve_lazily(
            replace(self.program, predicates=predicates, rules=rules),
            replace(self.evidence, facts=facts, members=self.members),
            Weights(),
            SolverOptions().create_solver(),
            Budget(Deadline()),
        )
        return not len(compiled.find_unsatisfiable(result))

    def describe(self, constraint: _Constraint) -> str:
        if isinstance(constraint, int):
            rule = self.program.rules[constraint]
            return f"{rule.span.file}:{rule.span.line}: {rule.label}"
        if isinstance(constraint, str):
            declaration = self.program.predicates[constraint]
            span = declaration.span
            return (f"{span.file}:{span.line}: " if span else "") + format_declaration(declaration)
        name, row = constraint
        facts = self.evidence.facts[name]
        arguments = tuple(self.evidence.symbols.names[code] for code in facts.rows[row, 1:])
        sign = "!" if facts.values[row] == 0 else "?" if np.isnan(facts.values[row]) else ""
        return f"{self.evidence.span(name, row)}: {sign}{format_atom(name, arguments)}"


def _iter_polarities(formula: Formula, expected: bool) -> Iterator[tuple[str, bool]]:
    """Yield each predicate with the polarities that can make `formula` equal `expected`."""
    match formula:
        case Atom():
            yield formula.predicate, expected
        case Not():
            yield from _iter_polarities(formula.operand, not expected)
        case Gate() | Count():
            parts = formula.operands if isinstance(formula, Gate) else (formula.body,)
            capped = formula.max_count is not None and (
                isinstance(formula, Count) or formula.max_count < len(parts)
            )
            for part in parts:
                yield from _iter_polarities(part, expected) if formula.min_count > 0 else ()
                yield from _iter_polarities(part, not expected) if capped else ()
