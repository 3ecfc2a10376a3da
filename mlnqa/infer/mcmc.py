"""MCMC transitions that mix across hard and near-deterministic rules.

Single-site Gibbs steps alternate with block moves. A block grows along strongly coupled factors,
independently of the current state, and its variables are sampled sequentially. Metropolis-Hastings
accepts it by the ratio of the new and old Rosenbluth weights (configurational-bias Monte Carlo),
which preserves the stationary distribution.
"""

import math
from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import (
    Assignment,
    assign_state,
    compute_conditional_scores,
    count_links,
    get_link,
    update_unassigned,
)
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, subroutine
from mlnqa.utils.jit.records import record

STRONG_COUPLING = 4.0  # minimum score range of a factor along which blocks grow


@record
class BlockBuffers(NamedTuple):
    members: IntArray
    old_states: IntArray
    seeds: IntArray  # the variables of the current component that have a strong factor


def create_block_buffers(graph: FactorGraph) -> BlockBuffers:
    return BlockBuffers(*np.zeros((3, graph.variable_count), np.int32))


@inline
def apply_softmax(state_scores: FloatArray, size: int, inverse_temperature: float) -> float:
    """Apply softmax to the first `size` scores in place. Return the log normalizer."""
    highest, mass = -np.inf, 0.0
    for state in range(size):
        highest = max(highest, state_scores[state])
    if highest == -np.inf:
        return highest
    for state in range(size):
        state_scores[state] = math.exp((state_scores[state] - highest) * inverse_temperature)
        mass += state_scores[state]
    for state in range(size):
        state_scores[state] /= mass
    return highest * inverse_temperature + math.log(mass)


@inline
def sample_state(state_scores: FloatArray, size: int) -> int:
    left, drawn = np.random.random(), 0
    for state in range(size):
        if state_scores[state] > 0:
            left, drawn = left - state_scores[state], state
            if left < 0:
                break
    return drawn


@subroutine
def run_gibbs_sweep(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    variables: IntArray,
    inverse_temperature: float,
    tally: FloatArray,
) -> None:
    """Resample each of `variables`. Add its conditional to `tally`, unless that is empty."""
    for variable in variables:
        size = graph.size[variable]
        compute_conditional_scores(graph, potentials, assignment, variable, -np.inf, False)
        apply_softmax(assignment.state_scores, size, inverse_temperature)
        if len(tally):
            for state in range(size):
                tally[graph.start[variable] + state] += assignment.state_scores[state]
        assign_state(graph, assignment, variable, sample_state(assignment.state_scores, size))
        assignment.work[0] += 15 * size


@inline
def _extend_block(
    graph: FactorGraph,
    assignment: Assignment,
    members: IntArray,
    count: int,
    limit: int,
    candidates: IntArray,
) -> int:
    offset = int(np.random.random() * len(candidates))
    for position in range(len(candidates)):
        if count == limit:
            break
        variable = candidates[(position + offset) % len(candidates)]
        if not assignment.unassigned[variable]:
            update_unassigned(graph, assignment, variable, 1)
            members[count] = variable
            count += 1
    return count


@subroutine
def grow_block(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    members: IntArray,
    limit: int,
    min_range: float,
) -> int:
    """Unassign up to `limit` variables, breadth-first from `members[0]` along strong factors."""
    count, done = 1, 0
    update_unassigned(graph, assignment, members[0], 1)
    while done < count < limit:
        variable, done = members[done], done + 1
        own = count_links(graph, variable)
        offset = int(np.random.random() * own)
        assignment.work[0] += 30 + 4 * own
        for position in range(own):
            span, others = get_link(graph, potentials, variable, (position + offset) % own)
            if span >= min_range and count < limit:
                count = _extend_block(graph, assignment, members, count, limit, others)
    return count


@subroutine
def find_seeds(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    blocks: BlockBuffers,
    variables: IntArray,
) -> int:
    found = 0
    for variable in variables:
        blocks.members[0] = variable
        count = grow_block(graph, potentials, assignment, blocks.members, 2, STRONG_COUPLING)
        for member in blocks.members[:count]:
            update_unassigned(graph, assignment, member, -1)
        blocks.seeds[found] = variable
        found += count > 1
    return found


@subroutine
def _resample_block(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    block: IntArray,
    inverse_temperature: float,
    draw: bool,
) -> float:
    """Assign `block` sequentially, sampling if `draw`. Return its log Rosenbluth weight."""
    weight = 0.0
    for variable in block:
        update_unassigned(graph, assignment, variable, -1)
        if weight > -np.inf:
            compute_conditional_scores(graph, potentials, assignment, variable, -np.inf, True)
            weight += apply_softmax(
                assignment.state_scores, graph.size[variable], inverse_temperature
            )
            if draw and weight > -np.inf:
                assign_state(
                    graph,
                    assignment,
                    variable,
                    sample_state(assignment.state_scores, graph.size[variable]),
                )
    return weight


@subroutine
def move_blocks(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    blocks: BlockBuffers,
    seeds: IntArray,
    inverse_temperature: float,
) -> None:
    """Propose blocks of random sizes until their total size reaches `len(seeds)`."""
    left = len(seeds)
    while left > 0:
        blocks.members[0] = seeds[int(np.random.random() * len(seeds))]
        limit = 2 if np.random.random() < 0.5 else int(2 * len(seeds) ** np.random.random())
        block = blocks.members[
            : grow_block(graph, potentials, assignment, blocks.members, limit, STRONG_COUPLING)
        ]
        old = _resample_block(graph, potentials, assignment, block, inverse_temperature, False)
        for position, variable in enumerate(block):
            blocks.old_states[position] = assignment.state[variable]
            update_unassigned(graph, assignment, variable, 1)
        new = _resample_block(graph, potentials, assignment, block, inverse_temperature, True)
        if not np.random.random() < math.exp(min(new - old, 0.0)):
            for position, variable in enumerate(block):
                assign_state(graph, assignment, variable, blocks.old_states[position])
        left -= len(block)
        assignment.work[0] += 100 * len(block)
