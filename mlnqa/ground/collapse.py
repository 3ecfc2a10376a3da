"""Merging mutex groups that hard rules restrict to few joint states into one variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlnqa.ground.groundings import Groundings
from mlnqa.ground.hash_index import (
    HashIndex,
    counting_sort,
    group_by_multiset,
    hash_rows,
    label_components,
)
from mlnqa.ground.mutex_groups import NO_VALUE, MutexGroups
from mlnqa.ground.plan import Plan, Planner
from mlnqa.ground.state_sets import MAX_BITMASK_STATES, encode_singletons
from mlnqa.logic.syntax import find_free_variables
from mlnqa.utils.arrays import BoolArray, IntArray, as_int32, compute_offsets
from mlnqa.utils.jit.compiler import kernel

_MAX_PARTIAL_STATES = 1 << 15  # limit on intermediate results during enumeration
_MIN_STATE_LIMIT = 8  # a component with at most this many states is always merged


@dataclass(frozen=True)
class Variables:
    """Categorical variables sorted by example, and the map from states to mutex group values."""

    example: IntArray
    sizes: IntArray  # the number of states
    variable_of_group: IntArray
    decoder_of_group: IntArray
    decoders: IntArray  # by decoder and state: the group's value; padded with NO_VALUE - 1
    is_merged: BoolArray  # by mutex group: its variable's states enforce the local constraints

    @cached_property
    def starts(self) -> IntArray:
        """By variable: its offset in a vector over all states."""
        return compute_offsets(self.sizes)

    @cached_property
    def _state_sets(self) -> IntArray:
        """By decoder and `value - NO_VALUE`: the set of states with that value."""
        is_state = self.decoders >= NO_VALUE
        decoder, state = np.nonzero(is_state)
        table = np.zeros((len(is_state), self.decoders.max(initial=0) + 2), np.int64)
        singletons = encode_singletons(state, is_state.sum(axis=1)[decoder])
        np.bitwise_or.at(table, (decoder, self.decoders[is_state] - NO_VALUE), singletons)
        return table

    def get_state_masks(self, mutex_groups: IntArray, values: IntArray) -> IntArray:
        """Return the set of states (see `state_sets`) in which each mutex group has its value."""
        return self._state_sets[self.decoder_of_group[mutex_groups], values - NO_VALUE]

    def values(self, mutex_groups: IntArray | slice, state: IntArray) -> IntArray:
        """Return the value of each mutex group under the assignment `state`."""
        return self.decoders[
            self.decoder_of_group[mutex_groups], state[self.variable_of_group[mutex_groups]]
        ]


def is_local_constraint(planner: Planner, plan: Plan) -> bool:
    """Return whether the rule is hard and its hidden atoms differ only in label arguments."""
    hidden = planner.list_hidden_atoms(plan.formula)
    if not (plan.rule.hard and plan.tabular and hidden):
        return False
    variable_names = [
        set(find_free_variables(planner.mutex_groups.get_group_atom(atom))) for atom in hidden
    ]
    shared = set.intersection(*variable_names)
    types = plan.rule.types
    others = {types[name] for name in set.union(*variable_names) - shared}
    return not others or (bool(shared) and not others & {types[name] for name in shared})


def build_variables(
    mutex_groups: MutexGroups, local_constraints: Sequence[Groundings]
) -> Variables:
    """Create the variables, merging mutex groups that local hard constraints connect."""
    groups_by_predicate = list(mutex_groups.by_predicate.values())
    predicate_indices = np.repeat(
        np.arange(len(groups_by_predicate)),
        [len(predicate_groups.keys) for predicate_groups in groups_by_predicate],
    )
    anchors = [groundings.mutex_groups.max(axis=1) for groundings in local_constraints]
    left, right = [as_int32([])], [as_int32([])]
    for groundings, anchor in zip(local_constraints, anchors, strict=True):
        for column in groundings.mutex_groups.T:
            left.append(column[column >= 0])
            right.append(anchor[column >= 0])
    component = label_components(np.concatenate(left), np.concatenate(right), mutex_groups.count)
    count = int(component.max(initial=-1)) + 1
    starts, members = counting_sort(component, count)
    position = np.full(
        mutex_groups.count + 1, -1, np.int32
    )  # index within the component; -1 is a sentinel
    position[members] = np.arange(mutex_groups.count) - starts[component[members]]

    # Components with identical mutex groups and constraints are enumerated once.
    owners, hashes, constraints = [component], [hash_rows(predicate_indices, position[:-1])], []
    for rule_index, (groundings, anchor) in enumerate(zip(local_constraints, anchors, strict=True)):
        rows = np.flatnonzero(anchor >= 0)
        signatures = HashIndex(
            np.hstack([position[groundings.mutex_groups[rows]], groundings.cases[rows]])
        )
        owners.append(component[anchor[rows]])
        signature_hashes = hash_rows(
            np.arange(len(signatures)), np.full(len(signatures), -1 - rule_index)
        )
        hashes.append(signature_hashes[signatures.group])
        constraints.append((groundings, signatures, *counting_sort(owners[-1], count)))
    classes = group_by_multiset(np.concatenate(owners), np.concatenate(hashes), count)

    decoders = [predicate_groups.options for predicate_groups in groups_by_predicate]
    first_decoder = np.full(len(classes), -1)
    for class_index, prototype in enumerate(classes.first.tolist()):
        if starts[prototype + 1] - starts[prototype] > 2 * MAX_BITMASK_STATES:
            continue
        options = [
            groups_by_predicate[f].options
            for f in predicate_indices[members[starts[prototype] : starts[prototype + 1]]]
        ]
        component_constraints = [
            (groundings, signatures.rows[row])
            for groundings, signatures, row_starts, order in constraints
            for row in order[row_starts[prototype] : row_starts[prototype + 1]]
        ]
        if (states := _enumerate_joint_states(options, component_constraints)) is not None:
            first_decoder[class_index] = len(decoders)
            decoders += list(states.T)

    decoder = first_decoder[classes.group[component]]
    is_merged = decoder >= 0
    decoder = as_int32(np.where(is_merged, decoder + position[:-1], predicate_indices))
    representative = np.where(is_merged, members[starts[component]], np.arange(mutex_groups.count))
    representatives = np.flatnonzero(representative == np.arange(mutex_groups.count))
    representatives = representatives[
        counting_sort(mutex_groups.example[representatives], mutex_groups.database.count)[1]
    ]
    variable = np.empty(mutex_groups.count, np.int32)
    variable[representatives] = np.arange(len(representatives))
    table = np.full((len(decoders), max(map(len, decoders), default=1)), NO_VALUE - 1, np.int32)
    for row, values in zip(table, decoders, strict=True):
        row[: len(values)] = values
    sizes = as_int32([len(values) for values in decoders])[decoder[representatives]]
    return Variables(
        mutex_groups.example[representatives],
        sizes,
        variable[representative],
        decoder,
        table,
        is_merged,
    )


def _enumerate_joint_states(
    options: list[IntArray], constraints: list[tuple[Groundings, IntArray]]
) -> IntArray | None:
    """Return the feasible joint values of a component, or None if there are none or too many."""
    states = np.zeros((1, 0), np.int8)
    for position, values in enumerate(options):
        if len(states) * len(values) > _MAX_PARTIAL_STATES or len(values) > MAX_BITMASK_STATES:
            return None
        states = np.column_stack(
            [np.repeat(states, len(values), axis=0), np.tile(values, len(states))]
        )
        for groundings, signature in constraints:
            positions, case = np.split(signature, [len(groundings.group_atoms)])
            if positions.max() == position:
                read = [states[:, p] if p >= 0 else np.array(NO_VALUE) for p in positions]
                states = states[groundings.compute_truth_table(case, read, len(states)).all(axis=1)]
    atoms = sum(int(values.max()) + 1 for values in options)
    return (
        states
        if 0 < len(states) <= min(max(atoms + 1, _MIN_STATE_LIMIT), MAX_BITMASK_STATES)
        else None
    )


def compute_allowed_states(
    mutex_groups: MutexGroups, variables: Variables, *, unlisted_false: bool
) -> BoolArray:
    """Return, for the states of all variables, whether they agree with the hidden-atom evidence."""
    allowed = np.ones(variables.starts[-1], bool)
    for name, predicate_groups in mutex_groups.by_predicate.items():
        has_facts = name in mutex_groups.database.evidence.facts
        if not (has_facts or unlisted_false):
            continue
        group_count = len(predicate_groups.keys)
        permitted = np.full((group_count, predicate_groups.width + 1), not unlisted_false)
        permitted[:, 0] = True  # columns are `value - NO_VALUE`
        if has_facts:
            mutex_group, value, truth = mutex_groups.locate_facts(name)
            row, column = mutex_group - predicate_groups.first, value - NO_VALUE
            permitted[row, column] = truth != 0
            is_true = (truth != 0) & ~np.isnan(truth)
            row, column = row[is_true], column[is_true]
            permitted[row] = False
            permitted[row, column] = np.bincount(row)[row] == 1
        variable = variables.variable_of_group[predicate_groups.mutex_groups]
        decoder = variables.decoder_of_group[predicate_groups.mutex_groups]
        _exclude_states(permitted, variable, decoder, variables.decoders, variables.starts, allowed)
    return allowed


@kernel
def _exclude_states(
    permitted: BoolArray,
    variable: IntArray,
    decoder: IntArray,
    decoders: IntArray,
    starts: IntArray,
    allowed: BoolArray,
) -> None:
    """Clear the `allowed` states in which a mutex group has a value that is not `permitted`."""
    for row in range(len(permitted)):
        start = starts[variable[row]]
        for state in range(starts[variable[row] + 1] - start):
            allowed[start + state] &= permitted[row, decoders[decoder[row], state] - NO_VALUE]
