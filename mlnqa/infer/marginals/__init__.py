"""Marginal estimators."""

from mlnqa.utils.registry import Registry

# By default, each component goes to the first of these that does not decline it.
ESTIMATORS = Registry(
    "inference",
    {
        "elimination": "mlnqa.infer.marginals.elimination:EliminationEstimator",
        "counting": "mlnqa.infer.marginals.counting:CountingEstimator",
        "belief-propagation": "mlnqa.infer.marginals.belief_propagation:BeliefPropagationEstimator",
        "sampling": "mlnqa.infer.marginals.gibbs:GibbsEstimator",
    },
)
# These two replace the grounding of some rules, so the pipeline selects them before it grounds.
PARTITION, MEAN_FIELD = "partition", "mean-field"
INFERENCE_METHODS = ("auto", *ESTIMATORS, PARTITION, MEAN_FIELD)
