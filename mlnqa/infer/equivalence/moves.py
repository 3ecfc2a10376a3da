"""MCMC transitions over partitions: Gibbs moves of one item, and split-merge moves.

Unary potentials of pairs are a dense matrix. A pair with other factors is *coupled*: its variable
is kept equal to the partition in an `Assignment`. All other variables are *auxiliary*.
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
)
from mlnqa.infer.equivalence.subproblems import VIOLATION_SCORE
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, subroutine
from mlnqa.utils.jit.records import record

NO_CLUSTER = -1
AUXILIARY = -2
_NEGLIGIBLE_SCORE = -30.0


@record
class Chain(NamedTuple):
    """A Markov chain's target distribution, state and scratch arrays."""

    weights: FloatArray  # see `Contraction.compute_weights`
    # The coupled pairs of each item, in CSR form.
    coupled_starts: IntArray
    coupled_item: IntArray
    coupled_variable: IntArray
    true_state: IntArray  # by node: the true state of a pair (-1 if none), or AUXILIARY
    auxiliary: IntArray
    label: IntArray  # by item: a cluster in range(item_count), or NO_CLUSTER
    sizes: IntArray  # by cluster; the last entry belongs to NO_CLUSTER
    scores: FloatArray  # likewise
    members: IntArray
    old_side: FloatArray  # by index in `members`: 1 with the first anchor, -1 with the second
    new_side: FloatArray
    queue: IntArray
    visited: IntArray  # by node


@subroutine
def _set_variable(
    graph: FactorGraph, potentials: LogPotentials, assignment: Assignment, variable: int, state: int
) -> float:
    """Assign `state`, and return the change in score apart from the variable's unary potential."""
    old, start = assignment.state[variable], graph.start[variable]
    if old == state:
        return 0.0
    compute_conditional_scores(graph, potentials, assignment, variable, VIOLATION_SCORE, False)
    assign_state(graph, assignment, variable, state)
    change = assignment.state_scores[state] - assignment.state_scores[old]
    return change - potentials.unary[start + state] + potentials.unary[start + old]


@subroutine
def move_item(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    chain: Chain,
    item: int,
    cluster: int,
) -> float:
    """Move `item` to `cluster`, and return the change in the score of non-unary factors."""
    chain.sizes[chain.label[item]] -= 1
    chain.sizes[cluster] += 1
    chain.label[item], change = cluster, 0.0
    for index in range(chain.coupled_starts[item], chain.coupled_starts[item + 1]):
        variable = chain.coupled_variable[index]
        together = cluster != NO_CLUSTER and chain.label[chain.coupled_item[index]] == cluster
        state = chain.true_state[variable] if together else 1 - chain.true_state[variable]
        if state != assignment.state[variable]:
            change += _set_variable(graph, potentials, assignment, variable, state)
    assignment.work[0] += 5 + 3 * (chain.coupled_starts[item + 1] - chain.coupled_starts[item])
    return change


@inline
def _find_empty_cluster(chain: Chain) -> int:
    cluster = 0
    while chain.sizes[cluster]:
        cluster += 1
    return cluster


@subroutine
def _sample_softmax(scores: FloatArray, count: int, inverse_temperature: float) -> int:
    """Replace the first `count` scores by their softmax, and return a sample of it."""
    best, total = 0, 0.0
    for index in range(count):
        if scores[index] > scores[best]:
            best = index
    maximum = scores[best]
    for index in range(count):
        score = (scores[index] - maximum) * inverse_temperature
        scores[index] = math.exp(score) if score > _NEGLIGIBLE_SCORE else 0.0
        total += scores[index]
    threshold, normalizer = np.random.random(), 1.0 / total
    for index in range(count):
        scores[index] *= normalizer
        if 0.0 <= threshold < scores[index]:
            best = index
        threshold -= scores[index]
    return best


@subroutine
def resample_item(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    chain: Chain,
    item: int,
    inverse_temperature: float,
    tally: FloatArray,
) -> None:
    """Sample the cluster of `item`. Add its conditional distribution to row `item` of `tally`."""
    label, scores, count = chain.label, chain.scores, len(chain.label)
    move_item(graph, potentials, assignment, chain, item, NO_CLUSTER)
    empty = end = _find_empty_cluster(chain)
    for cluster in range(count):
        scores[cluster] = 0.0 if chain.sizes[cluster] else -np.inf
        end = max(end, cluster if chain.sizes[cluster] else 0)
    for other in range(count):
        scores[label[other]] += chain.weights[item, other]
    scores[empty], scores[end + 1] = 0.0, chain.weights[item, item]
    if chain.coupled_starts[item] < chain.coupled_starts[item + 1]:
        change = 0.0
        for cluster in range(end + 1):
            if scores[cluster] > VIOLATION_SCORE / 2:
                change += move_item(graph, potentials, assignment, chain, item, cluster)
                scores[cluster] += change
    cluster = _sample_softmax(scores, end + 2, inverse_temperature)
    inclusion_probability, scores[NO_CLUSTER] = 1.0 - scores[end + 1], 0.0
    label[item], previous = NO_CLUSTER, label[item]
    for other in range(count):
        tally[item, other] += scores[label[other]]
    tally[item, item] += inclusion_probability
    label[item] = previous
    move_item(graph, potentials, assignment, chain, item, NO_CLUSTER if cluster > end else cluster)
    assignment.work[0] += 60 + 3 * count + 6 * end


@subroutine
def _allocate_members(
    chain: Chain, count: int, side: FloatArray, sharpness: float, sample: bool
) -> float:
    """Allocate `members[2:count]` in turn to the two anchors, or replay `side` if not `sample`.

    Return the log-probability of the allocation.
    """
    log_probability = 0.0
    for index in range(2, count):
        item, log_odds = chain.members[index], 0.0
        for earlier in range(index):
            log_odds += side[earlier] * chain.weights[item, chain.members[earlier]]
        log_odds *= sharpness
        odds = math.exp(-abs(log_odds)) if -abs(log_odds) > _NEGLIGIBLE_SCORE else 0.0
        if sample:
            preferred = np.random.random() * (1.0 + odds) < 1.0
            side[index] = 1.0 if preferred == (log_odds > 0) else -1.0
        log_probability += min(side[index] * log_odds, 0.0) - (math.log1p(odds) if odds else 0.0)
    return log_probability


@subroutine
def _compute_cut(chain: Chain, count: int, side: FloatArray) -> float:
    """Return the sum of the weights between the two sides."""
    total, balance = 0.0, 0.0
    for index in range(count):
        balance += side[index]
    minority = -1.0 if balance > 0 else 1.0
    for index in range(count):
        if side[index] == minority:
            for other in range(count):
                if side[other] != minority:
                    total += chain.weights[chain.members[index], chain.members[other]]
    return total


@inline
def _sample_index(count: int) -> int:
    return int(np.random.random() * count)


@subroutine
def propose_split_merge(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    chain: Chain,
    inverse_temperature: float,
) -> None:
    """Split, merge or reallocate the clusters of two anchors, by Metropolis-Hastings.

    A split is proposed by sequential allocation (Dahl 2003). The anchors, the order and the
    sharpness of the allocation do not depend on the state, so they cancel in the acceptance ratio.
    """
    label, members, item_count = chain.label, chain.members, len(chain.label)
    old_side, new_side = chain.old_side, chain.new_side
    first = second = _sample_index(item_count)
    for _ in range(int((item_count / 2) ** np.random.random())):  # favors similar anchors
        other = _sample_index(item_count)
        if other != first and (
            second == first or chain.weights[first, other] > chain.weights[first, second]
        ):
            second = other
    first_cluster, second_cluster = label[first], label[second]
    was_merged, reallocate = first_cluster == second_cluster, np.random.random() < 0.25
    assignment.work[0] += 100 + item_count
    if first == second or min(first_cluster, second_cluster) < 0 or (was_merged and reallocate):
        return
    members[0], members[1], count = first, second, 2
    for item in range(item_count):
        if label[item] in (first_cluster, second_cluster) and item != first and item != second:
            index = 2 + _sample_index(count - 1)  # Fisher-Yates shuffle
            members[count] = members[index]
            members[index] = item
            count += 1
    for index in range(count):
        old_side[index] = 1.0 if label[members[index]] == first_cluster else -1.0
        new_side[index] = 1.0
    # A sharp allocation finds clusters whose cohesion comes from many small weights.
    sharpness = 1.0 if np.random.random() < 0.5 else 100.0 ** np.random.random()
    gain, threshold = _compute_cut(chain, count, old_side), math.log(np.random.random())
    if was_merged or reallocate:
        new_side[1] = -1.0
        threshold += _allocate_members(chain, count, new_side, sharpness, True)
        gain -= _compute_cut(chain, count, new_side)
    assignment.work[0] += count * (40 + count)
    is_coupled = len(chain.coupled_item) > 0
    if gain < VIOLATION_SCORE / 2 or (not is_coupled and gain * inverse_temperature < threshold):
        return
    if not was_merged:
        threshold -= _allocate_members(chain, count, old_side, sharpness, False)
    if was_merged:
        second_cluster = _find_empty_cluster(chain)
    for side in (new_side, old_side):  # the second pass reverts a rejected proposal
        for index in range(count):
            cluster = first_cluster if side[index] > 0 else second_cluster
            if cluster != label[members[index]]:
                gain += move_item(graph, potentials, assignment, chain, members[index], cluster)
        if gain * inverse_temperature >= threshold:
            break


@subroutine
def resample_auxiliary(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    variable: int,
    inverse_temperature: float,
    tally: FloatArray,
) -> None:
    """Sample `variable`, and add its conditional distribution to `tally`, which is by state."""
    compute_conditional_scores(graph, potentials, assignment, variable, VIOLATION_SCORE, False)
    state = _sample_softmax(assignment.state_scores, graph.size[variable], inverse_temperature)
    assign_state(graph, assignment, variable, state)
    for state in range(graph.size[variable]):
        tally[graph.start[variable] + state] += assignment.state_scores[state]


@subroutine
def propose_state_swap(
    graph: FactorGraph, potentials: LogPotentials, assignment: Assignment, chain: Chain
) -> None:
    """Exchange two states in all auxiliary variables that true pairs connect to a random one.

    This changes an attribute that the members of a cluster share.
    """
    queue, root = chain.queue, chain.auxiliary[_sample_index(len(chain.auxiliary))]
    size = graph.size[root]
    first = _sample_index(size)
    second = (first + 1 + _sample_index(size - 1)) % size
    queue[0], chain.visited[root], count, done = root, 1, 1, 0
    while done < count:
        variable, done = queue[done], done + 1
        for position in range(count_links(graph, variable)):
            scope, is_active = get_link(graph, potentials, variable, position)[1], True
            for node in scope:
                true_state = chain.true_state[node]
                if true_state != AUXILIARY:
                    is_active &= true_state == assignment.state[node]
            for node in scope:
                is_new = chain.true_state[node] == AUXILIARY and not chain.visited[node]
                if is_active and is_new and graph.size[node] == size:
                    queue[count], chain.visited[node] = node, 1
                    count += 1
            assignment.work[0] += 20
    gain, threshold = 0.0, math.log(np.random.random())
    for _ in range(2):  # the second pass reverts a rejected proposal
        for variable in queue[:count]:
            chain.visited[variable], state = 0, assignment.state[variable]
            if state in (first, second):
                start, swapped = graph.start[variable], first + second - state
                change = potentials.unary[start + swapped] - potentials.unary[start + state]
                if math.isfinite(change):
                    gain += change + _set_variable(graph, potentials, assignment, variable, swapped)
        if gain >= threshold:
            break
