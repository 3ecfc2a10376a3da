"""Sets of states of one variable, each encoded in an int64.

The encoding depends on the variable's `size`. Up to `MAX_BITMASK_STATES`, a set is a bitmask. Above
it, a set is a single state, encoded as `state + 1`, or its complement. In both encodings 0 is the
empty set and `~state_set` is the complement.
"""

import numpy as np

from mlnqa.utils.arrays import BoolArray, IntArray
from mlnqa.utils.jit.compiler import inline, kernel

MAX_BITMASK_STATES = 62


@inline
def contains_state(state_set: int, state: int, size: int) -> bool:
    """Return whether `state_set`, of a variable with `size` states, contains `state`."""
    if size <= MAX_BITMASK_STATES:
        return state_set >> state & 1 != 0
    return state + 1 == state_set if state_set >= 0 else state + 1 != ~state_set


def encode_singletons(states: IntArray, sizes: IntArray) -> IntArray:
    """Return the set of each of `states` alone, for variables with `sizes` states."""
    return np.where(sizes <= MAX_BITMASK_STATES, np.int64(1) << states, states + 1)


@kernel
def count_allowed_states(
    state_sets: IntArray, variables: IntArray, starts: IntArray, allowed: BoolArray
) -> IntArray:
    """Return the number of `allowed` states in each of `state_sets`, none a complement.

    `starts` has each variable's offset in `allowed`.
    """
    counts = np.zeros(len(state_sets), np.int32)
    for index, state_set in enumerate(state_sets):
        start = starts[variables[index]]
        size = starts[variables[index] + 1] - start
        if size <= MAX_BITMASK_STATES:
            for state in range(size):
                counts[index] += allowed[start + state] and contains_state(state_set, state, size)
        elif state_set:
            counts[index] = allowed[start + state_set - 1]
    return counts


def contains_states(
    state_sets: IntArray | int, states: IntArray | int, sizes: IntArray | int
) -> BoolArray:
    """Evaluate `contains_state` elementwise, with broadcasting."""
    state_sets = np.asarray(state_sets, np.int64)
    is_complement = state_sets < 0
    positive = np.where(is_complement, ~state_sets, state_sets)
    is_member = np.where(
        sizes <= MAX_BITMASK_STATES, positive >> states & 1 != 0, positive == states + 1
    )
    return is_member != is_complement
