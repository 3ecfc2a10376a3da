"""Labels as a distribution over each variable's states, which soft facts spread over several."""

import numpy as np

from mlnqa.ground import GroundNetwork
from mlnqa.ground.state_sets import contains_states
from mlnqa.logic.evidence import Facts
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, compute_offsets

_MIN_PROBABILITY = 1e-9


def count_states(network: GroundNetwork, mask: BoolArray) -> IntArray:
    """Return, by variable, the number of its states in `mask`."""
    return np.diff(np.searchsorted(np.flatnonzero(mask), network.variables.starts))


def compute_label_distribution(
    network: GroundNetwork, consistent: BoolArray
) -> tuple[FloatArray, BoolArray]:
    """Return each state's probability under the labels, and a mask of soft-labelled variables.

    `consistent` marks the states that agree with the true and false labels. Among those, the
    distribution has maximum entropy given the soft labels, by iterative proportional fitting.
    """
    variables, evidence = network.variables, network.evidence
    soft = np.zeros(len(variables.sizes), bool)
    mass = np.repeat(1 / np.maximum(count_states(network, consistent), 1), variables.sizes)
    mass *= consistent
    constraints = []
    for predicate, log_odds_predicate in evidence.soft_facts.items():
        log_odds = evidence.facts[log_odds_predicate]
        facts = Facts(log_odds.rows, 1 / (1 + np.exp(-log_odds.values)))
        slots, values, probabilities = network.mutex_groups.locate_facts(predicate, facts)
        constraints.append(
            (
                variables.variable_of_group[slots],
                variables.get_state_masks(slots, values),
                probabilities,
            )
        )
    if not constraints:
        return mass, soft
    variable, states, probability = map(np.concatenate, zip(*constraints, strict=True))
    soft[variable] = True
    owner = np.repeat(np.arange(len(variables.sizes)), variables.sizes)
    order = np.argsort(variable, kind="stable")
    rank = np.empty(len(order), int)  # among the constraints of the same variable
    rank[order] = np.arange(len(order)) - np.searchsorted(variable[order], variable[order])
    state = np.arange(len(owner)) - compute_offsets(variables.sizes)[owner]
    for step in range((rank.max(initial=0) + 1) * (50 if rank.any() else 1)):
        chosen = rank == step % (rank.max(initial=0) + 1)
        masks, expected = np.zeros(len(soft), np.int64), np.zeros(len(soft))
        masks[variable[chosen]], expected[variable[chosen]] = states[chosen], probability[chosen]
        inside = contains_states(masks[owner], state, variables.sizes[owner])
        actual = np.bincount(owner, mass * inside).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        mass *= np.where(inside, (expected / actual)[owner], ((1 - expected) / (1 - actual))[owner])
        mass /= np.maximum(np.bincount(owner, mass), _MIN_PROBABILITY)[owner]
    return mass, soft


def sample_labels(
    network: GroundNetwork, distribution: FloatArray, count: int, seed: int
) -> list[IntArray]:
    """Draw `count` stratified samples; each has an index into `distribution` for every variable."""
    generator, starts = np.random.default_rng(seed), compute_offsets(network.variables.sizes)
    strata = generator.permuted(np.tile(np.arange(count), (len(starts) - 1, 1)), axis=1).T
    quantiles = (strata + generator.random(len(starts) - 1)) / count
    cumulative = np.append(0, np.cumsum(distribution))
    drawn = np.searchsorted(cumulative, cumulative[starts[:-1]] + quantiles) - 1
    return list(drawn.clip(starts[:-1], starts[1:] - 1))
