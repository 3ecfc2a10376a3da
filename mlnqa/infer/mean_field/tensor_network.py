"""One example as tensors: domains, evidence, weights and the planners of its rules."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import DataError, RuleError, UnsatisfiableError
from mlnqa.ground.database import Database
from mlnqa.ground.query import Query, split_conjuncts
from mlnqa.infer.mean_field import polynomial
from mlnqa.infer.mean_field.execution import (
    SparseTensor,
    Tensor,
    check_element_count,
    run_contractions,
)
from mlnqa.infer.mean_field.plan import Contraction, RulePlanner
from mlnqa.logic import format_atom
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.syntax import Declaration, Formula, Program, Rule, find_free_variables
from mlnqa.logic.weights import Weights
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, as_int32

MIN_SPARSE_ELEMENTS = 250_000
MAX_SPARSE_DENSITY = 0.03

type Arrays = dict[str, FloatArray]  # by tensor name


@dataclass(frozen=True)
class StateSpace:
    """The allowed states of a hidden predicate's mutex groups, which extend along `axes`."""

    axes: tuple[int, ...]
    allowed: BoolArray  # by atom: it may be true
    empty_allowed: BoolArray  # by group, with `axes` of length 1: all its atoms may be false

    def sum_groups(self, values: FloatArray | BoolArray) -> FloatArray:
        return np.sum(values, self.axes, keepdims=True, dtype=float)

    def normalize(self, logits: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each atom's probability, and each group's log partition function."""
        logits = np.where(self.allowed, logits, -np.inf)
        empty_logits = np.where(self.empty_allowed, 0.0, -np.inf)
        shift = np.maximum(logits.max(self.axes, keepdims=True, initial=-np.inf), empty_logits)
        mass = np.exp(logits - shift)
        total = self.sum_groups(mass) + np.exp(empty_logits - shift)
        return mass / total, np.log(total) + shift


class TensorNetwork:
    """The single example of `evidence`, under the rules not in `skipped_rules`."""

    def __init__(
        self, program: Program, evidence: Evidence, skipped_rules: Collection[int] = ()
    ) -> None:
        self.program, self.evidence = program, evidence
        self.database = database = Database(program, evidence)
        self.signatures = {name: own.types for name, own in program.predicates.items()}
        self.codes: dict[str, IntArray] = {}  # by type: the symbol at each index of an axis
        for type_name in dict.fromkeys(t for types in self.signatures.values() for t in types):
            self._add_domain(type_name)
        for type_name in {t for rule in program.rules for t in rule.types.values()} - {*self.codes}:
            self._add_domain(type_name)
        self.domains = {
            type_name: {database.symbols.names[code]: k for k, code in enumerate(codes.tolist())}
            for type_name, codes in self.codes.items()
        }
        self.shapes = {own.name: self.get_shape(own.types) for own in program.hidden}
        check_element_count([sum(map(math.prod, self.shapes.values()))])
        self.tensors: dict[str, Tensor] = {}
        for type_name, codes in self.codes.items():
            self._add_tensor(polynomial.ONES + type_name, (type_name,), codes[:, None])
        for declaration in program.predicates.values():
            if not declaration.hidden:
                self._add_tensor(declaration.name, declaration.types, *self._get_facts(declaration))
            elif where := declaration.where:
                name, parameters = polynomial.WHERE + declaration.name, declaration.parameters
                types = {**where.types, **dict(zip(parameters, declaration.types, strict=True))}
                rule = Rule(where.formula, where.text, where.span, types=types)
                self._add_condition(name, rule, where.formula, parameters)
        self.planners: dict[int, RulePlanner] = {}
        names = {type_name: list(domain) for type_name, domain in self.domains.items()}
        for rule_index, rule in enumerate(program.rules):
            if rule_index not in skipped_rules:
                expanded = polynomial.expand_rule(program, rule_index, names)
                for name, formula in expanded.conditions.items():
                    self._add_condition(name, rule, formula, find_free_variables(formula))
                weight_types = tuple(rule.types[name] for name in rule.plus)
                self.signatures[f"{polynomial.WEIGHT}{rule_index}"] = weight_types
                self.planners[rule_index] = RulePlanner(
                    rule, expanded, self.shapes, self.signatures, self.domains
                )
        self.messages = {index: own.plan_messages() for index, own in self.planners.items()}
        self.hard_rules = [index for index in self.planners if program.rules[index].hard]

    def get_shape(self, types: Iterable[str]) -> tuple[int, ...]:
        return tuple(len(self.codes[type_name]) for type_name in types)

    def create_zeros(self) -> Arrays:
        return {name: np.zeros(shape) for name, shape in self.shapes.items()}

    def get_where_mask(self, predicate: str) -> BoolArray:
        mask = self.tensors.get(polynomial.WHERE + predicate)
        if mask is None:
            return np.ones(self.shapes[predicate], bool)
        return np.asarray((mask.to_dense() if isinstance(mask, SparseTensor) else mask) > 0)

    def decode_indices(self, types: Sequence[str], indices: IntArray) -> NDArray[np.int32]:
        """Return the symbol codes of `indices`, which has one column for each of `types`."""
        codes = np.empty(indices.shape, np.int32)
        for axis, type_name in enumerate(types):
            codes[:, axis] = self.codes[type_name][indices[:, axis]]
        return codes

    def scatter_values(
        self, types: Sequence[str], rows: IntArray, values: FloatArray, default: float
    ) -> FloatArray:
        """Return a dense tensor with `values` at the symbol codes `rows`, and else `default`."""
        sparse = self._create_sparse(types, rows, values)
        dense = np.full(check_element_count(sparse.shape), default)
        dense[sparse.flatten_coordinates(range(len(types)))] = sparse.values
        return dense.reshape(sparse.shape)

    def build_truth(self, predicate: str, default: float) -> FloatArray:
        """Return 1, 0 or NaN (unknown) for each atom; an unlisted one gets `default`."""
        declaration = self.program.predicates[predicate]
        truth = self.scatter_values(declaration.types, *self._get_facts(declaration), default)
        for row in self.decode_indices(
            declaration.types, np.argwhere((truth == 1) & ~self.get_where_mask(predicate))[:1]
        ):
            atom = format_atom(predicate, tuple(self.database.symbols.names[k] for k in row))
            fact_index = (self._get_facts(declaration)[0] == row).all(axis=1).argmax()
            raise DataError(
                f"{atom} is given as true, but lies outside the `where` domain of {predicate}",
                self.evidence.span(predicate, int(fact_index)),
            )
        return truth

    def build_state_space(self, predicate: str, truth: FloatArray | None = None) -> StateSpace:
        """Return the states of `predicate` that agree with `truth`, where that is not NaN."""
        declaration, exists = self.program.predicates[predicate], self.get_where_mask(predicate)
        truth = np.full(exists.shape, np.nan) if truth is None else truth
        axes = declaration.exclusive
        true_counts = np.sum(truth == 1, axes, keepdims=True)
        required = np.any(exists, axes, keepdims=True) & bool(axes and declaration.required)
        allowed = exists & np.where(true_counts > 0, truth == 1, truth != 0)
        if np.any((true_counts > 1) | (required & ~np.any(allowed, axes, keepdims=True))):
            raise UnsatisfiableError(
                f"{self.evidence.examples[0]}: the facts of {predicate} violate its `!` or `?`",
                declaration.span,
            )
        return StateSpace(axes, allowed, (true_counts == 0) & ~required)

    def build_weights(
        self, weights: Weights, default: float | None = None
    ) -> dict[int, FloatArray]:
        """Return each soft rule's weights, with an axis for each `+` variable."""
        tensors, codes = {}, self.database.symbols.codes
        translated = as_int32([codes.get(name, -1) for name in weights.symbols.names])
        for rule_index in self.planners:
            rule = self.program.rules[rule_index]
            if rule.hard:
                continue
            types = [rule.types[name] for name in rule.plus]
            if (learned := weights.rules.get(rule_index)) is not None:
                keys = translated[learned.keys]
                tensors[rule_index] = self.scatter_values(types, keys, learned.values, 0.0)
            elif (value := default if rule.weight is None else rule.weight) is not None:
                check_element_count(self.get_shape(types))
                tensors[rule_index] = np.full(self.get_shape(types), value, float)
            else:
                hint = "write a weight before it, or learn the weights with `mlnqa train`"
                raise RuleError("this rule has no weight", rule.span, hint)
        return tensors

    def add_contractions(
        self,
        contractions: Mapping[int, Sequence[Contraction]],
        weights: Mapping[int, FloatArray],
        probabilities: Arrays,
        outputs: Arrays,
    ) -> Arrays:
        """Add the weighted `contractions` of the rules in `weights` to `outputs`, and return it."""
        tensors = {**self.tensors, **probabilities}
        for rule_index, weight in weights.items():
            tensors[f"{polynomial.WEIGHT}{rule_index}"] = weight
            scale = 1.0 if weight.ndim else float(weight)
            try:
                run_contractions(contractions[rule_index] if scale else (), tensors, outputs, scale)
            except polynomial.UnsupportedRuleError as error:
                rule, hint = self.program.rules[rule_index], "use fewer variables in this rule"
                raise polynomial.UnsupportedRuleError(error.message, rule.span, hint) from None
        return outputs

    def find_violated_rule(self, probabilities: Arrays, tolerance: float) -> Rule | None:
        """Return a hard rule whose expected count of violations exceeds `tolerance`."""
        for index in self.hard_rules:
            count: Arrays = {"": np.zeros(())}
            contractions = {index: self.planners[index].plan_count()}
            self.add_contractions(contractions, {index: np.ones(())}, probabilities, count)
            if count[""] > tolerance:
                return self.program.rules[index]
        return None

    def _add_domain(self, type_name: str) -> None:
        codes = self.database.domain(type_name).rows[:, 1]
        self.codes[type_name] = codes[np.argsort(self.database.compute_sort_keys(type_name, codes))]

    def _get_facts(self, declaration: Declaration) -> tuple[IntArray, FloatArray]:
        if facts := self.evidence.facts.get(declaration.name):
            return facts.rows[:, 1:], facts.values
        return np.empty((0, len(declaration.types)), np.int32), np.empty(0)

    def _create_sparse(
        self, types: Sequence[str], rows: IntArray, values: FloatArray
    ) -> SparseTensor:
        """Convert symbol codes to indices, dropping the rows outside the domains of `types`."""
        coordinates = np.empty(rows.shape, np.int32)
        for axis, type_name in enumerate(types):
            index_of = np.full(len(self.database.symbols) + 1, -1)  # the last is for the code -1
            index_of[self.codes[type_name]] = np.arange(len(self.codes[type_name]))
            coordinates[:, axis] = index_of[rows[:, axis]]
        inside = (coordinates >= 0).all(axis=1)
        return SparseTensor(coordinates[inside], values[inside], self.get_shape(types))

    def _add_tensor(
        self, name: str, types: tuple[str, ...], rows: IntArray, values: FloatArray | None = None
    ) -> None:
        tensor = self._create_sparse(types, rows, np.ones(len(rows)) if values is None else values)
        size = math.prod(tensor.shape)
        is_sparse = size >= MIN_SPARSE_ELEMENTS and len(rows) <= MAX_SPARSE_DENSITY * size
        self.signatures[name] = types
        self.tensors[name] = tensor if is_sparse else tensor.to_dense()

    def _add_condition(
        self, name: str, rule: Rule, formula: Formula, variables: Sequence[str]
    ) -> None:
        query = Query(self.database, rule)
        found = query.extend(self.database.start, variables, split_conjuncts(formula))
        types = tuple(rule.types[variable] for variable in variables)
        self._add_tensor(name, types, found.rows[:, found.columns(variables)])
