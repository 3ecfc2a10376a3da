"""Max-margin learning: loss-augmented inference with AdaGrad updates."""

import numpy as np

from mlnqa.ground.hash_index import HashIndex
from mlnqa.learn.online import train_online
from mlnqa.learn.problem import Problem
from mlnqa.utils.arrays import FloatArray


class MarginLearner:
    def fit_weights(self, problem: Problem) -> FloatArray:
        costs = _compute_costs(problem, problem.options.balance)
        return train_online(problem, problem.options.rate or 0.1, costs, adagrad=True)


def _compute_costs(problem: Problem, balance: float) -> FloatArray:
    """Return the loss by state: 0 for the label, otherwise larger for rarer labels."""
    kinds = problem.group_variables()
    counts = np.bincount(kinds.group) * (kinds.keys()[:, -1] >= 0)
    siblings = HashIndex(kinds.keys()[:, :-1]).group
    max_counts = np.zeros(len(kinds))
    np.maximum.at(max_counts, siblings, counts)
    cost = (max_counts[siblings] / np.maximum(counts, 1)) ** balance
    return (cost[kinds.group] * problem.known)[problem.variable_of] * (1 - problem.target)
