"""The groundings of one rule that the evidence does not determine.

Groundings that differ only in variables absent from all hidden atoms, such as `w` in `word(i, +w)
=> label(i, j, +l)`, are first aggregated into a sparse feature vector. That vector is then joined
with the hidden atoms, so the cost is O(words + pairs), not O(words * pairs).
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlnqa.ground.database import Bindings, JoinSource, Relation
from mlnqa.ground.hash_index import HashIndex, counting_sort, group_by_multiset, hash_rows
from mlnqa.ground.plan import Plan, Planner
from mlnqa.ground.query import Query
from mlnqa.logic import syntax
from mlnqa.logic.syntax import Atom, Comparison, Formula, Gate, Not, Variable, find_free_variables
from mlnqa.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    as_int32,
    compute_offsets,
    concatenate_ranges,
)

_EDGE_SAMPLE_SIZE = 1024


@dataclass(frozen=True)
class SparseFeatures:
    """Sparse feature vectors in CSR format. An entry is a weight key and its multiplier."""

    contexts: JoinSource  # maps bindings of the variables shared with hidden atoms to a vector
    keys: IntArray  # the symbols of the joined + variables
    starts: IntArray
    entry_key: IntArray
    entry_value: FloatArray

    def __len__(self) -> int:
        return len(self.starts) - 1


class Groundings:
    def __init__(
        self,
        planner: Planner,
        plan: Plan,
        cache: dict[object, SparseFeatures],
        extra: Sequence[JoinSource] = (),
        join_cache: dict[object, Bindings] | None = None,
    ) -> None:
        """`cache` and `join_cache` share feature vectors and bindings between rules."""
        self.planner, self.plan, self.rule = planner, plan, plan.rule
        self.query = Query(planner.database, plan.rule)
        self.joined_plus = tuple(name for name in plan.rule.plus if name not in plan.lifted)
        self.joined_factors = tuple(
            atom
            for atom in self.rule.factors
            if set(plan.lifted).isdisjoint(find_free_variables(atom))
        )
        self.lifted_factors = [a for a in self.rule.factors if a not in self.joined_factors]

        variable_names = (
            name
            for part in (*plan.mutex_groups, plan.formula)
            for name in find_free_variables(part)
        )
        shared = [name for name in dict.fromkeys(variable_names) if name not in plan.lifted]
        private = {*find_free_variables(plan.rule.formula)} - {*shared, *plan.lifted}
        private_conditions = [c for c in plan.conditions if private & set(find_free_variables(c))]
        aggregated_variables = private.union(
            self.joined_plus, *map(find_free_variables, (*private_conditions, *self.joined_factors))
        )
        inner = tuple(
            c for c in plan.conditions if set(find_free_variables(c)) <= aggregated_variables
        )
        context = tuple(name for name in shared if name in aggregated_variables)

        # Rules for different hidden predicates often share a condition, so cache its vectors.
        types = tuple((name, self.rule.types[name]) for name in sorted(aggregated_variables))
        counted = any(isinstance(node, syntax.Count) for c in inner for node in syntax.walk(c))
        key = plan.rule.text if counted else "", types, inner, self.joined_factors, self.joined_plus
        if (key, context) not in cache:
            cache[key, context] = self._aggregate_features(
                sorted(aggregated_variables), inner, context
            )
        self.features = cache[key, context]

        sources = [
            planner.database.source(mutex_group, _format_id_variable(mutex_group))
            for mutex_group in plan.mutex_groups
        ]
        outer = [condition for condition in plan.conditions if condition not in inner]
        join_cache = {} if join_cache is None or extra else join_cache
        parts: list[Iterable[object]] = [shared, outer, plan.mutex_groups, self.rule.types.items()]
        join_key = key, context, *map(frozenset, parts)
        if join_key not in join_cache:
            join_cache[join_key] = self.query.extend(
                planner.database.start, shared, outer, [self.features.contexts, *extra, *sources]
            )
        self.bindings = join_cache[join_key]

    def _aggregate_features(
        self, variables: list[str], conditions: tuple[Formula, ...], context: tuple[str, ...]
    ) -> SparseFeatures:
        database, factors = self.planner.database, self.joined_factors
        sources = [database.source(atom, f"#fact {k}") for k, atom in enumerate(factors)]
        found = self.query.extend(database.start, variables, conditions, sources)
        values = np.ones(len(found))
        for k, atom in enumerate(factors if len(found) else ()):
            values *= database.evidence.facts[atom.predicate].values[found[f"#fact {k}"]]
        keys = HashIndex(found.rows, found.columns(self.joined_plus))
        contexts, owner = found.project_distinct(context)
        # Deduplicate the vectors, so that identical tables can be shared.
        equal = group_by_multiset(
            owner, hash_rows(keys.group, values.view(np.uint64)), len(contexts)
        )
        starts, order = counting_sort(owner, len(contexts))
        sizes = np.diff(starts)[equal.first]
        entries = order[concatenate_ranges(starts[equal.first], sizes)]
        contexts = contexts.add("#features", equal.group)
        source = JoinSource(Relation(contexts.rows), {n: k for k, n in enumerate(contexts.names)})
        return SparseFeatures(
            source, keys.keys(), compute_offsets(sizes), keys.group[entries], values[entries]
        )

    @cached_property
    def labels(self) -> dict[str, IntArray]:
        """The domain of each lifted variable, with + variables last."""
        order = sorted(self.plan.lifted, key=lambda name: name in self.rule.plus)
        closed = self.planner.database.get_closed_domain
        return {name: np.asarray(closed(self.rule.types[name]), np.int32) for name in order}

    @cached_property
    def width(self) -> int:
        """The number of weights per key: one per combination of lifted + variables."""
        return int(np.prod([len(self.labels[v]) for v in self.labels if v in self.rule.plus]))

    def weight_keys(self) -> IntArray:
        """Return the symbols of the rule's + variables for each weight."""
        lifted = [name for name in self.labels if name in self.rule.plus]
        choices = _build_product([self.labels[name] for name in lifted])
        keys = self.features.keys
        rows = np.empty((len(keys), self.width, len(self.rule.plus)), np.int32)
        for column, name in enumerate(self.rule.plus):
            if name in lifted:
                rows[:, :, column] = choices[:, lifted.index(name)]
            else:
                rows[:, :, column] = keys[:, self.joined_plus.index(name), None]
        return rows.reshape(len(keys) * self.width, len(self.rule.plus))

    @cached_property
    def substitution_count(self) -> int:
        """The number of substitutions for the lifted variables."""
        return math.prod(map(len, self.labels.values()))

    def count_multiplicities(self) -> IntArray:
        """Return the number of groundings that each row of `bindings` represents."""
        return np.diff(self.features.starts)[self.bindings["#features"]] * self.substitution_count

    def estimate_occurrences_and_edges(self, is_open: BoolArray) -> tuple[int, int]:
        """Estimate how often a row names a mutex group that `is_open`, and the resulting edges.

        Large tables are sampled. A row with one open group has no edge.
        """
        atoms, step = self.plan.mutex_groups, len(self.bindings) // _EDGE_SAMPLE_SIZE
        if not (step and atoms):
            return len(self.bindings) * len(atoms), 0
        groups = [self.bindings[_format_id_variable(atom)][::step] for atom in atoms]
        arities = is_open[np.array(groups)].sum(axis=0)
        relations = self.planner.database.relations
        scope_count = math.prod(len(relations[atom.predicate].rows) for atom in atoms)
        edge_count = min(step * int(arities[arities > 1].sum()), scope_count * len(atoms))
        return step * int(arities.sum()), edge_count

    @cached_property
    def group_atoms(self) -> list[Atom]:
        """Sorted, so that rules over the same atoms have equal `mutex_groups`."""
        hidden = self.planner.list_hidden_atoms(self.plan.formula)
        return sorted(set(map(self.planner.mutex_groups.get_group_atom, hidden)), key=repr)

    @cached_property
    def mutex_groups(self) -> IntArray:
        """The mutex groups in each row's scope; -1 for one outside a quantifier's domain."""
        table = np.empty((len(self.bindings), len(self.group_atoms)), np.int32)
        for column, mutex_group in enumerate(self.group_atoms):
            if mutex_group in self.plan.mutex_groups:
                table[:, column] = self.bindings[_format_id_variable(mutex_group)]
            else:
                table[:, column] = self.query.find_row_ids(mutex_group, self.bindings)
        return table

    @cached_property
    def _case_parts(self) -> list[Formula]:
        """The observed subformulas, and the hidden atoms whose label is not lifted."""
        labelled = [
            atom
            for atom in self.planner.list_hidden_atoms(self.plan.formula)
            if isinstance(term := self.planner.mutex_groups.get_value_term(atom), Variable)
            and term.name not in self.plan.lifted
        ]
        observed = self.planner.list_observed_subformulas(self.plan.formula, self.plan.lifted)
        return [*observed, *dict.fromkeys(labelled)]

    @cached_property
    def cases(self) -> IntArray:
        """By row: the truth value of each observed subformula, then each non-lifted label.

        With lifted factors, a last column has the index of the example's row of multipliers.
        """
        column_count = len(self._case_parts) + bool(self.lifted_factors)
        table = np.empty((len(self.bindings), column_count), np.int32)
        if self.lifted_factors:
            table[:, -1] = self._multipliers[1][self.bindings[""]]
        for column, part in enumerate(self._case_parts):
            if isinstance(part, Atom) and part.predicate in self.planner.mutex_groups.by_predicate:
                table[:, column] = self.values(part, self.bindings)
            else:
                table[:, column] = self.query.evaluate_formula(part, self.bindings)
        return table

    @cached_property
    def _multipliers(self) -> tuple[FloatArray, IntArray]:
        """Distinct rows of the lifted factors' product by substitution, and each example's row."""
        database = self.planner.database
        examples = np.arange(database.count, dtype=np.int32)
        bindings = Bindings(("", *self.labels), _build_product([examples, *self.labels.values()]))
        values = np.ones(len(bindings))
        for atom in self.lifted_factors:
            fact_values = np.append(database.evidence.facts[atom.predicate].values, 0.0)
            values *= fact_values[self.query.find_row_ids(atom, bindings)]
        hashes = hash_rows(
            as_int32(np.arange(len(values)) % self.substitution_count), values.view(np.uint64)
        )
        equal = group_by_multiset(as_int32(bindings[""]), hashes, len(examples))
        return values.reshape(len(examples), -1)[equal.first], equal.group

    def get_multipliers(self, cases: IntArray) -> FloatArray:
        """Return the product of the lifted factors by row of `cases` and lifted substitution."""
        return self._multipliers[0][cases[:, -1]]

    def count_feature_variants(self) -> int:
        """Return the number of combinations of a feature vector and a row of multipliers."""
        return len(self.features) * (len(self._multipliers[0]) if self.lifted_factors else 1)

    def values(self, atom: Atom, bindings: Bindings) -> IntArray:
        """Return, per binding, the mutex group value that makes the hidden `atom` true."""
        if (term := self.planner.mutex_groups.get_value_term(atom)) is None:
            return np.zeros(len(bindings), np.int32)
        predicate_groups = self.planner.mutex_groups.by_predicate[atom.predicate]
        return predicate_groups.encode_values(self.query.resolve_symbols(term, bindings))

    @cached_property
    def _lifted_bindings(self) -> Bindings:
        """All substitutions for the lifted variables."""
        return Bindings(("", *self.labels), _build_product([as_int32([0]), *self.labels.values()]))

    @cached_property
    def _lifted_parts(self) -> dict[Formula, IntArray | BoolArray]:
        """The values of comparisons and hidden atoms under each lifted substitution."""
        parts: dict[Formula, IntArray | BoolArray] = {}
        for node in syntax.walk(self.plan.formula):
            if isinstance(node, Comparison) and set(find_free_variables(node)) & set(self.labels):
                parts[node] = self.query.evaluate_formula(node, self._lifted_bindings)
        for atom in self.planner.list_hidden_atoms(self.plan.formula):
            if atom not in self._case_parts:
                parts[atom] = self.values(atom, self._lifted_bindings)
        return parts

    @cached_property
    def atom_columns(self) -> dict[Atom, int]:
        """For each hidden atom, the index of its mutex group in `group_atoms`."""
        return {
            atom: self.group_atoms.index(self.planner.mutex_groups.get_group_atom(atom))
            for atom in self.planner.list_hidden_atoms(self.plan.formula)
        }

    def evaluate_parts(self, cases: IntArray) -> dict[Formula, IntArray | BoolArray]:
        """Return the truth of each observed subformula and the label of each hidden atom.

        The arrays broadcast to one row per row of `cases` and one column per lifted substitution.
        """
        columns = zip(self._case_parts, cases.T[: len(self._case_parts), :, None], strict=True)
        return {**self._lifted_parts, **dict(columns)}

    def compute_truth_table(
        self, case: IntArray, group_values: Sequence[IntArray], state_count: int
    ) -> BoolArray:
        """Return the formula's truth value by joint state (rows) and lifted substitution."""
        parts = self.evaluate_parts(case[None])
        for atom, column in self.atom_columns.items():
            parts[atom] = group_values[column].reshape(-1, 1) == parts[atom]
        return np.broadcast_to(
            evaluate_residual(self.plan.formula, parts), (state_count, self.substitution_count)
        )


def _build_product(domains: Sequence[IntArray]) -> IntArray:
    """Return the Cartesian product of `domains` as rows, the last column varying fastest."""
    if not domains:
        return np.empty((1, 0), np.int32)
    grids = np.meshgrid(*domains, indexing="ij", copy=False)
    return np.stack(grids, axis=-1).reshape(-1, len(domains))


def _format_id_variable(mutex_group: Atom) -> str:
    return f"#{mutex_group!r}"


def evaluate_residual(formula: Formula, parts: Mapping[Formula, IntArray | BoolArray]) -> BoolArray:
    """Evaluate `formula` elementwise from the truth values of its `parts`."""
    if formula in parts:
        return parts[formula] != 0
    if isinstance(formula, Not):
        return ~evaluate_residual(formula.operand, parts)
    assert isinstance(formula, Gate)
    count = sum(
        (evaluate_residual(operand, parts) for operand in formula.operands), np.zeros((), np.int16)
    )
    return (count >= formula.min_count) & (count <= formula.max_count)
