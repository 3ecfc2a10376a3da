"""Loopy belief propagation, checked and corrected by short Markov chains."""

from mlnqa.infer.marginals.belief_propagation.estimator import BeliefPropagationEstimator

__all__ = ["BeliefPropagationEstimator"]
