"""The choice between grounding and first-order mean field, from estimated sizes."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import cache

import numpy as np

from mlnqa.ground.database import Database
from mlnqa.ground.query import MAX_GROUNDINGS
from mlnqa.infer.cutting_planes import find_zero_weight_rules
from mlnqa.infer.mean_field import polynomial
from mlnqa.infer.mean_field.execution import MAX_ELEMENTS
from mlnqa.logic import syntax
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.syntax import Atom, Comparison, Count, Formula, Gate, Not, Program, Rule, Variable
from mlnqa.logic.weights import Weights
from mlnqa.utils.arrays import FloatArray

MAX_GROUND_FACTORS = 5_000_000  # in one example
# With this many coupling rules, grounded inference and learning become slow at a smaller size.
MANY_RULES, MAX_GROUND_FACTORS_OF_MANY_RULES = 100, 300_000
MAX_DENSE_FACTORS_OF_MANY_RULES = 100_000  # in inference, from rules that are dense joins


def requires_mean_field(
    program: Program,
    evidence: Evidence,
    weights: Weights,
    implicit_rules: Collection[int],
    training: bool = False,
) -> bool:
    """Return whether an example is too large to ground, and mean field supports its rules."""
    skipped = set() if training else find_zero_weight_rules(program.rules, weights)
    candidates = [
        (rule, names)
        for index, rule in enumerate(program.rules)
        if index not in skipped and index not in implicit_rules
        if (names := _find_factor_variables(program, rule))
    ]
    get_bound = cache(lambda type_name: _bound_domain_size(program, evidence, type_name))
    bound = sum(math.prod(get_bound(rule.types[v]) for v in names) for rule, names in candidates)
    limit = MAX_GROUND_FACTORS_OF_MANY_RULES if len(candidates) > MANY_RULES else MAX_GROUND_FACTORS
    dense_limit = limit
    if any(rule.hard for rule, _ in candidates) or implicit_rules:
        limit = dense_limit = MAX_GROUNDINGS  # mean field handles hard rules poorly
    elif len(candidates) > MANY_RULES and not training:
        dense_limit = MAX_DENSE_FACTORS_OF_MANY_RULES
    if bound <= min(limit, dense_limit):
        return False
    statistics = _Statistics(program, evidence, training)
    counts = [statistics.estimate_factor_count(rule, names) for rule, names in candidates]
    total = np.sum(counts, axis=0)
    is_dense = np.array([_is_dense_join(program, *candidate) for candidate in candidates])
    if total.max(initial=0) <= limit and (is_dense @ counts).max(initial=0) <= dense_limit:
        return False
    return _supports_example(statistics, int(total.argmax()), skipped)


def _find_factor_variables(program: Program, rule: Rule) -> set[str]:
    """Return the variables that index the rule's factors; none if it has under 2 hidden atoms."""
    atoms = [
        atom
        for atom in polynomial.iter_unquantified_atoms(rule.formula)
        if program.predicates[atom.predicate].hidden
    ]
    return {
        term.name
        for atom in (atoms if len(set(atoms)) > 1 else ())
        for axis, term in enumerate(atom.arguments)
        if isinstance(term, Variable) and axis not in program.predicates[atom.predicate].exclusive
    }


def _is_dense_join(program: Program, rule: Rule, factor_variables: Collection[str]) -> bool:
    """Return whether `rule` joins 3 or more variables, and no evidence or domain restricts it."""
    atoms = list(polynomial.iter_unquantified_atoms(rule.formula))
    declarations = [program.predicates[atom.predicate] for atom in atoms]
    return (
        len(factor_variables) > max(2, *(len(atom.arguments) for atom in atoms))
        and not rule.factors
        and all(own.hidden and not own.where for own in declarations)
    )


def _bound_domain_size(program: Program, evidence: Evidence, type_name: str) -> int:
    """Return an upper bound for every example, from the range of the type's symbol codes."""
    columns = [
        facts.rows[:, column]
        for name, facts in evidence.facts.items()
        if name in program.predicates
        for column, other in enumerate(program.predicates[name].types, 1)
        if other == type_name
    ]
    if type_name in evidence.members:
        columns.append(evidence.members[type_name][:, 1])
    extremes = [int(code) for own in columns if len(own) for code in (own.min(), own.max())]
    code_count = max(extremes) - min(extremes) + 1 if extremes else 0
    return code_count + len(program.constants.get(type_name, ()))


def _supports_example(statistics: _Statistics, example: int, skipped: Collection[int]) -> bool:
    program, database = statistics.program, statistics.database
    atom_count = sum(statistics.count_tuples(own.types)[example] for own in program.hidden)
    domains = {}
    for type_name in {t for rule in program.rules for t in rule.types.values()}:
        rows = database.domain(type_name).rows
        domains[type_name] = [database.symbols.names[k] for k in rows[rows[:, 0] == example, 1]]
    try:
        for index in range(len(program.rules)):
            if index not in skipped:
                polynomial.expand_rule(program, index, domains)
    except polynomial.UnsupportedRuleError:
        return False
    return bool(atom_count <= MAX_ELEMENTS)


class _Statistics:
    """Cardinality estimates by example, which assume that conditions are independent."""

    def __init__(self, program: Program, evidence: Evidence, training: bool) -> None:
        self.program, self.evidence, self.training = program, evidence, training
        self.database = Database(program, evidence)
        self.zeros = np.zeros(len(evidence.examples))
        self.get_domain_size: Callable[[str], FloatArray] = cache(
            lambda name: self.zeros + self._count_rows(self.database.domain(name).rows[:, 0])
        )
        self.get_densities = cache(self._compute_densities)

    def count_tuples(self, types: Collection[str]) -> FloatArray:
        return math.prod(map(self.get_domain_size, types), start=self.zeros + 1)

    def estimate_factor_count(self, rule: Rule, factor_variables: Collection[str]) -> FloatArray:
        """Estimate the substitutions of `factor_variables` that have an undetermined grounding."""
        count = self.count_tuples([rule.types[name] for name in factor_variables])
        for atom in set(polynomial.iter_unquantified_atoms(rule.formula)):
            if where := self.program.predicates[atom.predicate].where:
                count = count * self._estimate_truth(where.formula, where.types)[0]
        true, false = self._estimate_truth(rule.formula, rule.types)
        open_fraction = np.maximum(1 - true - false, 0)
        for factor in rule.factors:
            open_fraction = open_fraction * self.get_densities(factor.predicate)[0]
        others = set(syntax.find_free_variables(rule.formula)) - set(factor_variables)
        multiplicity = self.count_tuples([rule.types[name] for name in others])
        return count * np.minimum(open_fraction * multiplicity, 1)

    def _count_rows(self, examples: np.ndarray) -> np.ndarray:
        return np.bincount(examples, minlength=len(self.zeros))

    def _compute_densities(self, predicate: str) -> tuple[FloatArray, FloatArray]:
        declaration, facts = self.program.predicates[predicate], self.evidence.facts.get(predicate)
        true = false = self.zeros
        if facts is not None and not (declaration.hidden and self.training):
            size = np.maximum(self.count_tuples(declaration.types), 1)
            true = self._count_rows(facts.rows[np.abs(facts.values) > 0, 0]) / size
            false = self._count_rows(facts.rows[facts.values == 0, 0]) / size
        return true, false if declaration.hidden else 1 - true

    def _estimate_truth(
        self, formula: Formula, types: Mapping[str, str]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the fractions of substitutions for which the evidence makes it true and false."""
        match formula:
            case Atom():
                return self.get_densities(formula.predicate)
            case Not():
                false, true = self._estimate_truth(formula.operand, types)
                return true, false
            case Comparison("=" | "!="):
                sizes = [
                    self.get_domain_size(types[v]) for v in syntax.find_free_variables(formula)
                ]
                equal = 1 / np.max([self.zeros + 1, *sizes], axis=0)
                return (equal, 1 - equal) if formula.operator == "=" else (1 - equal, equal)
            case Comparison():
                return self.zeros + 0.5, self.zeros + 0.5
            case Gate(operands, min_count, max_count) if 0 < len(operands) <= max_count:
                parts = np.array([self._estimate_truth(operand, types) for operand in operands])
                if min_count == len(operands):
                    return parts[:, 0].prod(axis=0), 1 - (1 - parts[:, 1]).prod(axis=0)
                if min_count == 1:
                    return 1 - (1 - parts[:, 0]).prod(axis=0), parts[:, 1].prod(axis=0)
            case Count(variables, body, 1, None):
                count = self.count_tuples([types[name] for name in variables])
                true, false = self._estimate_truth(body, types)
                return 1 - (1 - true) ** count, false**count
        return self.zeros, self.zeros
