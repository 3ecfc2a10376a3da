"""Groundings too large for a table factor, compiled into trees of threshold gates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlnqa.ground.collapse import Variables
from mlnqa.ground.database import Bindings
from mlnqa.ground.groundings import Groundings
from mlnqa.ground.hash_index import counting_sort
from mlnqa.ground.query import split_conjuncts
from mlnqa.ground.state_sets import count_allowed_states
from mlnqa.logic.syntax import Atom, Count, Formula, Gate, Not, conjunction
from mlnqa.utils.arrays import (
    BoolArray,
    IntArray,
    as_int32,
    compute_offsets,
    concatenate_ranges,
)
from mlnqa.utils.jit.records import record

FALSE_STATE, TRUE_STATE = 0b01, 0b10


@record
class Gates(NamedTuple):
    """Gate g is the Boolean node `variable_count + g`. Inputs precede their gate.

    An input is a node and the set of states (see `state_sets`) that count toward `threshold`.
    """

    starts: IntArray
    input_node: IntArray
    input_states: IntArray
    threshold: IntArray
    parent_input: IntArray  # the input that the gate feeds, or -1 for the root of a tree
    root: IntArray
    feature_vector: IntArray  # of a root gate: the feature vector that contributes to the score
    active_state: IntArray  # of a root gate: the state in which it contributes


class _Literals(NamedTuple):
    """A node and a state set per row. Node -1 is a constant: all bits set if true, else 0."""

    node: IntArray
    states: IntArray

    def negate(self) -> _Literals:
        return _Literals(self.node, ~self.states)


def _make_constants(truth: BoolArray) -> _Literals:
    return _Literals(np.full(len(truth), -1), -truth.astype(np.int64))


class GateBuilder:
    def __init__(self, variables: Variables, allowed: BoolArray) -> None:
        self.variables, self.allowed = variables, allowed
        self.count = 0
        self.inputs = [np.empty((0, 3), np.int64)]  # rows of gate, node, states
        self.thresholds = [as_int32([])]
        self.roots = [np.empty((0, 3), np.int64)]  # rows of gate, feature vector, active state

    @cached_property
    def _allowed_counts(self) -> IntArray:
        return np.add.reduceat(self.allowed, self.variables.starts[:-1], dtype=np.int32)

    def add(self, groundings: Groundings, feature_offset: int) -> tuple[IntArray, IntArray]:
        """Add `groundings`; return the undetermined rows and those that violate a hard rule."""
        hard, bindings = groundings.rule.hard, groundings.bindings
        active = self._build_literals(groundings, groundings.plan.formula, bindings)
        active = active.negate() if hard else active
        rows = np.flatnonzero(active.node >= 0)
        gate, states = active.node[rows] - len(self.variables.sizes), active.states[rows]
        leaf_rows = np.flatnonzero(gate < 0)
        gate[leaf_rows] = self._allocate_gates(np.ones(len(leaf_rows), np.int32))
        self.inputs.append(
            np.column_stack([gate[leaf_rows], active.node[rows[leaf_rows]], states[leaf_rows]])
        )
        states[leaf_rows] = TRUE_STATE
        features = bindings["#features"][rows] + feature_offset
        self.roots.append(np.column_stack([gate, features, states & TRUE_STATE != 0]))
        return rows, np.flatnonzero((active.node < 0) & (active.states != 0) & hard)

    def _build_literals(
        self, groundings: Groundings, formula: Formula, bindings: Bindings
    ) -> _Literals:
        planner, query = groundings.planner, groundings.query
        if not planner.list_hidden_atoms(formula):
            return _make_constants(query.evaluate_formula(formula, bindings))
        if isinstance(formula, Not):
            return self._build_literals(groundings, formula.operand, bindings).negate()
        if isinstance(formula, Atom):
            mutex_groups = query.find_row_ids(
                planner.mutex_groups.get_group_atom(formula), bindings
            )
            states = self.variables.get_state_masks(
                mutex_groups, groundings.values(formula, bindings)
            )
            node = self.variables.variable_of_group[mutex_groups]
            true_counts = count_allowed_states(states, node, self.variables.starts, self.allowed)
            never, always = true_counts == 0, true_counts == self._allowed_counts[node]
            return _Literals(
                np.where(never | always, -1, node), np.where(never, 0, np.where(always, -1, states))
            )

        assert isinstance(formula, Gate | Count)
        max_count = formula.max_count
        if isinstance(formula, Gate) and formula.max_count >= len(formula.operands):
            max_count = None
        if max_count is not None:  # gates have only a lower bound
            if isinstance(formula, Gate):
                operands, operand_count = formula.operands, len(formula.operands)
                lower_gate, upper_gate = (
                    Gate(operands, n, operand_count) for n in (formula.min_count, max_count + 1)
                )
                within = conjunction(lower_gate, Not(upper_gate))
            else:
                names, body = formula.variables, formula.body
                counts = [Count(names, body, n, None) for n in (formula.min_count, max_count + 1)]
                within = conjunction(counts[0], Not(counts[1]))
            return self._build_literals(groundings, within, bindings)
        if formula.min_count <= 0:
            return _make_constants(np.ones(len(bindings), bool))

        if isinstance(formula, Gate):
            parts = [
                self._build_literals(groundings, operand, bindings) for operand in formula.operands
            ]
            owner: IntArray = np.tile(np.arange(len(bindings)), len(parts))
            inputs = _Literals(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        else:
            name = f"#outer {formula.variables}"
            observed = [
                c for c in split_conjuncts(formula.body) if not planner.list_hidden_atoms(c)
            ]
            inner = query.extend(
                bindings.add(name, np.arange(len(bindings))),
                formula.variables,
                [*observed, *planner.list_group_atoms(formula.body)],
            )
            owner, inputs = inner[name], self._build_literals(groundings, formula.body, inner)
        return self._add_threshold_gates(formula.min_count, owner, inputs, len(bindings))

    def _add_threshold_gates(
        self, min_count: int, owner: IntArray, inputs: _Literals, count: int
    ) -> _Literals:
        unknown = inputs.node >= 0
        required = min_count - np.bincount(owner[~unknown & (inputs.states != 0)], minlength=count)
        input_count = np.bincount(owner[unknown], minlength=count)
        result = _make_constants(required <= 0)
        undecided = (required > 0) & (required <= input_count)
        is_single_input = unknown & (undecided & (input_count == 1))[owner]
        result.node[owner[is_single_input]], result.states[owner[is_single_input]] = (
            a[is_single_input] for a in inputs
        )
        gated = undecided & (input_count > 1)
        result.node[gated] = self._allocate_gates(required[gated]) + len(self.variables.sizes)
        result.states[gated] = TRUE_STATE
        is_gate_input = unknown & gated[owner]
        gate = result.node[owner[is_gate_input]] - len(self.variables.sizes)
        self.inputs.append(
            np.column_stack([gate, inputs.node[is_gate_input], inputs.states[is_gate_input]])
        )
        return result

    def _allocate_gates(self, thresholds: IntArray) -> IntArray:
        self.thresholds.append(as_int32(thresholds))
        self.count += len(thresholds)
        return np.arange(self.count - len(thresholds), self.count)

    def finish(self) -> Gates:
        variables = len(self.variables.sizes)
        gate, node, states = np.concatenate(self.inputs).T
        roots = np.concatenate(self.roots)
        root = np.arange(self.count)
        root[node[node >= variables] - variables] = gate[node >= variables]
        while (root[root] != root).any():
            root = root[root]
        feature_vector, active_state = np.full(self.count, -1), np.zeros(self.count)
        feature_vector[roots[:, 0]], active_state[roots[:, 0]] = roots[:, 1], roots[:, 2]

        # Drop gates that no root reaches because their parent was folded to a constant.
        kept = np.flatnonzero(feature_vector[root] >= 0)
        new_index = np.full(self.count, -1)
        new_index[kept] = np.arange(len(kept))
        starts, order = counting_sort(gate, self.count)
        inputs = order[concatenate_ranges(starts[kept], np.diff(starts)[kept])]
        node, states = node[inputs], states[inputs]
        from_gates = np.flatnonzero(node >= variables)
        node[from_gates] = new_index[node[from_gates] - variables] + variables
        parent_input = np.full(len(kept), -1, np.int32)
        parent_input[node[from_gates] - variables] = from_gates
        return Gates(
            compute_offsets(np.diff(starts)[kept]),
            as_int32(node),
            np.ascontiguousarray(states),
            np.concatenate(self.thresholds)[kept],
            parent_input,
            as_int32(new_index[root[kept]]),
            as_int32(feature_vector[kept]),
            as_int32(active_state[kept]),
        )
