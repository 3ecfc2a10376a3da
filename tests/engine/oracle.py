"""A brute-force oracle, independent of the engine: enumerates substitutions and worlds."""

import itertools
import operator

import numpy as np

from mlnqa.logic.syntax import (
    Arithmetic,
    Atom,
    Comparison,
    Constant,
    Gate,
    Not,
    find_free_variables,
)

OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "*": operator.mul,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
}


class Oracle:
    """`scores` has the score of each world; bit k of a world's number is the truth of atom k."""

    def __init__(self, program, evidence, weights, example=0, given=True):
        self.program = program
        names = evidence.symbols.names
        self.facts = {
            (name, tuple(names[code] for code in row[1:])): value
            for name, facts in evidence.facts.items()
            for row, value in zip(facts.rows.tolist(), facts.values.tolist(), strict=True)
            if row[0] == example
        }
        self.domains = {
            kind: set(program.constants.get(kind, ()))
            for predicate in program.predicates.values()
            for kind in predicate.types
        }
        for name, arguments in self.facts:
            for kind, argument in zip(program.predicates[name].types, arguments, strict=True):
                self.domains[kind].add(argument)

        self.truth = {}
        self.atoms = [
            (predicate.name, arguments)
            for predicate in program.hidden
            for arguments in self.choices(predicate.types)
            if not predicate.where
            or self.holds(
                predicate.where.formula,
                predicate.where,
                dict(zip(predicate.parameters, arguments, strict=True)),
            )
        ]
        assert len(self.atoms) <= 20
        worlds = np.arange(1 << len(self.atoms))
        self.truth = {atom: worlds >> k & 1 == 1 for k, atom in enumerate(self.atoms)}
        self.scores = np.zeros(len(worlds))
        self.add_rules(weights)
        self.add_exclusions()
        for atom, value in self.facts.items():
            if given and atom in self.truth and not np.isnan(value):
                self.scores[self.truth[atom] != bool(value)] = -np.inf

    def choices(self, kinds):
        return itertools.product(*(sorted(self.domains[kind]) for kind in kinds))

    def add_rules(self, weights):
        learned = {(rule, key): value for rule, key, value in weights.items()}
        for number, rule in enumerate(self.program.rules):
            variables = find_free_variables(Gate((rule.formula, *rule.factors), 0, 0))
            for values in self.choices(rule.types[name] for name in variables):
                binding = dict(zip(variables, values, strict=True))
                if not self.exists(rule.formula, binding):
                    continue
                true = np.broadcast_to(self.holds(rule.formula, rule, binding), self.scores.shape)
                if rule.hard:
                    self.scores[~true] = -np.inf
                    continue
                weight = rule.weight
                if number in weights.rules:
                    weight = learned.get((number, tuple(binding[v] for v in rule.plus)), 0.0)
                for factor in rule.factors:
                    weight *= self.facts.get(self.ground(factor, binding), 0.0)
                self.scores += weight * true

    def add_exclusions(self):
        counts = {}
        for name, arguments in self.atoms:
            if marked := self.program.predicates[name].exclusive:
                key = name, tuple(a for k, a in enumerate(arguments) if k not in marked)
                counts[key] = counts.get(key, 0) + self.truth[name, arguments]
        for (name, _), count in counts.items():
            self.scores[(count > 1) | (count < self.program.predicates[name].required)] = -np.inf

    def value(self, term, binding):
        if isinstance(term, Arithmetic):
            left, right = (int(self.value(side, binding)) for side in (term.left, term.right))
            return str(OPERATORS[term.operator](left, right))
        return term.name if isinstance(term, Constant) else binding[term.name]

    def ground(self, atom, binding):
        return atom.predicate, tuple(self.value(term, binding) for term in atom.arguments)

    def exists(self, formula, binding):
        if isinstance(formula, Atom) and self.program.predicates[formula.predicate].hidden:
            return self.ground(formula, binding) in self.truth
        if isinstance(formula, Not):
            return self.exists(formula.operand, binding)
        if isinstance(formula, Gate):
            return all(self.exists(operand, binding) for operand in formula.operands)
        return True

    def holds(self, formula, rule, binding):
        if isinstance(formula, Atom):
            atom = self.ground(formula, binding)
            return self.truth[atom] if atom in self.truth else np.bool_(self.facts.get(atom) == 1)
        if isinstance(formula, Not):
            return ~self.holds(formula.operand, rule, binding)
        if isinstance(formula, Comparison):
            sides = [self.value(side, binding) for side in (formula.left, formula.right)]
            if formula.operator not in ("=", "!="):
                order = [own for own in self.program.lists.values() if sides[0] in own]
                sides = map(order[0].index if order else int, sides)
            return np.bool_(OPERATORS[formula.operator](*sides))
        if isinstance(formula, Gate):
            parts = [self.holds(operand, rule, binding) for operand in formula.operands]
        else:
            bindings = [
                {**binding, **dict(zip(formula.variables, values, strict=True))}
                for values in self.choices(rule.types[name] for name in formula.variables)
            ]
            parts = [
                self.holds(formula.body, rule, inner)
                for inner in bindings
                if self.exists(formula.body, inner)
            ]
        count = sum(parts, np.int64(0))
        return (count >= formula.min_count) & (
            formula.max_count is None or count <= formula.max_count
        )

    def score(self, true_atoms):
        return self.scores[sum(1 << self.atoms.index(atom) for atom in true_atoms)]

    def marginals(self):
        mass = np.exp(self.scores - self.scores.max())
        return {atom: mass[true].sum() / mass.sum() for atom, true in self.truth.items()}


def decode_atoms(evidence, predicate, rows, example=0):
    """Return the rows of `example` as atoms, with their row indices."""
    names = evidence.symbols.names
    return {
        (predicate, tuple(names[code] for code in row[1:])): index
        for index, row in enumerate(rows.tolist())
        if row[0] == example
    }


def get_true_atoms(program, evidence, solution, example=0):
    return {
        atom
        for predicate in program.hidden
        for atom in decode_atoms(
            evidence, predicate.name, solution.get_true_atoms(predicate.name), example
        )
    }


def get_values_by_atom(program, evidence, read, example=0):
    """`read(predicate)` gives rows and values."""
    actual = {}
    for predicate in program.hidden:
        rows, values = read(predicate.name)
        for atom, index in decode_atoms(evidence, predicate.name, rows, example).items():
            actual[atom] = values[index]
    return actual
