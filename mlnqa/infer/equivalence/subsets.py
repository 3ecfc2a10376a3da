"""Exact inference over the partitions of few items, by dynamic programming over subsets."""

import math

import numpy as np

from mlnqa.infer.equivalence.subproblems import VIOLATION_SCORE, Subproblem
from mlnqa.utils.arrays import FloatArray
from mlnqa.utils.jit.compiler import kernel

_MAX_EXACT_ITEMS = 14  # the time is proportional to 3 ** item_count


def is_exactly_solvable(subproblem: Subproblem, item_count: int) -> bool:
    """Return whether `subproblem` is small, and has no potentials but the unary ones of pairs."""
    has_other_nodes = len(subproblem.nodes) > len(subproblem.pairs.variable)
    return item_count <= _MAX_EXACT_ITEMS and not has_other_nodes and not len(subproblem.factors)


def sum_partitions(weights: FloatArray) -> tuple[FloatArray, float]:
    """Return the probability that two items share a cluster, and the log partition function.

    `weights` is as `Contraction.compute_weights` returns it. The diagonal of the result has the
    probability that the item is in any cluster.
    """
    count = len(weights)
    members = (np.arange(1 << count)[:, None] >> np.arange(count) & 1).astype(float)
    scores = (members @ np.triu(weights, 1) * members).sum(axis=1)
    excluded = weights.diagonal() >= -VIOLATION_SCORE
    singleton_scores = np.where(excluded, 0.0, np.logaddexp(0.0, weights.diagonal()))
    scores[1 << np.arange(count)] = singleton_scores
    log_sums = np.zeros(len(scores))
    _fill_log_sums(scores, log_sums)
    cluster_probabilities = np.exp(scores + log_sums[::-1] - log_sums[-1])
    cluster_probabilities[1 << np.arange(count)] *= np.exp(-singleton_scores) * ~excluded
    return members.T * cluster_probabilities @ members, float(log_sums[-1])


@kernel
def _fill_log_sums(scores: FloatArray, log_sums: FloatArray) -> None:
    """Sum over the partitions of each subset, by the cluster of its lowest item."""
    for subset in range(1, len(scores)):
        others = subset & (subset - 1)
        remainder, maximum, total = others, scores[subset], 1.0
        while remainder:
            term = scores[subset ^ remainder] + log_sums[remainder]
            if term > maximum:
                maximum, total = term, total * math.exp(maximum - term) + 1.0
            elif term > maximum - 40.0:
                total += math.exp(term - maximum)
            remainder = (remainder - 1) & others
        log_sums[subset] = maximum + math.log(total)
