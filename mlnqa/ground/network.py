"""The ground network of a batch of examples, and the pipeline that builds it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import RuleError
from mlnqa.ground.collapse import (
    Variables,
    build_variables,
    compute_allowed_states,
    is_local_constraint,
)
from mlnqa.ground.database import Bindings, Database, JoinSource
from mlnqa.ground.gates import GateBuilder, Gates
from mlnqa.ground.groundings import Groundings, SparseFeatures
from mlnqa.ground.hash_index import HashIndex
from mlnqa.ground.memory import MIN_CHECKED_BYTES, check_memory, get_available_memory
from mlnqa.ground.mutex_groups import BYTES_PER_GROUP, MutexGroups
from mlnqa.ground.plan import Planner
from mlnqa.ground.support import compute_supports
from mlnqa.ground.tables import Factors, TableBuilder, Tables
from mlnqa.ground.weight_lookup import copy_weights
from mlnqa.logic.evidence import Evidence, Symbols
from mlnqa.logic.syntax import Program, Rule
from mlnqa.logic.weights import RuleWeights, Weights
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, as_int32, compute_offsets
from mlnqa.utils.jit.records import record
from mlnqa.utils.time_limit import check_deadline

# Peak memory of a grounding and of each variable in it, and of an edge of the factor graph.
_BYTES_PER_GROUNDING, _BYTES_PER_OCCURRENCE, _BYTES_PER_EDGE = 16, 8, 70


@record
class FeatureTable(NamedTuple):
    """The sparse feature vectors of all rules.

    Coefficient k of a vector is the sum of `entry_value * weights[entry_weight + k]`.
    """

    starts: IntArray
    entry_weight: IntArray
    entry_value: FloatArray
    coefficient_starts: IntArray
    rule: IntArray


@dataclass(frozen=True)
class GroundNetwork:
    """A ground network whose log-potentials are linear in one weight vector.

    A hard rule has the weight -inf.
    """

    mutex_groups: MutexGroups
    rules: Sequence[Rule]  # the program's, then those that its declarations imply
    variables: Variables
    allowed: BoolArray  # by state: whether it is consistent with the evidence
    infeasible: BoolArray  # by example: whether the evidence violates a hard rule
    factors: Factors
    tables: Tables
    gates: Gates
    features: FeatureTable
    weight_starts: IntArray  # by rule
    weight_keys: Sequence[IntArray]  # by rule: for each weight, the symbols of the + variables
    grounding_counts: Sequence[int]  # by rule: the number of undetermined groundings
    feature_use_counts: IntArray  # by feature vector: the undetermined groundings using it

    @property
    def evidence(self) -> Evidence:
        return self.mutex_groups.database.evidence

    def flatten_weights(self, weights: Weights, unweighted: float | None = None) -> FloatArray:
        """Flatten `weights`. A rule with no learned or written weight gets `unweighted`."""
        vector = np.zeros(self.weight_starts[-1])
        names = self.evidence.symbols.names if weights.rules else []
        translated = np.fromiter(map(weights.symbols.codes.get, names, repeat(-1)), np.int32)
        for rule_index, (rule, keys) in enumerate(zip(self.rules, self.weight_keys, strict=True)):
            part = vector[self.weight_starts[rule_index] : self.weight_starts[rule_index + 1]]
            if rule.hard:
                part[:] = -np.inf
            elif (learned := weights.rules.get(rule_index)) is not None:
                if len(keys):
                    copy_weights(learned, len(weights.symbols), translated.take(keys), part)
            elif rule.weight is not None or unweighted is not None:
                part[:] = unweighted if rule.weight is None else rule.weight
            else:
                raise RuleError(
                    "this rule has no weight",
                    rule.span,
                    "write a weight before it, end it with a period to make it hard, "
                    "or learn the weights with `mlnqa train`",
                )
        return vector

    def unflatten_weights(self, vector: FloatArray, start: Weights) -> Weights:
        """Convert `vector` to `Weights`, keeping the entries of `start` that it does not cover."""
        weights = Weights(constants=dict(start.constants))
        for rule_index, rule in enumerate(self.rules):
            if rule.hard or rule.fixed:
                continue
            values = vector[self.weight_starts[rule_index] : self.weight_starts[rule_index + 1]]
            keys, symbols = self.weight_keys[rule_index], self.evidence.symbols
            if old := start.rules.get(rule_index):
                merged = Symbols()
                new_keys = _recode_keys(keys, symbols.names, merged)
                old_keys = _recode_keys(old.keys, start.symbols.names, merged)
                index = HashIndex(np.concatenate([new_keys, old_keys]))
                keys, values = index.keys(), np.concatenate([values, old.values])[index.first]
                symbols = merged
            elif not len(values) and rule.weight is not None:
                continue  # no groundings, so keep the written weight
            kept = (values != 0) | (not rule.plus)
            weights.rules[rule_index] = RuleWeights(
                _recode_keys(keys.compress(kept, axis=0), symbols.names, weights.symbols),
                values[kept],
            )
        return weights


def _recode_keys(keys: IntArray, names: Sequence[str], symbols: Symbols) -> NDArray[np.int32]:
    used = HashIndex(keys.reshape(-1, 1))
    codes = symbols.encode([names[code] for code in used.keys()[:, 0].tolist()])
    return codes[used.group].reshape(keys.shape)


def add_constants(program: Program, constants: Mapping[str, tuple[str, ...]]) -> Program:
    """Return a copy of `program` with `constants` added to its domains."""
    merged = {
        name: tuple(dict.fromkeys((*program.constants.get(name, ()), *constants.get(name, ()))))
        for name in (*program.constants, *constants)
    }
    return replace(program, constants=merged)


class Grounder:
    """Creates the variables once; `build_network` grounds the rules over them.

    `map_signs`, the signs of each rule's weights, omits atoms that are false in a MAP state (see
    `support`). The network is then valid for MAP inference with such weights only.
    """

    def __init__(
        self,
        program: Program,
        evidence: Evidence,
        *,
        fix_given: bool = True,
        map_signs: Sequence[Collection[int]] | None = None,
    ) -> None:
        database = Database(program, evidence)
        supports = None if map_signs is None else compute_supports(database, map_signs)
        self.mutex_groups = MutexGroups(database, supports)
        self.planner = Planner(self.mutex_groups, lift_factors=map_signs is not None)
        self.rules = [*program.rules, *self.mutex_groups.build_exclusion_rules()]
        self.plans = [self.planner.plan(rule) for rule in self.rules]
        self._feature_cache: dict[object, SparseFeatures] = {}
        self.local_constraints = {
            rule_index: Groundings(self.planner, plan, self._feature_cache)
            for rule_index, plan in enumerate(self.plans)
            if is_local_constraint(self.planner, plan)
        }
        self.variables = build_variables(self.mutex_groups, list(self.local_constraints.values()))
        self.allowed = np.ones(self.variables.starts[-1], bool)
        if fix_given:
            self.allowed = compute_allowed_states(
                self.mutex_groups, self.variables, unlisted_false=False
            )

    def build_network(
        self, skip: Collection[int] = (), restrict: Mapping[int, Sequence[JoinSource]] | None = None
    ) -> GroundNetwork:
        """Ground the rules not in `skip`, joining each with its extra sources in `restrict`."""
        infeasible = np.zeros(self.mutex_groups.database.count, bool)
        starts, allowed = self.variables.starts[:-1], self.allowed.copy()
        if not allowed.all():
            is_contradictory = ~np.logical_or.reduceat(allowed, starts)
            infeasible[self.variables.example[is_contradictory]] = True
            allowed[starts[is_contradictory]] = True
        tables = TableBuilder(self.variables, allowed)
        gates = GateBuilder(self.variables, allowed)
        features: list[tuple[int, SparseFeatures, int]] = []
        keys: list[IntArray] = [np.empty((0, len(rule.plus)), np.int32) for rule in self.rules]
        grounding_counts, feature_offset = [0] * len(self.rules), 0
        uses: list[IntArray] = [as_int32([])]
        joined = self._join_rules(skip, restrict or {}, tables.variable >= 0)
        for rule_index in list(joined):
            check_deadline()
            plan, groundings = self.plans[rule_index], joined.pop(rule_index)
            extra, outcome = (restrict or {}).get(rule_index, ()), None
            if plan.tabular:
                rows = np.arange(len(groundings.bindings))
                if rule_index in self.local_constraints:
                    is_merged = np.append(self.variables.is_merged, False)[
                        groundings.mutex_groups.max(axis=1)
                    ]
                    rows, grounding_counts[rule_index] = (
                        rows[~is_merged],
                        groundings.count_multiplicities()[is_merged].sum(),
                    )
                outcome = tables.add(groundings, feature_offset, rows)
                if outcome is None:
                    plan = self.planner.plan(plan.rule, tabular=False)
                    groundings, grounding_counts[rule_index] = (
                        Groundings(self.planner, plan, self._feature_cache, extra),
                        0,
                    )
            undetermined_rows, violating_rows = outcome or gates.add(groundings, feature_offset)
            infeasible[groundings.bindings[""][violating_rows]] = True
            grounding_counts[rule_index] = int(
                grounding_counts[rule_index]
                + groundings.count_multiplicities()[undetermined_rows].sum()
            )
            keys[rule_index] = groundings.weight_keys()
            features.append((rule_index, groundings.features, groundings.width))
            uses.append(
                np.bincount(
                    groundings.bindings["#features"][undetermined_rows],
                    minlength=len(groundings.features),
                )
            )
            feature_offset += len(groundings.features)

        if not restrict:  # lazy grounding repeats the joins
            self.mutex_groups.database.clear_caches()
        weight_starts = compute_offsets(as_int32([len(rows) for rows in keys]))
        return GroundNetwork(
            self.mutex_groups,
            self.rules,
            self.variables,
            allowed,
            infeasible,
            *tables.finish(),
            gates.finish(),
            _build_feature_table(features, weight_starts),
            weight_starts,
            keys,
            grounding_counts,
            np.concatenate(uses),
        )

    def _join_rules(
        self,
        skip: Collection[int],
        restrict: Mapping[int, Sequence[JoinSource]],
        is_open: BoolArray,
    ) -> dict[int, Groundings]:
        """Return the groundings by rule index, or raise `LimitError` if factors would not fit.

        `is_open` is true for each mutex group that the evidence does not fix.
        """
        joined: dict[int, Groundings] = {}
        join_cache: dict[object, Bindings] = {}
        byte_count, available_bytes = self.mutex_groups.count * BYTES_PER_GROUP, None
        largest_bytes, largest_index = -1, 0
        edge_counts: Counter[tuple[str, ...]] = Counter()
        for rule_index, plan in enumerate(self.plans):
            if rule_index in skip:
                continue
            groundings = joined[rule_index] = self.local_constraints.get(rule_index) or Groundings(
                self.planner, plan, self._feature_cache, restrict.get(rule_index, ()), join_cache
            )
            occurrence_count, edge_count = groundings.estimate_occurrences_and_edges(is_open)
            # Rules over the same predicates may share their factors.
            predicates = tuple(sorted(atom.predicate for atom in plan.mutex_groups))
            new_edge_count = max(edge_count - edge_counts[predicates], 0)
            edge_counts[predicates] += new_edge_count
            rule_bytes = (
                _BYTES_PER_GROUNDING * len(groundings.bindings)
                + _BYTES_PER_OCCURRENCE * occurrence_count
                + _BYTES_PER_EDGE * new_edge_count
            )
            largest_bytes, largest_index = max(
                (largest_bytes, largest_index), (rule_bytes, rule_index)
            )
            byte_count += rule_bytes
            if available_bytes is None and byte_count >= MIN_CHECKED_BYTES:
                available_bytes = get_available_memory()
            check_memory(byte_count, self.rules[largest_index], available_bytes)
        return joined


def _build_feature_table(
    features: list[tuple[int, SparseFeatures, int]], weight_starts: IntArray
) -> FeatureTable:
    counts = [len(vectors) for _, vectors, _ in features]
    weights = [
        vectors.entry_key * width + int(weight_starts[rule]) for rule, vectors, width in features
    ]
    return FeatureTable(
        compute_offsets(
            np.concatenate([as_int32([]), *(np.diff(vectors.starts) for _, vectors, _ in features)])
        ),
        np.concatenate([as_int32([]), *weights]),
        np.concatenate([[], *(vectors.entry_value for _, vectors, _ in features)]),
        compute_offsets(np.repeat(as_int32([width for _, _, width in features]), counts)),
        np.repeat(as_int32([rule for rule, _, _ in features]), counts),
    )


def count_groundings(program: Program, evidence: Evidence) -> list[int]:
    """Return the number of groundings of each rule that the evidence does not determine."""
    network = Grounder(program, evidence, fix_given=False).build_network()
    return list(network.grounding_counts[: len(program.rules)])
